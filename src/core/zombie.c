#include "core/zombie.h"

#include "base/process.h"
#include "core/device.h"

#define SETTLING_NS 20000000

_Atomic uint32_t zombie_count;

/* A sync on another thread that has found memory in a driver pool goes on to take that pool's lock.
 * It hangs or crashes if cuMemPoolDestroy comes first. The sync may be the program's own, which
 * cupool cannot see. So once the GPU is done with a pool, this waits SETTLING_NS for any such sync
 * to leave it. */
static bool is_left_alone(Pool *pool) {
    if (!pool->finished_at)
        pool->finished_at = os_now_ns();
    return os_now_ns() - pool->finished_at > SETTLING_NS;
}

/* The driver trims only memory whose free a sync has seen. */
static bool is_empty(CUmemoryPool native) {
    uint64_t reserved = 1;
    if (!driver.cuMemPoolTrimTo(native, 0))
        driver.cuMemPoolGetAttribute(native, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return !reserved;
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
                                                   : waits ? driver_wait_for_gpu()
                                                           : CUDA_ERROR_NOT_READY);
    /* Nothing runs in a context that has faulted or is gone. */
    return !result || driver_error_is_fatal(result);
}

/* Whether the call should sit out the rest of SETTLING_NS, so as to destroy the zombie now. An
 * empty zombie holds only addresses, so a new pool waits for it but a trim does not. */
static bool must_go_now(const Pool *zombie, CleanupRun run) {
    if (run.occasion == AT_OPEN && !is_open(zombie->last_context))
        return true;
    return is_worth_a_wait(zombie, run) &&
           ((run.occasion & AT_NEW_POOL) ||
            DRIVER_CALL(NULL,
                        is_empty(zombie->provider.native) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY));
}

static bool destroy_zombie(Cleanup *item, CleanupRun run) {
    Pool *zombie = CONTAINER_OF(Pool, cleanup, item);
    if (!process_is_running() ||
        !(zombie->finished_at || is_finished(zombie, is_worth_a_wait(zombie, run))) ||
        !(is_left_alone(zombie) || must_go_now(zombie, run)))
        return false;
    for (unsigned tries = 0; !is_left_alone(zombie); tries++)
        os_back_off(tries);
    driver_without_context(provider_destroy, &zombie->provider);
    os_record_free(zombie);
    zombie_count--;
    return true;
}

CUresult pool_destroy_or_keep(Pool *pool, bool *kept) {
    const Device *device = pool->device;
    CUmemoryPool native = pool->provider.native;
    /* Most frees were on the device's free stream. Once that is idle, a sync does not wait. */
    CUresult result = driver_poll_stream_briefly(device->free_stream);
    if (!result)
        result = driver.cuStreamSynchronize(device->free_stream);
    if (driver_error_is_fatal(result))
        return result;
    if (!pool->provider.has_had_memory)
        return driver_pool_destroy(&pool->provider);
    if (is_empty(native))
        pool->finished_at = os_now_ns();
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
