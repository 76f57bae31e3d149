/* Getting new memory from a pool's provider: a chunk, pages for a range, or a single block. */
#pragma once

#include "alloc/attempt.h"

Block *grow_and_lock(Call *call, Attempt *attempt);

/* ---- What grow.c and grow_pages.c share ---- */

/* Whether a call to the provider has worked. Any failure but a lack of memory fails the call. */
bool growth_ok(Call *call, const Attempt *attempt, CUresult result);

/* How far the pool would pass its bounds, if it reserved so many more bytes. */
CUresult growth_measure_lack(Attempt *attempt, uint64_t more_bytes, uint64_t *lack);

/* Gives the arena a segment of new memory that is in no place, and carves the block. Memory that
 * any stream may use passes through the pool's idle memory, where what is left of it stays. Returns
 * false if there is no memory for records, and the segment is still the caller's. */
bool growth_take_and_lock(Attempt *attempt, Segment *segment, bool is_finished, Block **block);

Block *add_pages_and_lock(Call *call, Attempt *attempt);
