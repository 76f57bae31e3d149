/* Pools: their counts, and their life from being registered to being destroyed. */
#pragma once

#include "core/device.h"

/* A DEVICE_CALL on a pool. A driver pool outlives its context, so once the device is lost the call
 * is made with no context. */
#define POOL_CALL(pool, expression)                                                                \
    (device_check((pool)->device) ? DRIVER_CALL(NULL, expression)                                  \
                                  : DEVICE_CALL((pool)->device, expression))

#define FIXED_FLAGS                                                                                \
    (CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN | CUPOOL_POOL_LOCKED | CUPOOL_POOL_IMPORTED |       \
     CUPOOL_POOL_EXPANDABLE)

static inline bool pool_is_in_host_memory(const Pool *pool) {
    uint32_t memory = pool->provider.ops->memory;
    return memory == CUPOOL_MEMORY_HOST || memory == CUPOOL_MEMORY_PINNED;
}

/* Two pools are rivals if they belong to one GPU, or to the host device, and draw on the same
 * memory. */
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

/* The size of the largest block that could ever be had. Managed memory overflows to the host. */
static inline uint64_t pool_capacity(const Pool *pool) {
    return pool_total_bytes(pool) +
           (pool->provider.ops->memory == CUPOOL_MEMORY_MANAGED ? pool->device->host_bytes : 0);
}

/* The first fails the call because the pool is paused, and the second does so only if it is. */
bool pool_fail_paused(Call *call, const Pool *pool);

static inline bool pool_check_running(Call *call, const Pool *pool) {
    return !pool->paused || pool_fail_paused(call, pool);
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

/* Drops a user that is one of its holders. With the last, streams' promises to outlive it end. */
void pool_drop_holder(Call *call, Pool *pool);

/* Under registry_lock: has the call drain the streams that the pool has memory on, and shed. */
void pool_schedule_streams(Call *call, Pool *pool);

static inline uint64_t pool_default_max_queued(const Pool *pool) {
    return pool->device->info.total_bytes / DEFAULT_QUEUE_SHARE;
}

/* Whether its arenas have to be counted; see arena_set_counted. */
static inline bool pool_counts_bytes(const Pool *pool) {
    return pool->limit_bytes != UINT64_MAX || pool->max_idle_bytes != UINT64_MAX;
}

/* How much the pool should give back as soon as it can, and how much at a sync. */
uint64_t pool_excess_bytes(const Pool *pool);
uint64_t pool_bytes_past_threshold(const Pool *pool);

/* Has the call free the idle memory that the pool should not keep, or more if the caller wants. It
 * takes table_lock. */
void pool_shed(Call *call, Pool *pool, uint64_t at_least_bytes);
