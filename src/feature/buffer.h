/* Buffers. There is no buffer object: each handle's slot holds a range and points to the block
 * behind it, and the block counts those handles. The lock of the block's stream guards them all. */
#pragma once

#include "core/objects.h"

static inline Block *slot_block(Slot *slot) {
    return slot_object(slot);
}

/* Whether a buffer only borrows its memory, which may then lie in one of cupool's own blocks. */
static inline bool buffer_is_borrowed(Slot *slot) {
    Origin origin = block_segment(slot_block(slot))->origin;
    return origin == ORIGIN_BORROWED || origin == ORIGIN_LOAN;
}

/* These three need the stream's lock. */

/* Issues a handle in one of the stream's unused slots. The block's handle_count already includes
 * it. */
static inline cupool_buffer buffer_issue(Stream *stream, Block *block, uint64_t ptr,
                                         uint64_t bytes) {
    Slot *slot = slot_pop(&stream->unused_slots);
    slot->ptr = ptr;
    slot->bytes = bytes;
    return slot_issue(slot, KIND_BUFFER, stream->native != NULL, &stream->lock, block);
}

/* Makes sure that the stream has an unused slot, or fails the call. */
bool buffer_reserve_slot(Call *call, Stream *stream);

/* Issues the first handle to a new block, or frees the block and fails the call. */
void buffer_begin_and_unlock(Call *call, Block *block, cupool_buffer *out);

/* Releases a handle that the library itself holds. It does nothing for 0. */
void buffer_release_own(Call *call, cupool_buffer buffer);

/* These take a slot from handle_lock. buffer_order_and_unlock makes the call's stream wait for the
 * buffer's allocation, and records a stream use. */
bool buffer_view_and_unlock(Call *call, Slot *slot, uint64_t offset, uint64_t bytes,
                            cupool_buffer *out);
void buffer_detach_and_unlock(Call *call, Slot *slot, cupool_ptr *out);
bool buffer_order_and_unlock(Call *call, Slot *slot);
void buffer_export_and_unlock(Slot *slot);
void buffer_release_and_unlock(Call *call, Slot *slot);
