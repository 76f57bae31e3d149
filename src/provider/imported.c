/* GPU memory of another process's pool. The driver gives one address for all imports of a block,
 * and ends them all with the first free, so they are counted here and it sees one of each. */
#include "driver/driver.h"
#include "provider/provider.h"

#include <stdlib.h>

typedef struct Import {
    Link link;
    uint64_t serial, offset, bytes, address;
    uint32_t count; /* 0 while the driver frees it */
} Import;

/* Finds an import, if there is one, once it is not being freed. If that is of the same block, it
 * adds to its count and sets address. */
static bool join(Provider *provider, uint64_t serial, uint64_t offset, uint64_t bytes,
                 uint64_t *address) {
    for (unsigned tries = 0;; tries++) {
        lock_take(&table_lock);
        Import *import = LIST_LAST(Import, &provider->imports);
        while (import && import->serial != serial)
            import = (Import *)import->link.prev;
        bool joined = import && import->count;
        if (joined && import->offset == offset && import->bytes == bytes) {
            import->count++;
            *address = import->address;
        }
        lock_drop(&table_lock);
        if (joined || !import)
            return joined;
        os_back_off(tries);
    }
}

/* A block that ran past its allocation would claim its neighbours' addresses. */
static bool overruns(uint64_t address, uint64_t bytes) {
    DriverMemory found;
    return !driver_describe(address, &found) && found.base == address && found.bytes &&
           found.bytes < bytes;
}

CUresult imported_open(Provider *provider, uint64_t serial, CUmemPoolPtrExportData data,
                       uint64_t offset, uint64_t bytes, uint64_t *address) {
    *address = 0;
    if (join(provider, serial, offset, bytes, address))
        return *address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    Import *import = malloc(sizeof *import);
    CUdeviceptr ptr = 0;
    CUresult result =
        import ? driver.cuMemPoolImportPointer(&ptr, provider->native, &data) : RESULT_NO_RECORD;
    if (!result && overruns(ptr, bytes)) {
        driver.cuMemFree(ptr);
        result = CUDA_ERROR_INVALID_VALUE;
    }
    if (result) {
        free(import);
        return result;
    }
    *import =
        (Import){.serial = serial, .offset = offset, .bytes = bytes, .address = ptr, .count = 1};
    *address = ptr;
    provider_count_growth(provider, bytes);
    WITH_LOCK (&table_lock)
        list_append(&provider->imports, &import->link);
    return CUDA_SUCCESS;
}

/* The block has cooled, so its free need not be in any stream's order. */
static CUresult free_range(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)stream;
    lock_take(&table_lock);
    Import *import = LIST_FIRST(Import, &provider->imports);
    while (import && !(import->address == address && import->count))
        import = LIST_NEXT(Import, import);
    bool last = import && --import->count == 0;
    lock_drop(&table_lock);
    if (!last)
        return CUDA_SUCCESS;

    CUresult result = driver.cuMemFree(address);
    bool retry = driver_free_may_be_retried(result) && !*provider->range_cache->lost;
    lock_take(&table_lock);
    if (retry)
        import->count = 1;
    else
        list_remove(&provider->imports, &import->link);
    lock_drop(&table_lock);
    if (!retry) {
        provider->reserved -= bytes;
        free(import);
    }
    return result;
}

const ProviderOps imported_ops = {.memory = CUPOOL_MEMORY_DEVICE,
                                  .destroy = driver_pool_destroy,
                                  .free = free_range,
                                  .measure = provider_measure,
                                  .reset_peak = provider_reset_peak};
