#include "core/zombie.h"

#include "base/process.h"
#include "core/device.h"

#define SETTLING_NS 20000000

_Atomic uint32_t zombie_count;

/* A sync on another thread that has found memory in a pool goes on to take the pool's lock, and
 * hangs or crashes if the pool is destroyed first. So a pool that the GPU is done with goes at once
 * only if no other thread is calling the driver. Otherwise those syncs are given ample time to
 * leave it. */
static bool is_left_alone(Pool *pool) {
    if (!pool->finished_at)
        pool->finished_at = os_now_ns();
    return !driver_has_other_callers() || os_now_ns() - pool->finished_at > SETTLING_NS;
}

/* The driver trims only memory whose free a sync has seen. */
static bool is_empty(CUmemoryPool native) {
    uint64_t reserved = 1;
    if (!driver.cuMemPoolTrimTo(native, 0))
        driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return !reserved;
}

/* Freeing pinned memory waits as cuCtxSynchronize does, but spoils no capture. */
static CUresult wait_for_the_gpu(void) {
    void *token;
    CUresult result = driver.cuMemHostAlloc(&token, 1, 0);
    if (result)
        return result;
    result = driver.cuMemFreeHost(token);
    return driver_free_may_be_retried(result) ? driver.cuMemFreeHost(token) : result;
}

static bool is_open(CUcontext context) {
    bool open = false;
    WITH_LOCK (&registry_lock)
        LIST_FOR_EACH (Device, device, &devices)
            open = open || (device->context == context && device->users);
    return open;
}

/* A shareable pool never empties by itself, so it is waited for whenever a call may wait. */
static bool is_worth_a_wait(const Pool *zombie, CleanupRun run) {
    if (run.occasion < (zombie->provider.shareable ? AT_OPEN : AT_RECLAIM))
        return false;
    return run.named ? run.named->info.ordinal == zombie->last_ordinal
                     : !is_open(zombie->last_context);
}

static bool is_finished(const Pool *zombie, bool waits) {
    CUresult result = driver_check_context(zombie->last_context, zombie->last_context_id);
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED)
        result = DRIVER_CALL(zombie->last_context, is_empty(zombie->provider.native) ? CUDA_SUCCESS
                                                   : waits ? wait_for_the_gpu()
                                                           : CUDA_ERROR_NOT_READY);
    /* Nothing runs in a context that has faulted or is gone. */
    return !result || driver_error_is_fatal(result);
}

static bool destroy_zombie(Cleanup *item, CleanupRun run) {
    Pool *zombie = CONTAINER_OF(Pool, cleanup, item);
    bool waits = is_worth_a_wait(zombie, run);
    if (!process_is_running() || !(zombie->finished_at || is_finished(zombie, waits)))
        return false;
    for (unsigned tries = 0; !is_left_alone(zombie); tries++) {
        if (!waits)
            return false;
        os_back_off(tries);
    }
    driver_without_context(provider_destroy, &zombie->provider);
    os_record_free(zombie);
    zombie_count--;
    return true;
}

CUresult pool_destroy_or_keep(Pool *pool, bool *kept) {
    const Device *device = pool->device;
    CUmemoryPool native = pool->provider.native;
    /* Most frees were on the device's free stream. Once that is idle, a sync does not wait. */
    CUresult result = driver_poll_briefly(NULL, device->free_stream);
    if (!result)
        result = driver.cuStreamSynchronize(device->free_stream);
    if (driver_error_is_fatal(result))
        return result;
    if (is_empty(native) && is_left_alone(pool))
        return driver_pool_destroy(&pool->provider);
    uint64_t none = 0;
    driver.cuMemPoolSetAttribute(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &none);
    pool->last_context = device->context;
    pool->last_context_id = device->context_id;
    pool->last_ordinal = device->info.ordinal;
    pool->cleanup = (Cleanup){
        .run = destroy_zombie, .occasions = AT_ANY - AT_NEW_STREAM_OR_EVENT, .holds_memory = true};
    zombie_count++;
    cleanup_add(&pool->cleanup);
    *kept = true;
    return CUDA_SUCCESS;
}
