/* Plain host memory, straight from the system. Nothing is kept between a give and a take, so
 * there is nothing to create, configure or trim. */
#include "source.h"

static CUresult take(Store *store, uint64_t bytes, CUstream stream, uint64_t *address) {
    (void)stream;
    *address = (uintptr_t)os_memory_map(bytes);
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t reserved = atomic_fetch_add(&store->reserved, bytes) + bytes;
    uint64_t peak = store->peak;
    while (peak < reserved && !atomic_compare_exchange_weak(&store->peak, &peak, reserved))
        continue;
    return CUDA_SUCCESS;
}

static CUresult give(Store *store, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)stream;
    os_memory_unmap((void *)(uintptr_t)address, bytes);
    store->reserved -= bytes;
    return CUDA_SUCCESS;
}

static CUresult measure(Store *store, StoreUsage *usage) {
    usage->reserved = usage->used = store->reserved;
    usage->peak = store->peak;
    return CUDA_SUCCESS;
}

static CUresult reset_peak(Store *store) {
    store->peak = store->reserved;
    return CUDA_SUCCESS;
}

const Source host_source = {.memory = CUPOOL_MEMORY_HOST,
                            .take = take,
                            .give = give,
                            .measure = measure,
                            .reset_peak = reset_peak};
