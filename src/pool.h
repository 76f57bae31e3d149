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

#define FIXED_FLAGS                                                                                \
    (CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN | CUPOOL_POOL_LOCKED | CUPOOL_POOL_IMPORTED)

static inline bool pool_is_in_host_memory(const Pool *pool) {
    uint32_t memory = pool->store.source->memory;
    return memory == CUPOOL_MEMORY_HOST || memory == CUPOOL_MEMORY_PINNED;
}

/* Whether two pools of one GPU, or of the host device, draw on the same memory. */
static inline bool pools_are_rivals(const Pool *a, const Pool *b) {
    return a->device->info.ordinal == b->device->info.ordinal &&
           pool_is_in_host_memory(a) == pool_is_in_host_memory(b);
}

/* All of the memory that the pool draws on. */
static inline uint64_t pool_total_bytes(const Pool *pool) {
    return pool_is_in_host_memory(pool) ? pool->device->host_bytes : pool->device->info.total_bytes;
}

/* No larger block can be had. Managed memory overflows to the host. */
static inline uint64_t pool_capacity(const Pool *pool) {
    return pool_total_bytes(pool) +
           (pool->store.source->memory == CUPOOL_MEMORY_MANAGED ? pool->device->host_bytes : 0);
}

/* These return a pool with a user added, or fail the call. The options have been checked. */
Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options);
Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure);
/* The device is open. */
Pool *pool_of_device(Call *call, Device *device, OwnPool role);
/* One thread calls this at a time. */
Pool *pool_import(Call *call, Device *device, uint64_t token, uint64_t os_handle);

/* The steps of making one. A record has one user; it is discarded, or else enlisted under world. */
Pool *pool_new_record(Call *call, Device *device, const cupool_pool_options *options);
void pool_discard(Pool *pool);
void pool_enlist(Pool *pool);

/* Imported pools that are off their lists, and that the driver has yet to destroy. */
extern _Atomic uint32_t closing_imports;

/* Adds a ref to the rival with the next id, of those that cupool owns: a borrowed one may be gone.
 */
Pool *pool_next_rival(Pool *of, uint64_t after);

/* Under world. */
void pool_add_user(Pool *pool);

void pool_drop_user(Call *call, Pool *pool);
void pool_drop_ref(Pool *pool);

/* Under world: has the call settle the streams that the pool has memory on. If it has just been
 * closed, their promises to it end. */
void pool_schedule_streams(Call *call, Pool *pool);

/* A new pool gets its defaults, and then its options applied. Later ones go through configure. */
void pool_set_defaults(Pool *pool);
bool pool_apply(Call *call, Pool *pool, const cupool_pool_options *options);
bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options);
void pool_describe(const Pool *pool, cupool_pool_info *info);

/* Inside a DriverScope: what is free of the memory that the pool draws on. */
CUresult pool_free_bytes(const Pool *pool, uint64_t *free_bytes);

uint64_t pool_count_frees(Pool *pool);
CUresult pool_measure(Pool *pool, cupool_pool_stats *stats);
CUresult pool_reset_peaks(Pool *pool);

/* Puts in the trace what each pool has reserved, but for those that are borrowed and may be gone.
 */
void pools_trace_reserved(void);

/* Under world. The pool's peak since the last fold is at most the sum of its arenas' peaks, so
 * folding often keeps that bound close. */
void pool_fold_peaks(Pool *pool);

#endif
