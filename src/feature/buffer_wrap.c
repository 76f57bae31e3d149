#include "feature/buffer_wrap.h"

#include "alloc/alloc.h"
#include "copy/pointer_info.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/segment.h"
#include "feature/buffer.h"
#include "free/settle.h"
#include "free/stream_use.h"

#include <inttypes.h>

static bool may_adopt(Call *call, Block *block, uint64_t ptr, uint64_t bytes) {
    if (block->state == BLOCK_BUFFER)
        return FAIL(call, OWNERSHIP,
                    "a buffer already owns %#" PRIx64
                    "; share or view that buffer, or pass CUPOOL_BORROWED",
                    ptr);
    if (!block_check_unscoped(call, block, ptr) ||
        !block_check_start(call, block, ptr, "adopt its start, then take a view"))
        return false;
    if (block_segment(block)->origin == ORIGIN_GRAPH)
        return FAIL(call, CAPTURE,
                    "%#" PRIx64
                    " is a graph's memory, which a buffer cannot own; pass CUPOOL_BORROWED",
                    ptr);
    return block_check_range(call, block, ptr, bytes);
}

/* Turns one of cupool's raw blocks into a buffer. */
static bool adopt_and_unlock(Call *call, Segment *segment, uint64_t ptr, uint64_t bytes,
                             cupool_buffer *out) {
    Block *block = block_in(call, segment, ptr);
    if (!block || !may_adopt(call, block, ptr, bytes)) {
        lock_drop(&segment->stream->lock);
        return false;
    }
    /* Another thread may free or adopt the block while the lock is dropped, so look it up again. */
    block = stream_use_order_and_unlock(call, block) ? block_lock(call, ptr) : NULL;
    if (!block)
        return false;
    Stream *home = block_stream(block);
    bool ok = may_adopt(call, block, ptr, bytes) && buffer_reserve_slot(call, home);
    if (ok) {
        block->state = BLOCK_BUFFER;
        block->handle_count = 1;
        *out = buffer_issue(home, block, ptr, bytes);
    }
    lock_drop(&home->lock);
    return ok;
}

typedef struct Foreign {
    Origin origin;
    uint32_t memory;
    uint64_t extent; /* of the whole allocation */
} Foreign;

/* Finds out how to free memory that cupool did not allocate. */
static bool identify(Call *call, uint64_t ptr, uint64_t bytes, Foreign *foreign) {
    Device *device = call->stream->device;
    DriverMemory found;
    if (!pointer_ask_driver(call, ptr, &found))
        return false;
    foreign->memory = found.memory;
    bool elsewhere = found.memory == CUPOOL_MEMORY_DEVICE
                         ? found.ordinal != device->info.ordinal
                         : foreign->origin != ORIGIN_CALLBACK &&
                               found.memory != CUPOOL_MEMORY_HOST && !device_is_gpu(device);
    if (elsewhere)
        return FAIL(call, WRONG_DEVICE,
                    "%#" PRIx64 " was allocated through GPU %d; pass a stream of that GPU", ptr,
                    found.ordinal);
    if (foreign->origin == ORIGIN_CALLBACK)
        return true;
    if (found.memory == CUPOOL_MEMORY_HOST || !(found.context || found.pool))
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64
                    " came from neither cupool nor an allocator of the driver's, so cupool cannot "
                    "free it; give a release callback, or pass CUPOOL_BORROWED",
                    ptr);
    if (found.base != ptr)
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64
                    " is inside the allocation at %#llx; adopt its start, then take a view",
                    ptr, found.base);
    if (bytes > found.bytes)
        return FAIL(call, OUT_OF_BOUNDS,
                    "%" PRIu64 " bytes run past the end of the %zu-byte allocation at %#" PRIx64
                    "; check the size",
                    bytes, found.bytes, ptr);
    foreign->origin = found.pool ? ORIGIN_POOLED : ORIGIN_DRIVER;
    foreign->extent = found.bytes;
    return true;
}

