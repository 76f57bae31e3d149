/* Freeing a block. Both functions need the lock of the block's stream. */
#pragma once

#include "core/arena.h"
#include "core/stream.h"
#include "free/retire.h"

/* Frees a block if that takes no more than putting it back in its heap. Returns whether it did.
 * named says that the free names the block's stream, and has found that it is not capturing. */
static inline bool block_try_free(Block *block, bool named) {
    ASSERT_LOCKED(&block_stream(block)->lock);
    Segment *segment = block_segment(block);
    if (UNLIKELY(segment->origin != ORIGIN_HEAP || block->uses || block->extras))
        return false;
    Arena *arena = segment->arena;
    Stream *stream = arena->stream;
    if (UNLIKELY(
            stream->capture || !arena->is_donor ||
            (!arena_keeps_all(arena) &&
             (segment->layout.used == 1 || segment->chunk->is_expandable || arena->host_visible)) ||
            (named && ebb_is_due(arena, block->bytes)) ||
            (!named && stream_may_capture_unseen(stream) && !stream_is_open_fast(stream))))
        return false;
    arena_count_free(arena, block->bytes);
    block->state = BLOCK_FREED;
    block->epoch = stream->device->epoch;
    if (UNLIKELY(arena->host_visible)) {
        arena->pool->queued_bytes += block->bytes;
        block_queue_add(&stream->pending_blocks, block);
    } else {
        heap_free(&arena->heap, block);
        arena_count_holes(arena);
    }
    return true;
}

/* Frees a block, to be reused after its uses and its own stream's work. It cannot fail. */
void block_free_and_unlock(Call *call, Block *block);
