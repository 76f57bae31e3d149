/* Getting new memory from a pool's provider: a chunk, pages for an expandable chunk, or a single
 * block. */
#pragma once

#include "alloc/attempt.h"

Block *grow_and_lock(Call *call, Attempt *attempt);

/* Threads that run short together would each add a chunk, where one often serves several of them.
 * So this waits a moment for any that is growing the pool, which the driver would make this thread
 * wait for anyway. It returns whether the pool's count of growths has passed the one given. */
bool growth_await_others(const Attempt *attempt, uint32_t growths);

/* ---- What grow.c and grow_pages.c share ---- */

/* Whether a call to the provider has worked. Any failure but a lack of memory fails the call. */
bool growth_ok(Call *call, const Attempt *attempt, CUresult result);

/* Sets lack to how far the pool would pass its headroom or its max_reserved_bytes, or the device's
 * free memory, if it reserved so many more bytes. Unless that is 0, it gives
 * CUDA_ERROR_OUT_OF_MEMORY. */
CUresult growth_measure_lack(Attempt *attempt, uint64_t more_bytes, uint64_t *lack);

/* Gives the arena a segment of new memory that is in no place, and carves the block. is_finished
 * says that any stream may use the memory at once. It then joins the pool's idle memory, and the
 * arena leases what it needs. Returns false if there is no memory for records. Unless is_finished
 * is set, the segment is then still the caller's. */
bool growth_take_and_lock(Attempt *attempt, Segment *segment, bool is_finished, Block **block);

Block *add_pages_and_lock(Call *call, Attempt *attempt);
