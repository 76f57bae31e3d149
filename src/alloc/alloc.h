/* Allocating a block, and the steps that follow when memory runs out. */
#pragma once

#include "core/arena.h"
#include "core/stream.h"

/* Under the stream's lock: hands out a block that has just been carved or made. */
static inline void block_begin(Block *block, Stream *stream, uint64_t bytes, BlockState state) {
    block->bytes = bytes;
    block->uses = NULL;
    block->epoch = device_epoch_now(stream->device);
    block->handle_count = 1;
    block->state = (uint8_t)state;
    block->extras = 0;
}

/* Under the stream's lock: the fast path. It may decline for any reason, and then returns null. */
static inline Block *alloc_try(Stream *stream, Arena *arena, uint64_t bytes, BlockState state) {
    if (UNLIKELY(bytes - 1 >= HEAP_MAX_BYTES || !stream_may_skip_drain(stream) ||
                 !stream_is_open_fast(stream)))
        return NULL;
    Block *block = heap_alloc(&arena->heap, bytes, HEAP_UNIT);
    if (UNLIKELY(!block))
        return NULL;
    if (UNLIKELY(!arena_admit(arena, bytes))) {
        heap_free(&arena->heap, block);
        return NULL;
    }
    block_begin(block, stream, bytes, state);
    arena_count_alloc(arena, bytes);
    return block;
}

/* What a caller asks for. */
typedef struct AllocRequest {
    uint64_t bytes, alignment; /* bytes is not 0; an alignment below HEAP_UNIT means HEAP_UNIT */
    uint64_t address;          /* in the graph heap that the call names, or 0 */
    BlockState state;
    Label label;
} AllocRequest;

/* Allocates from an arena of the stream that the call names, which is ready, or fails the call. */
Block *alloc_and_lock(Call *call, Arena *arena, AllocRequest request);

/* Does the same, from an open pool of the stream's device. */
Block *alloc_from_pool_and_lock(Call *call, Pool *pool, AllocRequest request);
