#include "buffer.h"

#include "alloc.h"
#include "block.h"
#include "copy.h"
#include "mark.h"
#include "segment.h"

#include <inttypes.h>

bool buffer_reserve_slot(Call *call, Stream *stream) {
    if (stream->spare_slots)
        return true;
    Slot *slot = slot_take(call);
    if (slot)
        slot_push(&stream->spare_slots, slot);
    return slot != NULL;
}

bool buffer_begin(Call *call, Block *block, cupool_buffer *out) {
    Stream *stream = block_stream(block);
    if (!buffer_reserve_slot(call, stream)) {
        block_free(call, block);
        return false;
    }
    *out = buffer_issue(stream, block, block_address(block), block->bytes);
    lock_drop(&stream->lock);
    return true;
}

/* ---- Wrapping ---- */

static bool may_adopt(Call *call, Block *block, uint64_t ptr, uint64_t bytes) {
    if (block->state == BLOCK_BUFFER)
        return FAIL(call, OWNERSHIP,
                    "a buffer already owns %#" PRIx64
                    "; share or view that buffer, or pass CUPOOL_BORROWED",
                    ptr);
    if (block_address(block) != ptr)
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64 " is inside the block at %#" PRIx64
                    "; adopt its start, then take a view",
                    ptr, block_address(block));
    if (segment_of(block->span)->origin == ORIGIN_GRAPH)
        return FAIL(call, CAPTURE,
                    "%#" PRIx64
                    " is a graph's memory, which a buffer cannot own; pass CUPOOL_BORROWED",
                    ptr);
    return block_check_range(call, block, ptr, bytes);
}

/* Takes a locked segment, and drops the lock. */
static bool adopt_block(Call *call, Segment *segment, uint64_t ptr, uint64_t bytes,
                        cupool_buffer *out) {
    Stream *home = segment->stream;
    Block *block = segment_find(segment, ptr);
    if (!(block ? may_adopt(call, block, ptr, bytes) : block_fail_freed(call, ptr))) {
        lock_drop(&home->lock);
        return false;
    }
    /* Ordering the stream drops the lock, and another thread may adopt the block meanwhile. */
    block = mark_use(call, block) ? block_lock(call, ptr) : NULL;
    if (!block)
        return false;
    home = block_stream(block);
    bool ok = may_adopt(call, block, ptr, bytes) && buffer_reserve_slot(call, home);
    if (ok) {
        block->state = BLOCK_BUFFER;
        block->holders = 1;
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
    DriverMemory found = {.memory = CUPOOL_MEMORY_HOST};
    CUresult result = CUDA_SUCCESS;
    if (driver_is_started() && process_is_running())
        DEVICE_CALL(result, device, driver_describe(ptr, &found));
    if (!driver_ok(call, result, "identify the memory"))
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
    lock_take(&stream->lock);
    Segment *segment = buffer_reserve_slot(call, stream)
                           ? segment_create(call, stream, NULL, foreign.origin, ptr, foreign.extent)
                           : NULL;
    if (segment) {
        segment->memory = foreign.memory;
        segment->release = options->release;
        segment->user_data = options->user_data;
        block_begin(&segment->single, stream, foreign.extent, BLOCK_BUFFER);
        /* A free that is not in stream order has to wait for the buffer's own stream too. */
        bool unordered = options->release || (foreign.origin == ORIGIN_DRIVER &&
                                              foreign.memory != CUPOOL_MEMORY_DEVICE);
        if (unordered && !mark_add(&segment->single, stream, NULL)) {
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

    Segment *segment = ptr && (owned || bytes) ? segment_lock(ptr) : NULL;
    if (segment && foreign.origin == ORIGIN_DRIVER)
        return adopt_block(call, segment, ptr, bytes, out);
    if (segment) {
        const Block *block = segment_find(segment, ptr);
        bool ok = block ? block_check_range(call, block, ptr, bytes) : block_fail_freed(call, ptr);
        lock_drop(&segment->stream->lock);
        if (!ok)
            return false;
    }
    if (owned && ptr && !identify(call, ptr, bytes, &foreign))
        return false;
    return wrap_foreign(call, ptr, bytes, foreign, options, out);
}

/* ---- Using a handle ---- */

bool buffer_view(Call *call, Slot *slot, uint64_t offset, uint64_t bytes, cupool_buffer *out) {
    Block *block = slot_block(slot);
    Stream *stream = block_stream(block);
    if (bytes > UINT64_MAX - offset) {
        call_fail(call, CUPOOL_ERROR_OVERFLOW,
                  "offset %" PRIu64 " plus %" PRIu64
                  " bytes would wrap; check for a negative value",
                  offset, bytes);
    } else if (offset + bytes > slot->bytes) {
        call_fail(call, CUPOOL_ERROR_OUT_OF_BOUNDS,
                  "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of the %" PRIu64
                  "-byte buffer; check the size and the offset",
                  bytes, offset, slot->bytes);
    } else if (buffer_reserve_slot(call, stream)) {
        block->holders++;
        *out = buffer_issue(stream, block, slot->ptr + offset, bytes);
    }
    lock_drop(&stream->lock);
    return !call->status;
}

static bool may_detach(Call *call, Slot *slot) {
    const Block *block = slot_block(slot);
    const Segment *segment = segment_of(block->span);
    if (segment->origin == ORIGIN_BORROWED || segment->origin == ORIGIN_LOAN)
        return FAIL(call, OWNERSHIP,
                    "the buffer is borrowed, so it has nothing to give; use "
                    "cupool_buffer_get_range and cupool_release");
    if (segment->release)
        return FAIL(call, OWNERSHIP,
                    "the buffer's memory belongs to its release callback; use cupool_release");
    if (block->holders > 1)
        return FAIL(call, OWNERSHIP,
                    "%" PRIu32 " other handles share or view this buffer; release them first",
                    block->holders - 1);
    if (slot->ptr != block_address(block))
        return FAIL(call, OWNERSHIP,
                    "the buffer is a view into the middle of its block; detach a handle that "
                    "starts where the block does");
    return true;
}

bool buffer_detach(Call *call, Slot *slot, cupool_ptr *out) {
    Block *block = slot_block(slot);
    Segment *segment = segment_of(block->span);
    Stream *stream = segment->stream;
    Mark *marks = NULL;
    bool ok = may_detach(call, slot);
    if (ok) {
        *out = slot->ptr;
        slot_revoke(slot, &stream->spare_slots);
        block->state = BLOCK_RAW;
        if (!segment->arena) {
            marks = block->marks;
            segment_destroy(call, segment);
        }
    }
    lock_drop(&stream->lock);
    marks_drop(call, marks);
    return ok;
}

bool buffer_mark_used(Call *call, Slot *slot) {
    Block *block = slot_block(slot);
    Origin origin = segment_of(block->span)->origin;
    uint64_t ptr = slot->ptr;
    uint64_t bytes = slot->bytes;
    if (!mark_use(call, block))
        return false;
    /* What a buffer borrows may be one of cupool's own blocks. */
    return (origin != ORIGIN_BORROWED && origin != ORIGIN_LOAN) || !bytes ||
           range_mark_used(call, ptr, bytes);
}

void buffer_release(Call *call, Slot *slot) {
    Block *block = slot_block(slot);
    Stream *stream = block_stream(block);
    slot_revoke(slot, &stream->spare_slots);
    if (--block->holders == 0)
        block_free(call, block);
    else
        lock_drop(&stream->lock);
}
