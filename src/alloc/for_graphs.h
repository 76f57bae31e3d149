/* Allocating for graphs: which heap serves a capture, and blocks at a given address. */
#pragma once

#include "alloc/attempt.h"

/* Sets heap to the graph heap that an allocation from the pool comes from, or to null if there is
 * none, or fails the call. On entry, ordinary says whether a capture gets ordinary memory from the
 * pool, and not the graph's allocation nodes. This sets it if the allocation is for a shared
 * heap. */
bool for_graphs_choose_heap(Call *call, const Pool *pool, bool *ordinary, GraphHeap **heap);

/* Takes the block at the attempt's address from its arena, or fails the call. */
Block *for_graphs_place_and_lock(Call *call, const Attempt *attempt);
