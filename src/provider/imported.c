/* GPU memory from another process's pool. cuMemPoolImportPointer returns the same address for every
 * import of an allocation, and the first cuMemFree ends them all. So imports are counted here, and
 * the driver sees only the first import and the last free. */
#include "driver/driver.h"
#include "provider/provider.h"

#include <stdlib.h>

typedef struct Import {
    Link link;
    uint64_t serial, offset, bytes, address;
    uint32_t count; /* 0 while the driver frees it */
    void (*at_end)(void *);
    void *argument;
} Import;

/* Under table_lock: the newest import of an allocation, or null. */
static Import *find_import(const Provider *provider, uint64_t serial) {
    Import *import = LIST_LAST(Import, &provider->imports);
    while (import && import->serial != serial)
        import = CONTAINER_OF(Import, link, import->link.prev);
    return import;
}

/* Returns whether the allocation is imported already. If another thread is freeing that import,
 * this waits for it to go. If the import is of the same block, this adds to its count and sets
 * address. */
static bool join_import(Provider *provider, uint64_t serial, uint64_t offset, uint64_t bytes,
                        uint64_t *address) {
    for (unsigned tries = 0;; tries++) {
        lock_take(&table_lock);
        Import *import = find_import(provider, serial);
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

/* Whether a block is longer than the driver's allocation, and so would cover its neighbours. */
static bool overruns(uint64_t address, uint64_t bytes) {
    DriverMemory found;
    return !driver_describe(address, &found) && found.base == address && found.bytes &&
           found.bytes < bytes;
}

CUresult imported_open(Provider *provider, uint64_t serial, CUmemPoolPtrExportData data,
                       uint64_t offset, uint64_t bytes, uint64_t *address) {
    *address = 0;
    if (join_import(provider, serial, offset, bytes, address))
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

bool imported_call_at_end(Provider *provider, uint64_t serial, void (*function)(void *),
                          void *argument) {
    lock_take(&table_lock);
    Import *import = find_import(provider, serial);
    bool is_first = import && !import->at_end;
    if (is_first) {
        import->at_end = function;
        import->argument = argument;
    }
    lock_drop(&table_lock);
    return is_first;
}

/* Imported memory is host_visible, so the GPU has finished with it and no stream is needed. The
 * address may be anywhere in the import. */
static CUresult free_memory(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)bytes;
    (void)stream;
    lock_take(&table_lock);
    Import *import = LIST_FIRST(Import, &provider->imports);
    while (import && !(address - import->address < import->bytes && import->count))
        import = LIST_NEXT(Import, import);
    bool last = import && --import->count == 0;
    lock_drop(&table_lock);
    if (!last)
        return CUDA_SUCCESS;

    CUresult result = driver.cuMemFree(import->address);
    bool retry = driver_free_may_be_retried(result) && !*provider->allocation_cache->lost;
    lock_take(&table_lock);
    if (retry)
        import->count = 1;
    else
        list_remove(&provider->imports, &import->link);
    lock_drop(&table_lock);
    if (!retry) {
        provider->reserved -= import->bytes;
        if (import->at_end)
            import->at_end(import->argument);
        free(import);
    }
    return result;
}

const ProviderOps imported_ops = {.memory = CUPOOL_MEMORY_DEVICE,
                                  .destroy = driver_pool_destroy,
                                  .free = free_memory,
                                  .measure = provider_measure,
                                  .reset_peak = provider_reset_peak,
                                  .get_access = driver_pool_get_access,
                                  .set_access = driver_pool_set_access};
