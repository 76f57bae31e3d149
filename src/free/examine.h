/* Laying poison in a checked pool's memory, and reading it back. All of these need the checker's
 * mutex, and a pool whose memory may be touched. */
#pragma once

#include "core/guard.h"

/* The CPU fills and reads such a pool's memory itself. It gets a block only once the GPU has
 * finished with it. */
static inline bool pool_is_checked_by_cpu(const Pool *pool) {
    return !device_is_gpu(pool->device) || pool->provider.host_visible;
}

/* With the checker's mutex. A pause takes that after it has set its flag. */
bool pool_may_be_examined(Pool *pool);

/* Fills the addresses from start up to end with poison, in a stream's order. */
CUresult poison(const Pool *pool, uint64_t start, uint64_t end, CUstream on);

/* Examines a block whose fills have finished, and reports any damage. Of a poisoned block it reads
 * all, or only both ends. It waits only for its own copies. */
CUresult examine_now(Guard *guard, bool reads_all);

/* A look is a copy of both ends in the order of the block's stream, which can then reuse the block
 * at once. The first of these enqueues one, and returns false if it cannot. The second hands it the
 * guard, which has ended since. */
bool look_enqueue(const Guard *guard, CUstream on);
void look_keep(Guard *guard);

/* Examines the looks that have finished, and with waits all of them. */
void looks_judge(Pool *pool, bool waits);

/* Frees the records of looks, if none is under way. Returns whether that ends their ref on the
 * pool, which the caller then drops. */
bool looks_discard(Pool *pool);
