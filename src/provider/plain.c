/* Pinned, managed and device memory from cuMemHostAlloc, cuMemAllocManaged and cuMemAlloc. Freeing
 * such memory waits for the whole GPU, so this file does what a driver pool would: it keeps freed
 * memory as cached allocations, reuses them in stream order, and frees them on a trim. */
#include "base/tuning.h"
#include "driver/driver.h"
#include "provider/provider.h"
#include "provider/sanitizer.h"

#include <stdlib.h>

typedef struct CachedAllocation {
    Link link;
    Provider *provider; /* null once its pool has gone */
    uint32_t memory;
    uint64_t address, bytes;
    CUevent event;   /* recorded after its last use; null if that has completed */
    CUstream stream; /* of that use; only compared */
} CachedAllocation;

/* ---- The cache ---- */

/* Under table_lock: takes a cached allocation out of its provider's counts. */
static void disown(CachedAllocation *cached) {
    if (cached->provider) {
        cached->provider->reserved -= cached->bytes;
        cached->provider->cached_bytes -= cached->bytes;
    }
    cached->provider = NULL;
}

static void cache_add(AllocationCache *cache, CachedAllocation *cached) {
    lock_take(&table_lock);
    list_append(&cache->items, &cached->link);
    if (cached->provider)
        cached->provider->cached_bytes += cached->bytes;
    lock_drop(&table_lock);
    cleanup_add(&cache->cleanup);
}

/* Removes and returns the smallest cached allocation that fits and is at most twice the size, or
 * null. It also adds up, in misfit_bytes, all the cached allocations that this provider may use.
 * The caller reads that sum only if it reuses none of them. */
static CachedAllocation *take_best_fit(Provider *provider, uint64_t bytes, uint64_t *misfit_bytes) {
    CachedAllocation *best = NULL;
    lock_take(&table_lock);
    LIST_FOR_EACH (CachedAllocation, cached, &provider->allocation_cache->items) {
        if (cached->provider ? cached->provider != provider
                             : cached->memory != provider->ops->memory)
            continue;
        *misfit_bytes += cached->bytes;
        if (!(cached->event && provider->host_visible) && cached->bytes >= bytes &&
            cached->bytes / 2 <= bytes && (!best || cached->bytes < best->bytes))
            best = cached;
    }
    if (best) {
        disown(best);
        list_remove(&provider->allocation_cache->items, &best->link);
    }
    lock_drop(&table_lock);
    return best;
}

static CUresult free_to_driver(const CachedAllocation *cached) {
    CUresult result = cached->event ? driver.cuEventSynchronize(cached->event) : CUDA_SUCCESS;
    if (!result)
        result = cached->memory == CUPOOL_MEMORY_PINNED
                     ? driver.cuMemFreeHost((void *)(uintptr_t)cached->address)
                     : driver.cuMemFree(cached->address);
    if (!result && cached->event)
        driver.cuEventDestroy(cached->event);
    return result;
}

/* Frees allocations that have been taken out of the cache. One whose free may work later goes back.
 */
static CUresult free_all(AllocationCache *cache, List *due) {
    CUresult failure = CUDA_SUCCESS;
    LIST_FOR_EACH (CachedAllocation, cached, due) {
        CUresult result = *cache->lost ? CUDA_SUCCESS : free_to_driver(cached);
        if (driver_free_may_be_retried(result)) {
            failure = result;
            cache_add(cache, cached);
        } else {
            free(cached);
        }
    }
    return failure;
}

CUresult allocation_cache_evict(AllocationCache *cache) {
    List due = {0};
    lock_take(&table_lock);
    LIST_FOR_EACH (CachedAllocation, cached, &cache->items) {
        if (!cached->provider || cached->provider->reserved > cached->provider->threshold) {
            disown(cached);
            list_move(&cache->items, &due, &cached->link);
        }
    }
    lock_drop(&table_lock);
    return free_all(cache, &due);
}

/* Frees a provider's cached allocations down to keep_bytes, and all those of pools that are gone.
 */
static CUresult trim(Provider *provider, uint64_t keep_bytes) {
    AllocationCache *cache = provider->allocation_cache;
    List due = {0};
    lock_take(&table_lock);
    LIST_FOR_EACH (CachedAllocation, cached, &cache->items) {
        if (!cached->provider ||
            (cached->provider == provider && provider->reserved > keep_bytes)) {
            disown(cached);
            list_move(&cache->items, &due, &cached->link);
        }
    }
    lock_drop(&table_lock);
    return free_all(cache, &due);
}

