/* Pinned, managed and device memory from cuMemHostAlloc, cuMemAllocManaged and cuMemAlloc. Freeing
 * such memory waits for the whole GPU, so this file does what a driver pool would: it keeps freed
 * memory as cached ranges, reuses them in stream order, and frees them on a trim. */
#include "base/tuning.h"
#include "driver/driver.h"
#include "provider/provider.h"

#include <stdlib.h>

typedef struct CachedRange {
    Link link;
    Provider *provider; /* null once its pool has gone */
    uint32_t memory;
    uint64_t address, bytes;
    CUevent event;   /* recorded after its last use; null if that has completed */
    CUstream stream; /* of that use; only compared */
} CachedRange;

/* ---- The cache ---- */

/* Under table_lock: takes a range out of its provider's counts. */
static void disown(CachedRange *range) {
    if (range->provider) {
        range->provider->reserved -= range->bytes;
        range->provider->cached_bytes -= range->bytes;
    }
    range->provider = NULL;
}

static void cache_add(RangeCache *range_cache, CachedRange *range) {
    lock_take(&table_lock);
    list_append(&range_cache->ranges, &range->link);
    if (range->provider)
        range->provider->cached_bytes += range->bytes;
    lock_drop(&table_lock);
    cleanup_add(&range_cache->cleanup);
}

/* Removes and returns the smallest cached range that fits and is at most twice the size, or null.
 * It adds to misfit_bytes every range that the provider may use, which matters only if none
 * fits. */
static CachedRange *take_best_fit(Provider *provider, uint64_t bytes, uint64_t *misfit_bytes) {
    CachedRange *best = NULL;
    lock_take(&table_lock);
    LIST_FOR_EACH (CachedRange, range, &provider->range_cache->ranges) {
        if (range->provider ? range->provider != provider : range->memory != provider->ops->memory)
            continue;
        *misfit_bytes += range->bytes;
        if (!(range->event && provider->host_visible) && range->bytes >= bytes &&
            range->bytes / 2 <= bytes && (!best || range->bytes < best->bytes))
            best = range;
    }
    if (best) {
        disown(best);
        list_remove(&provider->range_cache->ranges, &best->link);
    }
    lock_drop(&table_lock);
    return best;
}

static CUresult free_to_driver(const CachedRange *range) {
    CUresult result = range->event ? driver.cuEventSynchronize(range->event) : CUDA_SUCCESS;
    if (!result)
        result = range->memory == CUPOOL_MEMORY_PINNED
                     ? driver.cuMemFreeHost((void *)(uintptr_t)range->address)
                     : driver.cuMemFree(range->address);
    if (!result && range->event)
        driver.cuEventDestroy(range->event);
    return result;
}

CUresult range_cache_evict(RangeCache *range_cache, const Provider *only, uint64_t keep_bytes) {
    List due = {0};
    lock_take(&table_lock);
    LIST_FOR_EACH (CachedRange, range, &range_cache->ranges) {
        const Provider *provider = range->provider;
        if (!provider || (only ? provider == only && provider->reserved > keep_bytes
                               : provider->reserved > provider->threshold)) {
            disown(range);
            list_move(&range_cache->ranges, &due, &range->link);
        }
    }
    lock_drop(&table_lock);
    CUresult failure = CUDA_SUCCESS;
    LIST_FOR_EACH (CachedRange, range, &due) {
        CUresult result = *range_cache->lost ? CUDA_SUCCESS : free_to_driver(range);
        if (driver_free_may_be_retried(result)) {
            failure = result;
            cache_add(range_cache, range);
        } else {
            free(range);
        }
    }
    return failure;
}

bool range_cache_has_any(RangeCache *range_cache) {
    lock_take(&table_lock);
    bool any = range_cache->ranges.first != NULL;
    lock_drop(&table_lock);
    return any;
}

void range_cache_forget(RangeCache *range_cache) {
    LIST_FOR_EACH (CachedRange, range, &range_cache->ranges)
        free(range);
    range_cache->ranges = (List){0};
}

/* ---- The provider ---- */

