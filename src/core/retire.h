/* Retiring: taking idle memory out of an arena's heap, and queueing it for its provider to free.
 * That is wholly free segments, and the wholly free pages of ranges. These need the stream's lock.
 */
#pragma once

#include "core/objects.h"

/* Which idle memory an arena retires. Each level includes those before it. */
typedef enum {
    RETIRE_NONE,
    RETIRE_UNWANTED, /* of a closed pool, a private stream or a dead graph, or past max_idle_bytes
                      */
    RETIRE_AT_SYNC,  /* past the release threshold */
    RETIRE_SPARE,    /* all but what would have to wait for the whole GPU */
    RETIRE_ALL,
} Retire;

/* Retires memory until it has spent a budget of bytes, and returns its size. */
uint64_t arena_retire(Arena *arena, Retire retire, uint64_t budget);

/* Makes a claim of a range, which has no pages, a gap. A range that is then all gap ends. */
void arena_vacate(Call *call, Block *claim);
