/* When a stream gives its idle segments back to a driver pool, for other streams.
 *
 * The driver lets another stream reuse freed memory at once if an event orders that stream after
 * the free. cupool cannot see the caller's events, so it has to free the segments before the caller
 * records one, and the only moment for that is a free that names the stream. Giving at every such
 * free would be as slow as the driver. So an arena gives only while it is more than half empty,
 * which is how a stream's turn ends. If it then has to take the memory straight back, the gift was
 * wasted, and it gives only at a lower level or not at all, until another stream makes the pool
 * grow.
 *
 * A paged pool gives in the same way, but its pages are of use to others only once the stream has
 * passed them.
 *
 * These need the lock of the arena's stream. */
#pragma once

#include "core/objects.h"

/* Whether a free of that many bytes, which names the arena's stream, is a moment to give. */
static inline bool giving_is_due(const Arena *arena, uint64_t bytes) {
    return arena->live_bytes - bytes < arena->giving.below;
}

/* Whether the pool has room for each of its streams to keep that many idle bytes. */
bool giving_can_afford(const Arena *arena, uint64_t bytes);

/* Retires the arena's idle segments, if that is due after a free that named its stream. */
void giving_after_free(Arena *arena);

/* Judges the last gift, once the arena has added a segment. */
void giving_after_growth(Arena *arena);

/* Makes the arena forget its wasted gifts. */
void giving_reset(Arena *arena);
