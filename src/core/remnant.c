#include "core/remnant.h"

#include "base/process.h"
#include "core/device.h"
#include "driver/driver.h"

/* Under tables. They are the pools' own records, since a release cannot fail. A thread takes them
 * out to work on them. */
static List remnants;
static uint32_t takers;

/* The driver trims only what a sync has seen it free. */
static bool is_empty(CUmemoryPool native) {
    uint64_t reserved = 1;
    if (!driver.cuMemPoolTrimTo(native, 0))
        driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return !reserved;
}

static void enlist(Pool *remnant) {
    lock_take(&tables);
    list_append(&remnants, &remnant->link);
    lock_drop(&tables);
}

CUresult remnant_destroy_or_keep(Pool *pool, bool *kept) {
    const Device *device = pool->device;
    CUmemoryPool native = pool->store.native;
    /* Most frees were on the service stream, and a sync of it cannot wait once it is idle. */
    CUresult result = driver_poll_stream_briefly(device->service);
    if (!result)
        result = driver.cuStreamSynchronize(device->service);
    if (driver_error_is_fatal(result))
        return result;
    if (is_empty(native))
        return driver.cuMemPoolDestroy(native);
    uint64_t none = 0;
    driver.cuMemPoolSetAttribute(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &none);
    pool->last_context = device->context;
    pool->last_context_id = device->context_id;
    pool->last_ordinal = device->info.ordinal;
    enlist(pool);
    *kept = true;
    return CUDA_SUCCESS;
}

/* Freeing pinned memory waits as a sync of the context does, but spoils no capture. */
static CUresult wait_for_the_gpu(void) {
    void *token;
    CUresult result = driver.cuMemHostAlloc(&token, 1, 0);
    if (result)
        return result;
    result = driver.cuMemFreeHost(token);
    return driver_free_may_be_retried(result) ? driver.cuMemFreeHost(token) : result;
}

static bool may_go(const Pool *remnant, bool awaited) {
    unsigned long long id;
    CUresult result = driver.cuCtxGetId(remnant->last_context, &id);
    if (result ? result == CUDA_ERROR_CONTEXT_IS_DESTROYED : id != remnant->last_context_id)
        return true;
    DRIVER_CALL(result, remnant->last_context,
                is_empty(remnant->store.native) ? CUDA_SUCCESS
                : awaited                       ? wait_for_the_gpu()
                                                : CUDA_ERROR_NOT_READY);
    /* Nothing runs in a context that has faulted. */
    return !result || driver_error_is_fatal(result);
}

static CUresult destroy(void *native) {
    return driver.cuMemPoolDestroy(native);
}

static bool is_open(CUcontext context) {
    bool open = false;
    lock_take(&world);
    LIST_FOR_EACH (Device, device, &devices)
        open = open || (device->context == context && device->users);
    lock_drop(&world);
    return open;
}

/* Whoever is short of memory must not miss those that another thread has. */
static List take_all(bool patiently) {
    lock_take(&tables);
    for (unsigned tries = 0; patiently && takers; tries++) {
        lock_drop(&tables);
        os_back_off(tries);
        lock_take(&tables);
    }
    List taken = remnants;
    remnants = (List){0};
    takers += taken.first != NULL;
    lock_drop(&tables);
    return taken;
}

void remnants_finish(const Device *device, Awaited awaited) {
    List taken = process_is_running() ? take_all(awaited == AWAIT_ALL) : (List){0};
    if (!taken.first)
        return;
    LIST_FOR_EACH (Pool, remnant, &taken) {
        bool waits = awaited >= (remnant->store.shareable ? AWAIT_SHAREABLE : AWAIT_ALL) &&
                     (device ? device->info.ordinal == remnant->last_ordinal
                             : !is_open(remnant->last_context));
        if (may_go(remnant, waits)) {
            driver_without_context(destroy, remnant->store.native);
            os_record_free(remnant);
        } else {
            enlist(remnant);
        }
    }
    lock_take(&tables);
    takers--;
    lock_drop(&tables);
}
