/* Taking holes out of an arena: for other streams, or to give the memory back. These need the
 * stream's lock. */
#pragma once

#include "core/objects.h"

/* The result of arena_yield. */
typedef struct Yield {
    uint64_t bytes;        /* how much the arena gave up */
    uint64_t newest_epoch; /* the latest stamp among the holes that had to stay, or 0 */
} Yield;

/* Moves up to so many holes of each class to the pool's idle memory, largest first, if their stamps
 * have completed. */
Yield arena_yield(Call *call, Arena *arena, uint32_t most);

/* Which holes an arena gives back. Each level includes those before it. */
typedef enum {
    RETIRE_NONE,
    RETIRE_UNWANTED, /* of a closed pool or a dead graph, or past max_idle_bytes */
    RETIRE_AT_SYNC,  /* past the release threshold */
    RETIRE_FINISHED, /* every free segment whose stamp has completed */
    RETIRE_ALL,
} Retire;

/* Gives back holes until it has spent a budget of bytes, and returns their size. It never waits: a
 * hole whose stamp has not completed is queued, as a freed block is. An arena whose stream has no
 * handle left also yields. */
uint64_t arena_retire(Call *call, Arena *arena, Retire retire, uint64_t budget);

/* Does RETIRE_UNWANTED for the one hole that a free has just made. */
void arena_retire_hole(Call *call, Arena *arena, Block *hole);

/* Cuts a retired hole out of its arena once its wait is over, and has the call free it. */
void retired_hole_leave(Call *call, Block *block);

/* ---- The ebb ----
 *
 * Two things can be done for other streams only in a free that names the block's stream.
 *
 *   - The driver lets another stream reuse freed memory at once if one of the caller's own events
 *     orders that stream after the free. cupool cannot see those events, so its free chunks have to
 *     be with the driver before the caller records one.
 *   - A borrowed stream may be destroyed without notice. Unless it has a fence after its frees,
 *     its holes then wait for the whole GPU.
 *
 * Doing either at every free would be as slow as the driver. So an arena does them only when its
 * live bytes have fallen to half of its memory, and again at each further halving. That moment is
 * called an ebb. The halving starts over when the arena has had to take more memory.
 *
 * In a loop, an arena might give its chunks back in each iteration, only to take them straight from
 * the driver again. That is a waste if sharing saves little, which is when the pool is hardly
 * smaller than its streams' needs added up. The arena then gives chunks back only at half as many
 * live bytes, until the pool has grown by a quarter. */

static inline bool ebb_is_due(const Arena *arena, uint64_t freed_bytes) {
    return arena->live_bytes - freed_bytes < arena->ebb_bytes;
}

/* Call ebb_after_free after a free that named the arena's stream, and ebb_after_taking after the
 * arena has taken more memory. If that memory is a new chunk from a driver pool, call ebb_judge
 * first, with what the driver pool has now reserved. It decides whether the last ebb was a
 * waste. */
void ebb_after_free(Arena *arena);
void ebb_after_taking(Arena *arena);
void ebb_judge(Arena *arena, uint64_t reserved_bytes);
