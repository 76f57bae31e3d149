/* Leasing: giving an arena a part of its pool's idle memory. It keeps that until another stream
 * asks for it, so a warm stream comes here no more. */
#pragma once

#include "alloc/attempt.h"

/* Takes a fit from the arena's own holes, or else from the pool's idle memory. */
Block *take_fit_and_lock(Call *call, Attempt *attempt);

/* Under table_lock: an idle segment that holds the request, or null. */
Segment *find_idle(const Attempt *attempt);

/* Under the stream's lock, after a shortage: takes back the idle segments that lie among the
 * arena's own blocks. It would otherwise split a large hole of its own where one of those fits
 * better. */
void take_back_holes(Arena *arena);

/* Under table_lock, and the arena's stream's: the size of the hole that the arena has at one edge
 * of a segment, which may be null or another's. */
uint64_t own_hole_at_edge(const Arena *arena, const Segment *segment, bool at_top);

/* Under the same locks, and after heap_prepare: gives the arena what a request needs of an idle
 * segment. */
bool lease(Arena *arena, Segment *idle, Fit fit);