bool allocation_cache_has_any(AllocationCache *cache) {
    lock_take(&table_lock);
    bool any = cache->items.first != NULL;
    lock_drop(&table_lock);
    return any;
}

void allocation_cache_forget(AllocationCache *cache) {
    LIST_FOR_EACH (CachedAllocation, cached, &cache->items)
        free(cached);
    cache->items = (List){0};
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
    if (!result)
        sanitizer_forget(*address, bytes);
    return result;
}

/* Undoes take_best_fit. */
static void put_back(Provider *provider, CachedAllocation *cached) {
    provider_count_growth(provider, cached->bytes);
    cached->provider = provider;
    cache_add(provider->allocation_cache, cached);
}

/* Makes a stream wait for a cached allocation's last use, and frees its record. */
static CUresult reuse(Provider *provider, CachedAllocation *cached, CUstream stream) {
    CUresult result =
        cached->event ? driver.cuStreamWaitEvent(stream, cached->event, 0) : CUDA_SUCCESS;
    if (result) {
        put_back(provider, cached);
        return result;
    }
    if (cached->event)
        driver.cuEventDestroy(cached->event);
    sanitizer_allow_all(cached->address);
    free(cached);
    return CUDA_SUCCESS;
}

static CUresult alloc_memory(Provider *provider, uint64_t *bytes, CUstream stream,
                             uint64_t *address) {
    uint64_t misfit_bytes = 0;
    CachedAllocation *cached = take_best_fit(provider, *bytes, &misfit_bytes);
    bool at_ceiling =
        provider->reserved + (cached ? cached->bytes : 0) > sub_sat(provider->ceiling, *bytes);
    /* Reusing a cached allocation that another stream is still using would make this stream wait
     * for that one. Do so only if there is no room to grow. */
    if (cached && cached->event && cached->stream != stream && !at_ceiling &&
        driver.cuEventQuery(cached->event)) {
        put_back(provider, cached);
        cached = NULL;
    }
    CUresult result = CUDA_SUCCESS;
    if (cached) {
        *address = cached->address;
        *bytes = cached->bytes;
        result = reuse(provider, cached, stream);
    } else {
        uint64_t used = sub_sat(provider->reserved, provider->cached_bytes);
        if (misfit_bytes > max_u64(TOLERATED_BYTES, used / 2))
            result = trim(provider, 0);
        else if (at_ceiling && provider->cached_bytes)
            result = trim(provider, sub_sat(provider->ceiling, *bytes));
        if (!result)
            result = allocate(provider->ops->memory, *bytes, address);
    }
    if (!result)
        provider_count_growth(provider, *bytes);
    return result;
}

static CUresult free_memory(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    CachedAllocation *cached = malloc(sizeof *cached);
    if (!cached)
        return RESULT_NO_RECORD;
    *cached = (CachedAllocation){.provider = provider,
                                 .memory = provider->ops->memory,
                                 .address = address,
                                 .bytes = bytes,
                                 .stream = stream};
    CUresult result = CUDA_SUCCESS;
    if (stream && !provider->host_visible) {
        result = driver.cuEventCreate(&cached->event, CU_EVENT_DISABLE_TIMING);
        if (!result && (result = driver.cuEventRecord(cached->event, stream)))
            driver.cuEventDestroy(cached->event);
    }
    if (result)
        free(cached);
    else
        cache_add(provider->allocation_cache, cached);
    return result;
}

static CUresult configure(Provider *provider, uint64_t threshold, uint32_t reuse_flags) {
    (void)reuse_flags;
    provider->threshold = threshold;
    return CUDA_SUCCESS;
}

static CUresult destroy(Provider *provider) {
    WITH_LOCK (&table_lock)
        LIST_FOR_EACH (CachedAllocation, cached, &provider->allocation_cache->items)
            if (cached->provider == provider)
                disown(cached);
    return CUDA_SUCCESS;
}

#define OPERATIONS                                                                                 \
    .stream_ordered = true, .dies_with_context = true, .destroy = destroy, .configure = configure, \
    .alloc = alloc_memory, .free = free_memory, .trim = trim, .measure = provider_measure,         \
    .reset_peak = provider_reset_peak

const ProviderOps plain_ops = {.memory = CUPOOL_MEMORY_DEVICE, OPERATIONS};
const ProviderOps managed_ops = {.memory = CUPOOL_MEMORY_MANAGED, OPERATIONS};
const ProviderOps pinned_ops = {
    .memory = CUPOOL_MEMORY_PINNED, .grows_minimally = true, OPERATIONS};
