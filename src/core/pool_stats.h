/* A pool's statistics, summed on demand. */
#pragma once

#include "core/objects.h"

/* What is free of the memory that the pool draws on. */
CUresult pool_free_bytes(const Pool *pool, uint64_t *free_bytes);

/* How much more the pool may reserve, within its headroom and its max_reserved_bytes. */
CUresult pool_spare_bytes(Pool *pool, uint64_t *spare_bytes);

/* What a driver pool or an expandable one has reserved and what it could still get. It is 0 for any
 * other pool. Asking the driver is slow, so the answer may be a millisecond old. */
uint64_t pool_room(Pool *pool);

/* What the pool's provider holds, or zeros if it cannot say. */
ProviderUsage pool_usage(Pool *pool);

/* Test builds link tests/unit/pool_checks.c for this, as they do for the checks of base/lock.h. */
void pool_check_structure(Pool *pool);

CUresult pool_measure(Pool *pool, cupool_pool_stats *stats);
CUresult pool_reset_peaks(Pool *pool);

/* Writes to the trace what each pool has reserved. It skips borrowed pools, which may be gone. */
void pools_trace_reserved(void);

/* Sums the arenas, and returns their live bytes. */
uint64_t pool_live_bytes(Pool *pool);

/* Under registry_lock: adds up the arenas' counts, and folds their peaks into the pool's. The
 * pool's peak since the last fold is at most the sum of its arenas' peaks, so folding often keeps
 * that bound close. */
void pool_sum_arenas(Pool *pool, cupool_pool_stats *stats);
