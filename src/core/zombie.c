#include "core/zombie.h"

#include "base/process.h"
#include "core/device.h"
#include "driver/driver.h"

/* Under table_lock. They are the pools' own records, since a release cannot fail. A thread takes
 * them out to work on them. */
static List zombies;
static uint32_t takers;

/* The driver trims only what a sync has seen it free. */
static bool is_empty(CUmemoryPool native) {
    uint64_t reserved = 1;
    if (!driver.cuMemPoolTrimTo(native, 0))
        driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return !reserved;
}

static void enlist(Pool *zombie) {
    lock_take(&table_lock);
    list_append(&zombies, &zombie->link);
    lock_drop(&table_lock);
}

CUresult pool_destroy_or_keep(Pool *pool, bool *kept) {
    const Device *device = pool->device;
    CUmemoryPool native = pool->provider.native;
    /* Most frees were on the service stream, and a sync of it cannot wait once it is idle. */
    CUresult result = driver_poll_stream_briefly(device->free_stream);
    if (!result)
        result = driver.cuStreamSynchronize(device->free_stream);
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

static bool may_go(const Pool *zombie, bool awaited) {
    unsigned long long id;
    CUresult result = driver.cuCtxGetId(zombie->last_context, &id);
    if (result ? result == CUDA_ERROR_CONTEXT_IS_DESTROYED : id != zombie->last_context_id)
        return true;
    DRIVER_CALL(result, zombie->last_context,
                is_empty(zombie->provider.native) ? CUDA_SUCCESS
                : awaited                         ? wait_for_the_gpu()
                                                  : CUDA_ERROR_NOT_READY);
    /* Nothing runs in a context that has faulted. */
    return !result || driver_error_is_fatal(result);
}

static CUresult destroy(void *native) {
    return driver.cuMemPoolDestroy(native);
}

static bool is_open(CUcontext context) {
    bool open = false;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, device, &devices)
        open = open || (device->context == context && device->users);
    lock_drop(&registry_lock);
    return open;
}

/* Whoever is short of memory must not miss those that another thread has. */
static List take_all(bool patiently) {
    lock_take(&table_lock);
    for (unsigned tries = 0; patiently && takers; tries++) {
        lock_drop(&table_lock);
        os_back_off(tries);
        lock_take(&table_lock);
    }
    List taken = zombies;
    zombies = (List){0};
    takers += taken.first != NULL;
    lock_drop(&table_lock);
    return taken;
}

void zombies_destroy(const Device *device, Awaited awaited) {
    List taken = process_is_running() ? take_all(awaited == AWAIT_ALL) : (List){0};
    if (!taken.first)
        return;
    LIST_FOR_EACH (Pool, zombie, &taken) {
        bool waits = awaited >= (zombie->provider.shareable ? AWAIT_SHAREABLE : AWAIT_ALL) &&
                     (device ? device->info.ordinal == zombie->last_ordinal
                             : !is_open(zombie->last_context));
        if (may_go(zombie, waits)) {
            driver_without_context(destroy, zombie->provider.native);
            os_record_free(zombie);
        } else {
            enlist(zombie);
        }
    }
    lock_take(&table_lock);
    takers--;
    lock_drop(&table_lock);
}
