/* Pools: their lives, settings and statistics. */
#ifndef CUPOOL_POOL_H
#define CUPOOL_POOL_H

#include "device.h"

/* A pool outlives its context, so it is reached without one once the device is lost. */
#define POOL_CALL(result, pool, expression)                                                        \
    do {                                                                                           \
        if (device_check((pool)->device))                                                          \
            DRIVER_CALL(result, NULL, expression);                                                 \
        else                                                                                       \
            DEVICE_CALL(result, (pool)->device, expression);                                       \
    } while (0)

/* These return a pool with a user added, or fail the call. The options have been checked. */
Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options);
Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure);
Pool *pool_default(Call *call, Device *device);

/* Under world. */
void pool_add_user(Pool *pool);

void pool_drop_user(Call *call, Pool *pool);
void pool_drop_ref(Pool *pool);

bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options);
void pool_describe(const Pool *pool, cupool_pool_info *info);
CUresult pool_measure(Pool *pool, cupool_pool_stats *stats);
CUresult pool_reset_peaks(Pool *pool);

/* Under world. The pool's peak since the last fold is at most the sum of its arenas' peaks, so
 * folding often keeps that bound close. */
void pool_fold_peaks(Pool *pool);

#endif
