/* Getting memory back by waiting for the GPU. */
#pragma once

#include "core/objects.h"

/* Finishes what is queued on the pool's device, and trims the pool to keep_bytes. With all_pools,
 * it trims the pool's rivals too. */
CUresult reclaim(Call *call, Pool *pool, bool all_pools, uint64_t keep_bytes);

/* Waits for the oldest free from before an epoch that could serve the pool, and whose stream can be
 * waited for. Returns false if there is none. */
bool reclaim_oldest(Call *call, Pool *pool, uint64_t before_epoch);
