/* Where a pool's memory comes from: one table of operations for each kind of memory. */
#pragma once

#include "base/cleanup.h"
#include "driver/types.h"

#define REUSE_FLAGS                                                                                \
    (CUPOOL_POOL_NO_EVENT_REUSE | CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE |                             \
     CUPOOL_POOL_NO_INTERNAL_REUSE)

/* A driver pool reserves memory in steps of this. */
#define DRIVER_POOL_STEP (32 * MIB)

/* A device's pinned, managed and plain memory that no pool is using. The driver frees it only after
 * waiting for the whole GPU, so it stays here until some call may wait. */
typedef struct RangeCache {
    List ranges;                  /* under table_lock */
    const _Atomic CUresult *lost; /* the device's */
    Cleanup cleanup;              /* queued while there are ranges; the device sets it up */
} RangeCache;

/* One pool's share of a source. */
typedef struct Provider {
    const struct ProviderOps *ops;
    CUmemoryPool native;
    bool shareable;
    /* The CPU or another process can touch it, and neither follows a stream. So a freed block cools
     * until its stream has passed, and the source is given only what the GPU has finished with. */
    bool host_visible;
    _Atomic uint64_t reserved, peak, cached_bytes; /* where there is no driver to count them */
    _Atomic uint64_t threshold, ceiling; /* spares go past these: at a sync, and to grow */
    RangeCache *range_cache;
    List imports; /* under table_lock */
} Provider;

typedef struct ProviderUsage {
    uint64_t reserved, peak, used;
} ProviderUsage;

/* On a GPU, operations are called inside a DriverScope, and with no lock held. create, destroy,
 * configure and trim are null where there is nothing to do. */
typedef struct ProviderOps {
    uint32_t memory;        /* a CUPOOL_MEMORY_ value */
    bool grows_minimally;   /* a heap should take little more than it needs */
    bool dies_with_context; /* it dies with the context */
    CUresult (*create)(Provider *provider, int ordinal);
    CUresult (*destroy)(Provider *provider);
    CUresult (*configure)(Provider *provider, uint64_t threshold, uint32_t reuse_flags);
    /* It may raise bytes. */
    CUresult (*alloc)(Provider *provider, uint64_t *bytes, CUstream stream, uint64_t *address);
    /* With a null stream, the GPU has finished with the memory and has no context left. */
    CUresult (*free)(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream);
    CUresult (*trim)(Provider *provider, uint64_t keep_bytes);
    CUresult (*measure)(Provider *provider, ProviderUsage *usage);
    CUresult (*reset_peak)(Provider *provider);
} ProviderOps;

extern const ProviderOps driver_pool_ops, imported_ops, host_ops, locked_ops;
extern const ProviderOps plain_ops, pinned_ops, managed_ops;

/* cuMemPoolDestroy, for a pool that was created or imported. */
CUresult driver_pool_destroy(Provider *provider);

/* Reads back what driver_pool_ops.configure sets. */
CUresult driver_pool_settings(Provider *provider, uint64_t *threshold, uint32_t *reuse_flags);

/* Stands in for imported_ops.take. serial is the exporter's name for the allocation. One thread
 * calls this at a time. The block from offset up to bytes must lie in the allocation, and be the
 * same in each import of it; otherwise the result is CUDA_ERROR_INVALID_VALUE. */
CUresult imported_open(Provider *provider, uint64_t serial, CUmemPoolPtrExportData data,
                       uint64_t offset, uint64_t bytes, uint64_t *address);

/* Frees the spares of pools that are gone or past their thresholds. It waits if there are any. */
CUresult range_cache_evict(RangeCache *range_cache);
bool range_cache_has_any(RangeCache *range_cache);

/* Drops the records, for a context that is ending or can free nothing. */
void range_cache_forget(RangeCache *range_cache);

/* Calls a Provider's destroy, if it has one. It has the shape that driver_without_context takes. */
CUresult provider_destroy(void *provider);

/* For the sources that count for themselves. */
void provider_count_growth(Provider *provider, uint64_t bytes);
CUresult provider_measure(Provider *provider, ProviderUsage *usage);
CUresult provider_reset_peak(Provider *provider);
