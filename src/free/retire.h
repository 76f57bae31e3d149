/* Taking holes out of an arena: for other streams, or to give the memory back. These need the
 * stream's lock. */
#pragma once

#include "core/objects.h"

/* What an arena has left after arena_yield. */
typedef struct Yield {
    uint64_t bytes;        /* that it gave up */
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

/* The last step of a retired hole, once it has waited. */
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
 * Doing either at every free would be as slow as the driver. So an arena does them when its live
 * bytes have ebbed to half of its memory, and again at each further halving. It starts over only
 * when it has had to take more memory. If it then takes chunks straight back from the driver, and
 * the pool is hardly smaller than its streams' needs added up, it frees them only at a lower level
 * from then on, until the pool has grown by a quarter. */

static inline bool ebb_is_due(const Arena *arena, uint64_t freed_bytes) {
    return arena->live_bytes - freed_bytes < arena->ebb_bytes;
}

/* These come after a free that named the arena's stream, after the arena has taken memory, and
 * before that if the memory is a new chunk of a driver pool which has then reserved so much. */
void ebb_after_free(Arena *arena);
void ebb_after_taking(Arena *arena);
void ebb_judge(Arena *arena, uint64_t reserved_bytes);
