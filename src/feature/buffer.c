#include "feature/buffer.h"

#include "copy/pointer_info.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/segment.h"
#include "free/free.h"
#include "free/stream_use.h"

#include <inttypes.h>

bool buffer_reserve_slot(Call *call, Stream *stream) {
    if (!stream->unused_slots)
        stream->unused_slots = slot_take(call);
    return stream->unused_slots != NULL;
}

void buffer_begin_and_unlock(Call *call, Block *block, cupool_buffer *out) {
    Stream *stream = block_stream(block);
    if (buffer_reserve_slot(call, stream)) {
        *out = buffer_issue(stream, block, block_address(block), block->bytes);
        lock_drop(&stream->lock);
    } else {
        block_free_and_unlock(call, block);
    }
}

bool buffer_view_and_unlock(Call *call, Slot *slot, uint64_t offset, uint64_t bytes,
                            cupool_buffer *out) {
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
        block->handle_count++;
        *out = buffer_issue(stream, block, slot->ptr + offset, bytes);
    }
    lock_drop(&stream->lock);
    return !call->status;
}

static bool may_detach(Call *call, Slot *slot) {
    const Block *block = slot_block(slot);
    const Segment *segment = block_segment(block);
    if (buffer_is_borrowed(slot))
        return FAIL(call, OWNERSHIP,
                    "the buffer is borrowed, so it has nothing to give; use "
                    "cupool_buffer_get_range and cupool_release");
    if (segment->release)
        return FAIL(call, OWNERSHIP,
                    "the buffer's memory belongs to its release callback; use cupool_release");
    if (segment->origin == ORIGIN_REGISTERED || (segment->arena && pool_is_imported(segment->pool)))
        return FAIL(call, OWNERSHIP,
                    "the buffer's memory is registered or imported only while it lives; use "
                    "cupool_buffer_get_range and cupool_release");
    if (block->handle_count > 1)
        return FAIL(call, OWNERSHIP,
                    "%" PRIu32 " other handles share or view this buffer; release them first",
                    block->handle_count - 1);
    if (slot->ptr != block_address(block))
        return FAIL(call, OWNERSHIP,
                    "the buffer is a view into the middle of its block; detach a handle that "
                    "starts where the block does");
    return true;
}

void buffer_detach_and_unlock(Call *call, Slot *slot, cupool_ptr *out) {
    Block *block = slot_block(slot);
    Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    StreamUse *uses = NULL;
    if (may_detach(call, slot)) {
        *out = slot->ptr;
        slot_revoke(slot, &stream->unused_slots);
        block->state = BLOCK_RAW;
        if (!segment->arena) {
            uses = block->uses;
            segment_destroy(call, segment);
        }
    }
    lock_drop(&stream->lock);
    stream_uses_release(call, uses);
}

bool buffer_order_and_unlock(Call *call, Slot *slot) {
    bool borrowed = buffer_is_borrowed(slot);
    uint64_t ptr = slot->ptr;
    uint64_t bytes = slot->bytes;
    return stream_use_order_and_unlock(call, slot_block(slot)) &&
           (!borrowed || !bytes || range_order(call, ptr, bytes));
}

static void export_behind_and_unlock(Segment *segment, uint64_t start) {
    Block *block = segment_find(segment, max_u64(start, segment->layout.base));
    if (block)
        block_export_and_unlock(block);
    else
        lock_drop(&segment->stream->lock);
}

void buffer_export_and_unlock(Slot *slot) {
    bool borrowed = buffer_is_borrowed(slot);
    uint64_t start = slot->ptr;
    uint64_t end = start + slot->bytes;
    block_export_and_unlock(slot_block(slot));
    if (!borrowed || start == end)
        return;
    /* Borrowed memory may lie in one of cupool's blocks, or in another loan. */
    Segment *segment;
    for (uint64_t from = start; from < end && (segment = segment_lock_from(from));) {
        from = layout_end(&segment->layout);
        if (segment->layout.base < end)
            export_behind_and_unlock(segment, start);
        else
            lock_drop(&segment->stream->lock);
    }
    for (RangeKey position = {0}; (segment = loan_lock_next(start, end, &position));)
        export_behind_and_unlock(segment, start);
}

void buffer_release_and_unlock(Call *call, Slot *slot) {
    Block *block = slot_block(slot);
    Stream *stream = block_stream(block);
    slot_revoke(slot, &stream->unused_slots);
    if (--block->handle_count == 0)
        block_free_and_unlock(call, block);
    else
        lock_drop(&stream->lock);
}

void buffer_release_own(Call *call, cupool_buffer buffer) {
    Slot *slot = handle_try_lock(buffer, KIND_BUFFER);
    if (slot)
        buffer_release_and_unlock(call, slot);
}
