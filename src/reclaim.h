/* Getting memory back by waiting for the GPU. */
#ifndef CUPOOL_RECLAIM_H
#define CUPOOL_RECLAIM_H

#include "objects.h"

/* Finishes what is queued on the pool's device, and trims the pool to keep_bytes. With all_pools,
 * it trims the device's other pools too. */
CUresult reclaim(Call *call, Pool *pool, bool all_pools, uint64_t keep_bytes);

/* Waits for the oldest queued free that can be waited for. Returns false if there is none. */
bool reclaim_oldest(Call *call, Pool *pool);

/* Frees adopted memory that the driver frees only after waiting for the whole GPU. */
void reclaim_slow_frees(Call *call, Device *device);

/* The same in two steps, of which the first may be taken under world. */
void reclaim_take_slow_frees(Device *device, List *segments);
void reclaim_free_slowly(Call *call, List *segments);

#endif
