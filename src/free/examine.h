/* Laying poison in a checked pool's memory, and reading it back. All of these need the checker's
 * mutex, and a pool whose memory may be touched. */
#pragma once

#include "core/guard.h"

/* The CPU fills and reads such a pool's memory itself. It gets a block only once the GPU has
 * finished with it. */
static inline bool pool_is_checked_by_cpu(const Pool *pool) {
    return !device_is_gpu(pool->device) || pool->provider.host_visible;
}

/* Whether the pool's memory may be filled and read now. The answer holds for as long as the
 * checker's mutex is held, since a pause takes that mutex after it has set its flag. */
bool pool_may_be_examined(Pool *pool);

/* Fills the addresses from start up to end with poison, in a stream's order. */
CUresult poison(const Pool *pool, uint64_t start, uint64_t end, CUstream on);

/* Examines a block whose fills have finished, and reports any damage. It always reads the red
 * zones. If the block itself is poisoned, it also reads both ends of it, or with reads_all the
 * whole block. It waits only for its own copies. */
CUresult examine_now(Guard *guard, bool reads_all);

/* Examining a block that leaves the quarantine must not wait for its stream. So both ends are
 * copied to pinned memory in that stream's order, and the stream can reuse the block at once. Such
 * a copy is called a look. look_enqueue enqueues one, and returns false if it cannot. After
 * guard_end, look_keep hands the guard's record to that look, for its report. */
bool look_enqueue(const Guard *guard, CUstream on);
void look_keep(Guard *guard);

/* Examines the looks whose batch has finished, and with waits all of them. */
void looks_judge(Pool *pool, bool waits);

/* Frees the records of looks, if none is under way. Returns whether that ends their ref on the
 * pool, which the caller then drops. */
bool looks_discard(Pool *pool);
