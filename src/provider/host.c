/* Pageable and locked host memory, straight from the system. Nothing is cached, so there is nothing
 * to create, configure or trim. */
#include "provider/provider.h"

static CUresult alloc_memory(Provider *provider, uint64_t *bytes, CUstream stream,
                             uint64_t *address) {
    (void)stream;
    *address = (uintptr_t)(provider->ops->locks_memory ? os_memory_map_locked(*bytes)
                                                       : os_memory_map(*bytes));
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    provider_count_growth(provider, *bytes);
    return CUDA_SUCCESS;
}

static CUresult free_memory(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)stream;
    if (provider->ops->locks_memory)
        os_memory_unmap_locked((void *)(uintptr_t)address, bytes);
    else
        os_memory_unmap((void *)(uintptr_t)address, bytes);
    provider->reserved -= bytes;
    return CUDA_SUCCESS;
}

#define OPERATIONS                                                                                 \
    .alloc = alloc_memory, .free = free_memory, .measure = provider_measure,                       \
    .reset_peak = provider_reset_peak

const ProviderOps host_ops = {.memory = CUPOOL_MEMORY_HOST, OPERATIONS};
const ProviderOps locked_ops = {
    .memory = CUPOOL_MEMORY_HOST, .grows_minimally = true, .locks_memory = true, OPERATIONS};