static CUresult allocate(uint32_t memory, uint64_t bytes, uint64_t *address) {
    CUdeviceptr ptr = 0;
    void *host = NULL;
    CUresult result;
    if (memory == CUPOOL_MEMORY_PINNED)
        result = driver.cuMemHostAlloc(&host, bytes,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    else if (memory == CUPOOL_MEMORY_MANAGED)
        result = driver.cuMemAllocManaged(&ptr, bytes, CU_MEM_ATTACH_GLOBAL);
    else
        result = driver.cuMemAlloc(&ptr, bytes);
    *address = host ? (uintptr_t)host : ptr;
    return result;
}

/* Undoes take_best_fit. */
static void put_back(Provider *provider, CachedRange *range) {
    provider_count_growth(provider, range->bytes);
    range->provider = provider;
    cache_add(provider->range_cache, range);
}

/* Makes a stream wait for a range's last use, and frees the range's record. */
static CUresult reuse(Provider *provider, CachedRange *range, CUstream stream) {
    CUresult result =
        range->event ? driver.cuStreamWaitEvent(stream, range->event, 0) : CUDA_SUCCESS;
    if (result) {
        put_back(provider, range);
        return result;
    }
    if (range->event)
        driver.cuEventDestroy(range->event);
    free(range);
    return CUDA_SUCCESS;
}

static CUresult alloc_range(Provider *provider, uint64_t *bytes, CUstream stream,
                            uint64_t *address) {
    uint64_t misfit_bytes = 0;
    CachedRange *range = take_best_fit(provider, *bytes, &misfit_bytes);
    bool at_ceiling =
        provider->reserved + (range ? range->bytes : 0) > sub_sat(provider->ceiling, *bytes);
    /* Reusing a range that another stream is still using would make this stream wait for that one.
     * Do so only if there is no room to grow. */
    if (range && range->event && range->stream != stream && !at_ceiling &&
        driver.cuEventQuery(range->event)) {
        put_back(provider, range);
        range = NULL;
    }
    CUresult result = CUDA_SUCCESS;
    if (range) {
        *address = range->address;
        *bytes = range->bytes;
        result = reuse(provider, range, stream);
    } else {
        uint64_t used = sub_sat(provider->reserved, provider->cached_bytes);
        if (misfit_bytes > max_u64(TOLERATED_BYTES, used / 2))
            result = range_cache_evict(provider->range_cache, provider, 0);
        else if (at_ceiling && provider->cached_bytes)
            result = range_cache_evict(provider->range_cache, provider,
                                       sub_sat(provider->ceiling, *bytes));
        if (!result)
            result = allocate(provider->ops->memory, *bytes, address);
    }
    if (!result)
        provider_count_growth(provider, *bytes);
    return result;
}

static CUresult free_range(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    CachedRange *range = malloc(sizeof *range);
    if (!range)
        return RESULT_NO_RECORD;
    *range = (CachedRange){.provider = provider,
                           .memory = provider->ops->memory,
                           .address = address,
                           .bytes = bytes,
                           .stream = stream};
    CUresult result = CUDA_SUCCESS;
    if (stream && !provider->host_visible) {
        result = driver.cuEventCreate(&range->event, CU_EVENT_DISABLE_TIMING);
        if (!result && (result = driver.cuEventRecord(range->event, stream)))
            driver.cuEventDestroy(range->event);
    }
    if (result)
        free(range);
    else
        cache_add(provider->range_cache, range);
    return result;
}

static CUresult trim(Provider *provider, uint64_t keep_bytes) {
    return range_cache_evict(provider->range_cache, provider, keep_bytes);
}

static CUresult configure(Provider *provider, uint64_t threshold, uint32_t reuse_flags) {
    (void)reuse_flags;
    provider->threshold = threshold;
    return CUDA_SUCCESS;
}

static CUresult destroy(Provider *provider) {
    WITH_LOCK (&table_lock)
        LIST_FOR_EACH (CachedRange, range, &provider->range_cache->ranges)
            if (range->provider == provider)
                disown(range);
    return CUDA_SUCCESS;
}

#define OPERATIONS                                                                                 \
    .stream_ordered = true, .dies_with_context = true, .destroy = destroy, .configure = configure, \
    .alloc = alloc_range, .free = free_range, .trim = trim, .measure = provider_measure,           \
    .reset_peak = provider_reset_peak

const ProviderOps plain_ops = {.memory = CUPOOL_MEMORY_DEVICE, OPERATIONS};
const ProviderOps managed_ops = {.memory = CUPOOL_MEMORY_MANAGED, OPERATIONS};
const ProviderOps pinned_ops = {
    .memory = CUPOOL_MEMORY_PINNED, .grows_minimally = true, OPERATIONS};
