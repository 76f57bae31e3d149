/* The end of a block's life: from its free to its memory's reuse. */
#ifndef CUPOOL_BLOCK_H
#define CUPOOL_BLOCK_H

#include "arena.h"
#include "cooling.h"

/* The rest need the lock of the block's stream. */

/* Frees a block if that takes no more than putting it back in its heap, and says whether it did. */
static inline bool block_try_free(Block *block) {
    Segment *segment = segment_of(block->span);
    if (UNLIKELY(segment->origin != ORIGIN_HEAP || block->marks || block->noted))
        return false;
    Arena *arena = segment->arena;
    Stream *stream = arena->stream;
    if (UNLIKELY(stream->capture ||
                 (!arena_keeps_all(arena) && (segment->span.used == 1 || arena->cools))))
        return false;
    arena_count_free(arena, block->bytes);
    block->state = BLOCK_FREED;
    segment->stamp = stream->epoch;
    if (UNLIKELY(arena->cools)) {
        block->stamp = stream->epoch;
        arena->pool->queued_bytes += block->bytes;
        cooling_add(stream, block);
    } else {
        heap_free(&arena->heap, block);
    }
    return true;
}

/* Frees a block, after its marks and its own stream. It cannot fail, and drops the lock. */
void block_free(Call *call, Block *block);

/* Recycles a freed block whose last mark has been passed, or leaves it to cool first. */
void block_end_wait(Call *call, Block *block);

/* The live block around an address, with its stream locked, or fails the call. It takes the lock
 * itself. */
Block *block_lock(Call *call, uint64_t address);

/* These fail the call if a scope owns the block, and unless the address is the block's start. */
bool block_check_unscoped(Call *call, const Block *block, uint64_t address);
bool block_check_start(Call *call, const Block *block, uint64_t address, const char *remedy);

/* Fails the call for an address in a segment, but in no live block. */
bool block_fail_freed(Call *call, uint64_t address);

/* Fails the call unless a range lies within the bytes that were asked for. */
bool block_check_range(Call *call, const Block *block, uint64_t address, uint64_t bytes);

#endif
