/* Where a pool's memory comes from: one table of operations for each kind of memory. */
#ifndef CUPOOL_SOURCE_H
#define CUPOOL_SOURCE_H

#include "driver.h"

#include <stdatomic.h>

#define REUSE_FLAGS                                                                                \
    (CUPOOL_POOL_NO_EVENT_REUSE | CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE |                             \
     CUPOOL_POOL_NO_INTERNAL_REUSE)

/* One pool's share of a source. */
typedef struct Store {
    const struct Source *source;
    CUmemoryPool native;
    _Atomic uint64_t reserved, peak; /* where there is no driver to count them */
} Store;

typedef struct StoreUsage {
    uint64_t reserved, peak, used;
} StoreUsage;

/* A GPU source's operations are called inside a DriverScope. create, destroy, configure and trim
 * are null for a source that keeps nothing. */
typedef struct Source {
    uint32_t memory; /* a CUPOOL_MEMORY_ value */
    CUresult (*create)(Store *store, int ordinal);
    CUresult (*destroy)(Store *store);
    CUresult (*configure)(Store *store, uint64_t threshold, uint32_t reuse_flags);
    CUresult (*take)(Store *store, uint64_t bytes, CUstream stream, uint64_t *address);
    /* With a null stream, the GPU has finished with the memory and has no context left. */
    CUresult (*give)(Store *store, uint64_t address, uint64_t bytes, CUstream stream);
    CUresult (*trim)(Store *store, uint64_t keep_bytes);
    CUresult (*measure)(Store *store, StoreUsage *usage);
    CUresult (*reset_peak)(Store *store);
} Source;

extern const Source device_source, host_source;

/* Reads back what device_source.configure sets. */
CUresult device_source_settings(Store *store, uint64_t *threshold, uint32_t *reuse_flags);

#endif