static bool wrap_foreign(Call *call, uint64_t ptr, uint64_t bytes, Foreign foreign,
                         const cupool_buffer_wrap_options *options, cupool_buffer *out) {
    Stream *stream = call->stream;
    if (options->release || foreign.origin == ORIGIN_DRIVER || foreign.origin == ORIGIN_REGISTERED)
        settle_before_wrapping(call);
    lock_take(&stream->lock);
    Segment *segment = buffer_reserve_slot(call, stream)
                           ? segment_create(call, stream, NULL, foreign.origin, ptr, foreign.extent)
                           : NULL;
    if (segment) {
        segment->memory = foreign.memory;
        segment->release = options->release;
        segment->user_data = options->user_data;
        block_begin(&segment->single, stream, foreign.extent, BLOCK_BUFFER);
        /* A release callback does not run in stream order, and neither does a blocking free. So the
         * block needs a stream use even on its own stream. */
        bool unordered = options->release || segment_free_must_wait(segment);
        if (unordered && !stream_use_add(&segment->single, &stream->timeline)) {
            segment_destroy(call, segment);
            (void)FAIL_NO_RECORD(call);
        } else {
            *out = buffer_issue(stream, &segment->single, ptr, bytes);
        }
    }
    lock_drop(&stream->lock);
    return !call->status;
}

bool buffer_wrap(Call *call, uint64_t ptr, uint64_t bytes, bool owned,
                 const cupool_buffer_wrap_options *options, cupool_buffer *out) {
    Foreign foreign = {ORIGIN_DRIVER, CUPOOL_MEMORY_HOST, bytes};
    if (options->release)
        foreign.origin = owned ? ORIGIN_CALLBACK : ORIGIN_LOAN;
    else if (!owned || !ptr)
        foreign.origin = owned ? ORIGIN_EMPTY : ORIGIN_BORROWED;

    bool has_memory = ptr && (owned || bytes);
    Segment *segment = has_memory ? segment_lock_usable(ptr) : NULL;
    if (!segment && has_memory && !block_check_not_idle(call, ptr))
        return false;
    if (segment && foreign.origin == ORIGIN_DRIVER)
        return adopt_and_unlock(call, segment, ptr, bytes, out);
    if (segment) {
        const Block *block = block_in(call, segment, ptr);
        bool ok = block && block_check_range(call, block, ptr, bytes);
        lock_drop(&segment->stream->lock);
        if (!ok)
            return false;
    }
    return (!owned || !ptr || identify(call, ptr, bytes, &foreign)) &&
           wrap_foreign(call, ptr, bytes, foreign, options, out);
}

static bool register_range(Call *call, uint64_t ptr, uint64_t bytes) {
    CUresult result = DEVICE_CALL(
        call->stream->device,
        driver.cuMemHostRegister((void *)(uintptr_t)ptr, bytes,
                                 CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                  "some of the %" PRIu64 " bytes at %#" PRIx64 " are registered already; share "
                  "that buffer, or if it was released, synchronize its stream first",
                  bytes, ptr);
    else if (result == CUDA_ERROR_INVALID_VALUE)
        call_fail(call, CUPOOL_ERROR_INVALID_POINTER,
                  "the driver cannot pin the %" PRIu64 " bytes at %#" PRIx64
                  "; pass pageable host memory that is allocated and writable",
                  bytes, ptr);
    else
        return driver_ok(call, result, "register the memory");
    call->driver_error = result;
    return false;
}

bool buffer_register(Call *call, uint64_t ptr, uint64_t bytes,
                     const cupool_buffer_wrap_options *options, cupool_buffer *out) {
    if (!bytes || !call->stream->native)
        return buffer_wrap(call, ptr, bytes, false, options, out);
    const Device *device = call->stream->device;
    if (!device->can_use_registered_address)
        return FAIL(
            call, NOT_SUPPORTED,
            "GPU %d (%s) cannot use the host pointer for registered memory, so a kernel would "
            "fault on the buffer's address; allocate from a pool of CUPOOL_MEMORY_PINNED instead",
            device->info.ordinal, device->info.name);
    lock_take(&table_lock);
    bool ours = address_map_overlaps(ptr, ptr + bytes);
    lock_drop(&table_lock);
    if (ours)
        return FAIL(call, OWNERSHIP,
                    "cupool owns or has registered some of the %" PRIu64 " bytes at %#" PRIx64
                    "; use a pinned pool, share that buffer, or if it was released, synchronize "
                    "its stream first",
                    bytes, ptr);
    if (!register_range(call, ptr, bytes))
        return false;
    if (wrap_foreign(call, ptr, bytes, (Foreign){ORIGIN_REGISTERED, CUPOOL_MEMORY_PINNED, bytes},
                     options, out))
        return true;
    DEVICE_CALL(call->stream->device, driver.cuMemHostUnregister((void *)(uintptr_t)ptr));
    return false;
}
