/* Counting, for the sources that have no driver pool to do it. */
#include "provider/source.h"

void store_grow(Store *store, uint64_t bytes) {
    uint64_t reserved = atomic_fetch_add(&store->reserved, bytes) + bytes;
    uint64_t peak = store->peak;
    while (peak < reserved && !atomic_compare_exchange_weak(&store->peak, &peak, reserved))
        continue;
}

CUresult store_measure(Store *store, StoreUsage *usage) {
    usage->reserved = store->reserved;
    usage->used = excess(usage->reserved, store->spare);
    usage->peak = store->peak;
    return CUDA_SUCCESS;
}

CUresult store_reset_peak(Store *store) {
    store->peak = store->reserved;
    return CUDA_SUCCESS;
}
