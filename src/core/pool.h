/* Pools: their life from being made to being destroyed, their settings and their statistics. */
#pragma once

#include "core/device.h"

/* A DEVICE_CALL on a pool. A driver pool outlives its context, so once the device is lost the call
 * is made with no context. */
#define POOL_CALL(pool, expression)                                                                \
    (device_check((pool)->device) ? DRIVER_CALL(NULL, expression)                                  \
                                  : DEVICE_CALL((pool)->device, expression))

#define FIXED_FLAGS                                                                                \
    (CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN | CUPOOL_POOL_LOCKED | CUPOOL_POOL_IMPORTED |       \
     CUPOOL_POOL_EXPANDABLE | CUPOOL_POOL_CHECKED)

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

/* pool_fail_paused fails the call because the pool is paused. pool_check_running does so only if it
 * is. */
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

/* Drops a user that counts in the pool's `holders`. After the last of those, the streams' promises
 * to outlive the pool no longer hold. */
void pool_drop_holder(Call *call, Pool *pool);

/* Under registry_lock: has the call drain the streams that the pool has memory on, and does
 * pool_shed. */
void pool_schedule_streams(Call *call, Pool *pool);

static inline uint64_t pool_default_max_queued(const Pool *pool) {
    return pool->device->info.total_bytes / DEFAULT_QUEUE_SHARE;
}

static inline bool pool_has_bounds(const Pool *pool) {
    return pool->headroom_bytes || pool->max_reserved_bytes != UINT64_MAX;
}

/* Whether its arenas have to be counted; see arena_set_counted. */
static inline bool pool_counts_bytes(const Pool *pool) {
    return pool->limit_bytes != UINT64_MAX || pool->max_idle_bytes != UINT64_MAX;
}

/* pool_excess_bytes is what the pool should give back as soon as it can: what is past
 * max_idle_bytes, or everything if it is closed or lost. pool_bytes_past_threshold is what it
 * should give back at a sync. */
uint64_t pool_excess_bytes(const Pool *pool);
uint64_t pool_bytes_past_threshold(const Pool *pool);

/* Has the call free the idle memory that the pool should not keep, and at least at_least_bytes if
 * there is so much. It takes table_lock. */
void pool_shed(Call *call, Pool *pool, uint64_t at_least_bytes);

/* ---- Making one, in pool_create.c ---- */

/* Whether a default pool that is made from now on is expandable, where its GPU allows that and
 * CUPOOL_EXPANDABLE is not set. */
extern atomic_bool prefers_expandable;

/* Each of the rest returns a pool with a user added, or fails the call. The options have been
 * checked. */
Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options);

/* One of an open device's own pools, which is made on first use. */
Pool *pool_of_device(Call *call, Device *device, OwnPool role);

/* These wrap a driver pool that exists already: the caller's, and another process's. */
Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure);

/* One thread calls this at a time. */
Pool *pool_import(Call *call, Device *device, uint64_t token, uint64_t os_handle);

/* ---- Settings, in pool_settings.c ---- */

/* A new pool gets its defaults, and then has its options applied. pool_configure changes them
 * later. */
void pool_set_defaults(Pool *pool);
bool pool_apply(Call *call, Pool *pool, const cupool_pool_options *options);
bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options);
void pool_describe(const Pool *pool, cupool_pool_info *info);

/* Which devices may touch a pool's memory. The ordinals have been checked. */
bool peer_get_access(Call *call, Pool *pool, int32_t ordinal, uint32_t *access);
bool peer_set_access(Call *call, Pool *pool, int32_t ordinal, uint32_t access);

/* ---- Statistics, in pool_stats.c ---- */

/* What is free of the memory that the pool draws on. */
CUresult pool_free_bytes(const Pool *pool, uint64_t *free_bytes);

/* How much more the pool may reserve, within its headroom and its max_reserved_bytes. */
CUresult pool_spare_bytes(Pool *pool, uint64_t *spare_bytes);
/* pool_spare_bytes for a caller that has just measured the free memory. */
uint64_t pool_spare_of(Pool *pool, uint64_t free_bytes);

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

/* Under registry_lock: adds up the arenas' counts, updates the pool's peak, and restarts the
 * arenas' peaks. Arenas share no counter, so the pool's peak is known only to be at most the sum of
 * theirs. Calling this often keeps that bound close. */
void pool_sum_arenas(Pool *pool, cupool_pool_stats *stats);
