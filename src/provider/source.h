/* Where a pool's memory comes from: one table of operations for each kind of memory. */
#ifndef CUPOOL_PROVIDER_SOURCE_H
#define CUPOOL_PROVIDER_SOURCE_H

#include "base/list.h"
#include "cupool.h"
#include "driver/types.h"
#include "os/os.h"

#include <stdatomic.h>

#define REUSE_FLAGS                                                                                \
    (CUPOOL_POOL_NO_EVENT_REUSE | CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE |                             \
     CUPOOL_POOL_NO_INTERNAL_REUSE)

/* A driver pool reserves memory in steps of this. */
#define DRIVER_POOL_STEP (32 * MIB)

/* A device's pinned, managed and plain memory that no pool is using. The driver frees it only after
 * waiting for the whole GPU, so it stays here until some call may wait. */
typedef struct Spares {
    List ranges;                  /* under tables */
    const _Atomic CUresult *lost; /* the device's */
} Spares;

/* One pool's share of a source. */
typedef struct Store {
    const struct Source *source;
    CUmemoryPool native;
    bool shareable;
    /* The CPU or another process can touch it, and neither follows a stream. So a freed block cools
     * until its stream has passed, and the source is given only what the GPU has finished with. */
    bool cools;
    _Atomic uint64_t reserved, peak, spare; /* where there is no driver to count them */
    _Atomic uint64_t threshold, ceiling;    /* spares go past these: at a sync, and to grow */
    Spares *spares;
    List imports; /* under tables */
} Store;

typedef struct StoreUsage {
    uint64_t reserved, peak, used;
} StoreUsage;

/* On a GPU, operations are called inside a DriverScope, and with no lock held. create, destroy,
 * configure and trim are null where there is nothing to do. */
typedef struct Source {
    uint32_t memory; /* a CUPOOL_MEMORY_ value */
    bool frugal;     /* a heap should take little more than it needs */
    bool mortal;     /* it dies with the context */
    CUresult (*create)(Store *store, int ordinal);
    CUresult (*destroy)(Store *store);
    CUresult (*configure)(Store *store, uint64_t threshold, uint32_t reuse_flags);
    /* It may raise bytes. */
    CUresult (*take)(Store *store, uint64_t *bytes, CUstream stream, uint64_t *address);
    /* With a null stream, the GPU has finished with the memory and has no context left. */
    CUresult (*give)(Store *store, uint64_t address, uint64_t bytes, CUstream stream);
    CUresult (*trim)(Store *store, uint64_t keep_bytes);
    CUresult (*measure)(Store *store, StoreUsage *usage);
    CUresult (*reset_peak)(Store *store);
} Source;

extern const Source device_source, imported_source, host_source, locked_source;
extern const Source plain_source, pinned_source, managed_source;

/* Reads back what device_source.configure sets. */
CUresult device_source_settings(Store *store, uint64_t *threshold, uint32_t *reuse_flags);

/* Stands in for imported_source.take. serial is the exporter's name for the allocation. One thread
 * calls this at a time. The block from offset up to bytes must lie in the allocation, and be the
 * same in each import of it; otherwise the result is CUDA_ERROR_INVALID_VALUE. */
CUresult imported_source_open(Store *store, uint64_t serial, CUmemPoolPtrExportData data,
                              uint64_t offset, uint64_t bytes, uint64_t *address);

/* Frees the spares of pools that are gone or past their thresholds. It waits if there are any. */
CUresult spares_free_due(Spares *spares);
bool spares_exist(Spares *spares);

/* Drops the records, for a context that is ending or can free nothing. */
void spares_forget(Spares *spares);

/* For the sources that count for themselves. */
void store_grow(Store *store, uint64_t bytes);
CUresult store_measure(Store *store, StoreUsage *usage);
CUresult store_reset_peak(Store *store);

#endif
