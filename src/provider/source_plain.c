/* Pinned, managed and device memory from the driver's plain allocators. Their frees wait for the
 * whole GPU, so this does what a driver pool would: it keeps what it is given as spares, hands them
 * out again in stream order, and frees them when it is trimmed. */
#include "base/process.h"
#include "driver/driver.h"
#include "provider/source.h"

#include <stdlib.h>

/* Spares that fit no request may come to this, or to half of what is in use, before they go. */
#define TOLERATED_BYTES (64 * MIB)

typedef struct Spare {
    Link link;
    Store *store; /* null once its pool has gone */
    uint32_t memory;
    uint64_t address, bytes;
    CUevent event;   /* after its last use, unless that has finished */
    CUstream stream; /* of that use; only compared */
} Spare;

/* ---- The list ---- */

/* Under tables. */
static void disown(Spare *spare) {
    if (spare->store) {
        spare->store->reserved -= spare->bytes;
        spare->store->spare -= spare->bytes;
    }
    spare->store = NULL;
}

static void enlist(Spares *spares, Spare *spare) {
    lock_take(&tables);
    list_append(&spares->ranges, &spare->link);
    if (spare->store)
        spare->store->spare += spare->bytes;
    lock_drop(&tables);
}

/* Takes out the smallest spare that fits, and is not much too large. Otherwise it adds up those
 * that the store could have had. */
static Spare *claim(Store *store, uint64_t bytes, uint64_t *misfit_bytes) {
    Spare *best = NULL;
    lock_take(&tables);
    LIST_FOR_EACH (Spare, spare, &store->spares->ranges) {
        if (spare->store ? spare->store != store : spare->memory != store->source->memory)
            continue;
        *misfit_bytes += spare->bytes;
        if (!(spare->event && store->cools) && spare->bytes >= bytes && spare->bytes / 2 <= bytes &&
            (!best || spare->bytes < best->bytes))
            best = spare;
    }
    if (best) {
        disown(best);
        list_remove(&store->spares->ranges, &best->link);
    }
    lock_drop(&tables);
    return best;
}

static CUresult free_range(const Spare *spare) {
    CUresult result = spare->event ? driver.cuEventSynchronize(spare->event) : CUDA_SUCCESS;
    if (!result)
        result = spare->memory == CUPOOL_MEMORY_PINNED
                     ? driver.cuMemFreeHost((void *)(uintptr_t)spare->address)
                     : driver.cuMemFree(spare->address);
    if (!result && spare->event)
        driver.cuEventDestroy(spare->event);
    return result;
}

/* Frees the spares of pools that are gone, and those of one store down to keep_bytes. With no
 * store, it frees those of every store down to its threshold. */
static CUresult shed(Spares *spares, const Store *only, uint64_t keep_bytes) {
    List due = {0};
    lock_take(&tables);
    LIST_FOR_EACH (Spare, spare, &spares->ranges) {
        const Store *store = spare->store;
        if (!store || (only ? store == only && store->reserved > keep_bytes
                            : store->reserved > store->threshold)) {
            disown(spare);
            list_move(&spares->ranges, &due, &spare->link);
        }
    }
    lock_drop(&tables);
    CUresult failure = CUDA_SUCCESS;
    LIST_FOR_EACH (Spare, spare, &due) {
        CUresult result = *spares->lost ? CUDA_SUCCESS : free_range(spare);
        if (driver_free_may_be_retried(result)) {
            failure = result;
            enlist(spares, spare);
        } else {
            free(spare);
        }
    }
    return failure;
}

CUresult spares_free_due(Spares *spares) {
    return shed(spares, NULL, 0);
}

bool spares_exist(Spares *spares) {
    lock_take(&tables);
    bool any = spares->ranges.first != NULL;
    lock_drop(&tables);
    return any;
}

void spares_forget(Spares *spares) {
    LIST_FOR_EACH (Spare, spare, &spares->ranges)
        free(spare);
}

/* ---- The source ---- */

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

static void put_back(Store *store, Spare *spare) {
    store_grow(store, spare->bytes);
    spare->store = store;
    enlist(store->spares, spare);
}

static CUresult reuse(Store *store, Spare *spare, CUstream stream) {
    CUresult result =
        spare->event ? driver.cuStreamWaitEvent(stream, spare->event, 0) : CUDA_SUCCESS;
    if (result) {
        put_back(store, spare);
        return result;
    }
    if (spare->event)
        driver.cuEventDestroy(spare->event);
    free(spare);
    return CUDA_SUCCESS;
}

static CUresult take(Store *store, uint64_t *bytes, CUstream stream, uint64_t *address) {
    uint64_t misfit_bytes = 0;
    Spare *spare = claim(store, *bytes, &misfit_bytes);
    bool at_ceiling = store->reserved + (spare ? spare->bytes : 0) > excess(store->ceiling, *bytes);
    /* One stream waits for another's work only where there is no room to grow. */
    if (spare && spare->event && spare->stream != stream && !at_ceiling &&
        driver.cuEventQuery(spare->event)) {
        put_back(store, spare);
        spare = NULL;
    }
    CUresult result = CUDA_SUCCESS;
    if (spare) {
        *address = spare->address;
        *bytes = spare->bytes;
        result = reuse(store, spare, stream);
    } else {
        uint64_t used = excess(store->reserved, store->spare);
        if (misfit_bytes > greater(TOLERATED_BYTES, used / 2))
            result = shed(store->spares, store, 0);
        else if (at_ceiling && store->spare)
            result = shed(store->spares, store, excess(store->ceiling, *bytes));
        if (!result)
            result = allocate(store->source->memory, *bytes, address);
    }
    if (!result)
        store_grow(store, *bytes);
    return result;
}

static CUresult give(Store *store, uint64_t address, uint64_t bytes, CUstream stream) {
    Spare *spare = malloc(sizeof *spare);
    if (!spare)
        return RESULT_NO_RECORD;
    *spare = (Spare){.store = store,
                     .memory = store->source->memory,
                     .address = address,
                     .bytes = bytes,
                     .stream = stream};
    CUresult result = CUDA_SUCCESS;
    if (stream && !store->cools) {
        result = driver.cuEventCreate(&spare->event, CU_EVENT_DISABLE_TIMING);
        if (!result && (result = driver.cuEventRecord(spare->event, stream)))
            driver.cuEventDestroy(spare->event);
    }
    if (result)
        free(spare);
    else
        enlist(store->spares, spare);
    return result;
}

static CUresult trim(Store *store, uint64_t keep_bytes) {
    return shed(store->spares, store, keep_bytes);
}

static CUresult configure(Store *store, uint64_t threshold, uint32_t reuse_flags) {
    (void)reuse_flags;
    store->threshold = threshold;
    return CUDA_SUCCESS;
}

static CUresult destroy(Store *store) {
    lock_take(&tables);
    LIST_FOR_EACH (Spare, spare, &store->spares->ranges)
        if (spare->store == store)
            disown(spare);
    lock_drop(&tables);
    return CUDA_SUCCESS;
}

#define OPERATIONS                                                                                 \
    .mortal = true, .destroy = destroy, .configure = configure, .take = take, .give = give,        \
    .trim = trim, .measure = store_measure, .reset_peak = store_reset_peak

const Source plain_source = {.memory = CUPOOL_MEMORY_DEVICE, OPERATIONS};
const Source managed_source = {.memory = CUPOOL_MEMORY_MANAGED, OPERATIONS};
const Source pinned_source = {.memory = CUPOOL_MEMORY_PINNED, .frugal = true, OPERATIONS};
