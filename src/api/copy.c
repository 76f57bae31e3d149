/* Entry points that copy and fill. */
#include "copy/copy.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "base/workers.h"
#include "copy/fill.h"

#include <inttypes.h>
#include <stdlib.h>

#define FILL_FLAGS (CUPOOL_COPY_WAIT | CUPOOL_COPY_ASYNC_HOST | CUPOOL_COPY_ORDERED)
#define COPY_FLAGS (FILL_FLAGS | CUPOOL_COPY_NO_WAIT)

static bool read_flags(Call *call, uint32_t flags, uint32_t known) {
    call->ordered = flags & CUPOOL_COPY_ORDERED;
    return check_flags(call, flags, known);
}

static bool is_empty(const Copy *copy) {
    return !copy->width || !copy->rows;
}

static bool check_side(Call *call, const Copy *copy, uint64_t address, uint64_t pitch,
                       const char *name) {
    if (is_empty(copy))
        return check_range(call, address, 0, name);
    if (pitch < copy->width)
        return FAIL(call, INVALID_ARGUMENT,
                    "the pitch of %s is %" PRIu64 " bytes, less than the width of %" PRIu64
                    "; pass the bytes from one row's start to the next",
                    name, pitch, copy->width);
    bool wraps = copy->rows - 1 > (UINT64_MAX - copy->width) / pitch;
    return check_range(call, address, wraps ? UINT64_MAX : copy_extent(copy, pitch), name);
}

static bool check_sides(Call *call, const Copy *copy) {
    return check_side(call, copy, copy->to.address, copy->to_pitch, "dst") &&
           check_side(call, copy, copy->from.address, copy->from_pitch, "src");
}

static cupool_status copy_one(const char *name, Copy copy, cupool_stream stream, uint32_t flags) {
    BEGIN_CALL(call, name);
    if (read_flags(call, flags, COPY_FLAGS) && check_sides(call, &copy) &&
        use_ready_stream(call, stream)) {
        if (copy.rows == 1 || (copy.to_pitch == copy.width && copy.from_pitch == copy.width))
            copy = copy_of_range(copy.to.address, copy.from.address, copy.width * copy.rows);
        UNTIL_IT_FITS (call, call->stream->device)
            if (is_empty(&copy) || copy_check(call, &copy))
                copies_run(call, &copy, !is_empty(&copy), flags);
    }
    return call_end(call);
}

cupool_status cupool_copy(cupool_ptr dst, cupool_ptr src, uint64_t bytes, cupool_stream stream,
                          uint32_t flags) {
    return copy_one(__func__, copy_of_range(dst, src, bytes), stream, flags);
}

cupool_status cupool_copy_2d(cupool_ptr dst, uint64_t dst_pitch, cupool_ptr src, uint64_t src_pitch,
                             uint64_t width, uint64_t rows, cupool_stream stream, uint32_t flags) {
    Copy copy = {{.address = dst}, {.address = src}, width, rows, dst_pitch, src_pitch, false};
    return copy_one(__func__, copy, stream, flags);
}

/* Checks a batch, and returns how many of its copies are not empty. */
static uint64_t read_batch(Call *call, const cupool_ptr *dsts, const cupool_ptr *srcs,
                           const uint64_t *sizes, uint64_t count, Copy *copies) {
    Copy *copy = copies;
    for (uint64_t i = 0; i < count && !call->status; i++) {
        bool is_done = copy->is_done;
        *copy = copy_of_range(dsts[i], srcs[i], sizes[i]);
        copy->is_done = is_done;
        if (check_sides(call, copy) && (!sizes[i] || copy_check(call, copy)))
            copy += sizes[i] != 0;
        else
            call_add_context(call, "range %" PRIu64, i);
    }
    return (uint64_t)(copy - copies);
}

static void copy_batch(Call *call, const cupool_ptr *dsts, const cupool_ptr *srcs,
                       const uint64_t *sizes, uint64_t count, uint32_t flags) {
    Copy *copies = calloc(count + 1, sizeof *copies);
    if (!copies) {
        (void)FAIL_NO_RECORD(call);
        return;
    }
    UNTIL_IT_FITS (call, call->stream->device) {
        uint64_t used = read_batch(call, dsts, srcs, sizes, count, copies);
        if (!call->status)
            copies_run(call, copies, used, flags);
    }
    free(copies);
}

cupool_status cupool_copy_batch(const cupool_ptr *dsts, const cupool_ptr *srcs,
                                const uint64_t *sizes, uint64_t count, cupool_stream stream,
                                uint32_t flags) {
    BEGIN_CALL(call, __func__);
    if (read_flags(call, flags, COPY_FLAGS) && check_array(call, dsts, count, "dsts") &&
        check_array(call, srcs, count, "srcs") && check_array(call, sizes, count, "sizes") &&
        use_ready_stream(call, stream))
        copy_batch(call, dsts, srcs, sizes, count, flags);
    return call_end(call);
}

static bool check_pattern(Call *call, cupool_ptr dst, uint32_t value, uint32_t width,
                          uint64_t bytes) {
    if (width != 1 && width != 2 && width != 4)
        return FAIL(call, INVALID_ARGUMENT, "the width is %" PRIu32 " bytes; pass 1, 2 or 4",
                    width);
    if (width < 4 && value >> 8 * width)
        return FAIL(call, INVALID_ARGUMENT,
                    "value %#" PRIx32 " does not fit a width of %" PRIu32
                    "; mask it, or pass a larger width",
                    value, width);
    if ((dst | bytes) % width)
        return FAIL(call, INVALID_ARGUMENT,
                    "dst %#" PRIx64 " and %" PRIu64
                    " bytes are not both multiples of the width, %" PRIu32
                    "; align them, or pass a smaller width",
                    dst, bytes, width);
    return true;
}

cupool_status cupool_fill(cupool_ptr dst, uint32_t value, uint32_t width, uint64_t bytes,
                          cupool_stream stream, uint32_t flags) {
    BEGIN_CALL(call, __func__);
    if (read_flags(call, flags, FILL_FLAGS) && check_range(call, dst, bytes, "dst") &&
        check_pattern(call, dst, value, width, bytes) && use_ready_stream(call, stream)) {
        if (bytes)
            UNTIL_IT_FITS (call, call->stream->device)
                fill_range(call, dst, value, width, bytes, flags);
        else
            copies_run(call, &(Copy){0}, 0, flags);
    }
    return call_end(call);
}

cupool_status cupool_workers_set_limit(uint32_t count) {
    workers_set_limit(count);
    return CUPOOL_OK;
}

cupool_status cupool_workers_get_limit(uint32_t *count) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, count))
        *count = workers_limit();
    return call_end(call);
}
