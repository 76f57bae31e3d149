/* Pools, from their enlisting to their end. */
#pragma once

#include "core/device.h"

/* A pool outlives its context, so it is reached without one once the device is lost. */
#define POOL_CALL(pool, expression)                                                                \
    (device_check((pool)->device) ? DRIVER_CALL(NULL, expression)                                  \
                                  : DEVICE_CALL((pool)->device, expression))

#define FIXED_FLAGS                                                                                \
    (CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN | CUPOOL_POOL_LOCKED | CUPOOL_POOL_IMPORTED)

static inline bool pool_is_in_host_memory(const Pool *pool) {
    uint32_t memory = pool->provider.ops->memory;
    return memory == CUPOOL_MEMORY_HOST || memory == CUPOOL_MEMORY_PINNED;
}

/* Whether two pools of one GPU, or of the host device, draw on the same memory. */
static inline bool pools_are_rivals(const Pool *a, const Pool *b) {
    return a->device->info.ordinal == b->device->info.ordinal &&
           pool_is_in_host_memory(a) == pool_is_in_host_memory(b);
}

/* Whether a pool is another's rival, and has memory that it could give up. */
static inline bool pool_competes_with(const Pool *pool, const Pool *other) {
    return pool != other && pool->provider.ops->alloc && pools_are_rivals(pool, other);
}

/* All of the memory that the pool draws on. */
static inline uint64_t pool_total_bytes(const Pool *pool) {
    return pool_is_in_host_memory(pool) ? pool->device->host_bytes : pool->device->info.total_bytes;
}

/* No larger block can be had. Managed memory overflows to the host. */
static inline uint64_t pool_capacity(const Pool *pool) {
    return pool_total_bytes(pool) +
           (pool->provider.ops->memory == CUPOOL_MEMORY_MANAGED ? pool->device->host_bytes : 0);
}

/* A new pool is either discarded, or registered under registry_lock. */
void pool_discard(Pool *pool);
void pool_register(Pool *pool);

/* Imported pools that are off their lists, and that the driver has yet to destroy. */
extern _Atomic uint32_t closing_imports;

/* Walks the pools that cupool owns, starting from null; a borrowed one may be gone. It moves a ref
 * from each pool to the next, so the walk must go on to its end. */
Pool *pool_next_owned(Pool *after);

/* Under registry_lock. */
void pool_add_user(Pool *pool);

void pool_drop_user(Call *call, Pool *pool);
void pool_drop_ref(Pool *pool);

/* Under registry_lock: has the call drain the streams that the pool has memory on. If it has just
 * been closed, their promises to it end. */
void pool_schedule_streams(Call *call, Pool *pool);
