/* Entry points that work on addresses. */
#include "abi.h"
#include "block.h"
#include "copy.h"
#include "mark.h"
#include "pool.h"
#include "settle.h"

#include <inttypes.h>

#define COPY_FLAGS (CUPOOL_COPY_WAIT | CUPOOL_COPY_ASYNC_HOST)

cupool_status cupool_pointer_mark_used(cupool_ptr ptr, cupool_stream stream) {
    Call call;
    call_begin(&call, __func__);
    if (use_stream(&call, stream) && stream_ready(&call) && ptr) {
        Block *block = block_lock(&call, ptr);
        if (block)
            mark_use(&call, block);
    }
    return call_end(&call);
}

static void describe(Block *block, cupool_pointer_info *info) {
    const Segment *segment = segment_of(block->span);
    info->flags = (block->state == BLOCK_BUFFER ? CUPOOL_POINTER_IN_BUFFER : 0) |
                  (segment->origin == ORIGIN_GRAPH ? CUPOOL_POINTER_IN_GRAPH : 0);
    info->base = block_address(block);
    info->bytes = block->bytes;
    info->given_bytes =
        segment->origin == ORIGIN_HEAP ? (uint64_t)block->units << HEAP_UNIT_SHIFT : block->bytes;
    info->pool_id = segment->arena ? segment->arena->pool->id : 0;
    info->ordinal = segment->stream->device->info.ordinal;
    info->memory = segment->memory;
}

cupool_status cupool_pointer_get_info(cupool_ptr ptr, cupool_pointer_info *info) {
    Call call;
    call_begin(&call, __func__);
    Block *block = check_struct(&call, info, "info") ? block_lock(&call, ptr) : NULL;
    if (block) {
        cupool_pointer_info found = {0};
        describe(block, &found);
        lock_drop(&block_stream(block)->lock);
        write_struct(info, &found, sizeof found);
    }
    return call_end(&call);
}

cupool_status cupool_pointer_get_pool(cupool_ptr ptr, cupool_pool *out) {
    Call call;
    call_begin(&call, __func__);
    if (RESULT(&call, out) && reserve_handle(&call)) {
        lock_take(&world);
        Block *block = block_lock(&call, ptr);
        Arena *arena = block ? segment_of(block->span)->arena : NULL;
        Pool *pool = arena ? arena->pool : NULL;
        if (pool)
            pool_add_user(pool);
        if (block)
            lock_drop(&block_stream(block)->lock);
        lock_drop(&world);
        issue_handle(&call, KIND_POOL, pool, out);
    }
    return call_end(&call);
}

/* An empty copy still waits if it is told to. */
static void transfer_nothing(Call *call, uint32_t flags) {
    if ((flags & CUPOOL_COPY_WAIT) && stream_require_open(call, "a copy that waits"))
        settle_wait(call);
}

cupool_status cupool_copy(cupool_ptr dst, cupool_ptr src, uint64_t bytes, cupool_stream stream,
                          uint32_t flags) {
    Call call;
    call_begin(&call, __func__);
    if (check_flags(&call, flags, COPY_FLAGS) && check_range(&call, dst, bytes, "dst") &&
        check_range(&call, src, bytes, "src") && use_stream(&call, stream) && stream_ready(&call)) {
        if (bytes)
            copy_range(&call, dst, src, bytes, flags);
        else
            transfer_nothing(&call, flags);
    }
    return call_end(&call);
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
    Call call;
    call_begin(&call, __func__);
    if (check_flags(&call, flags, COPY_FLAGS) && check_range(&call, dst, bytes, "dst") &&
        check_pattern(&call, dst, value, width, bytes) && use_stream(&call, stream) &&
        stream_ready(&call)) {
        if (bytes)
            fill_range(&call, dst, value, width, bytes, flags);
        else
            transfer_nothing(&call, flags);
    }
    return call_end(&call);
}
