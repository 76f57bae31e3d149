/* Leasing: giving an arena a part of its pool's idle memory. The arena keeps that part until
 * another stream steals it, so a stream that has warmed up needs no more leases. */
#pragma once

#include "alloc/attempt.h"

/* Carves a block from the arena's own holes, or else from a lease of the pool's idle memory. */
Block *take_fit_and_lock(Call *call, Attempt *attempt);

/* Under table_lock: an idle segment that holds the request, or null. */
Segment *find_idle(const Attempt *attempt);

/* Under the stream's lock. A shortage moves the arena's holes to the pool's idle memory, where its
 * heap cannot see them. It would then split a large hole where one of those fits better. So after a
 * shortage this takes back the idle segments that lie among the arena's own blocks. */
void take_back_holes(Arena *arena);

/* Under table_lock and the lock of the arena's stream: the size of the hole at the top or the
 * bottom of a segment. It is 0 if the segment is null or is not this arena's. */
uint64_t own_hole_at_edge(const Arena *arena, const Segment *segment, bool at_top);

/* Under the same locks, and after heap_prepare: gives the arena what a request needs of an idle
 * segment. */
bool lease(Arena *arena, Segment *idle, Fit fit);
