/* Pageable and locked host memory, straight from the system. Nothing is kept between a give and a
 * take, so there is nothing to create, configure or trim. */
#include "provider/source.h"

static CUresult take(Store *store, uint64_t *bytes, CUstream stream, uint64_t *address) {
    (void)stream;
    *address = (uintptr_t)(store->source == &locked_source ? os_memory_map_locked(*bytes)
                                                           : os_memory_map(*bytes));
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    store_grow(store, *bytes);
    return CUDA_SUCCESS;
}

static CUresult give(Store *store, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)stream;
    if (store->source == &locked_source)
        os_memory_unmap_locked((void *)(uintptr_t)address, bytes);
    else
        os_memory_unmap((void *)(uintptr_t)address, bytes);
    store->reserved -= bytes;
    return CUDA_SUCCESS;
}

#define OPERATIONS                                                                                 \
    .take = take, .give = give, .measure = store_measure, .reset_peak = store_reset_peak

const Source host_source = {.memory = CUPOOL_MEMORY_HOST, OPERATIONS};
const Source locked_source = {.memory = CUPOOL_MEMORY_HOST, .frugal = true, OPERATIONS};
