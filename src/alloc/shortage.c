#include "alloc/shortage.h"

#include "alloc/oom.h"
#include "alloc/steal.h"
#include "base/gate.h"
#include "core/fence.h"
#include "core/gpu_timeline.h"
#include "core/pool.h"
#include "free/drain.h"
#include "free/quarantine.h"
#include "free/reclaim.h"
#include "free/settle.h"

/* Frees what other pools of the same memory have finished with. Returns whether they had any. */
static bool trim_rivals(Call *call, Pool *pool) {
    bool any = false;
    for (Pool *other = NULL; (other = pool_next_owned(other));) {
        Device *device = other->device;
        if (!pool_competes_with(other, pool) || device_check(device))
            continue;
        uint64_t before = pool_usage(other).reserved;
        steal_all_finished(call, other);
        pool_shed(call, other, UINT64_MAX);
        drain_retired(call);
        if (other->provider.ops->remaps &&
            !DEVICE_CALL(device, driver.cuStreamSynchronize(device->free_stream)))
            DEVICE_CALL(device, other->provider.ops->trim(&other->provider, 0));
        any |= pool_usage(other).reserved < before;
    }
    return any;
}

/* Moves every hole that its stream has finished with to the pool's idle memory. That is the first
 * remedy, and also follows each wait. Returns whether other holes wait for the whole GPU. */
static bool take_finished(Call *call, const Attempt *attempt) {
    if (!attempt->on_side_stream && call->access == ACCESS_OPEN)
        stream_query(call->stream);
    return steal_all_finished(call, attempt->arena->pool);
}

/* Returns whether it may have made room. */
static bool apply(Call *call, Attempt *attempt, Remedy remedy) {
    Pool *pool = attempt->arena->pool;
    Device *device = pool->device;
    switch (remedy) {
    case TAKE_FINISHED:
        take_finished(call, attempt);
        return quarantine_give_way(call, pool) || pool->idle_bytes;
    case TRIM_RIVALS:
        return attempt->oom_cause != OOM_MAX_RESERVED && trim_rivals(call, pool);
    case WAIT_FOR_OLDEST:
        if (!reclaim_oldest(call, pool, attempt->short_epoch))
            return false;
        take_finished(call, attempt);
        attempt->remedy = WAIT_FOR_OLDEST;
        return true;
    case WAIT_FOR_GPU:
        if (!(take_finished(call, attempt) || gpu_is_awaited(device)) || !device_is_gpu(device))
            return false;
        /* A fence that is in flight may be older than the memory, and then a second wait follows.
         */
        if (!settle_some(call, device) && device->gpu.completed_epoch < attempt->short_epoch)
            attempt->remedy = WAIT_FOR_GPU;
        drain_scheduled(call);
        take_finished(call, attempt);
        return true;
    case RECLAIM_ALL:
        reclaim(call, pool, true, 0);
        return true;
    case RUN_CALLBACKS:
        break;
    }
    return false;
}

/* A callback may have freed any block, so every remedy is worth trying again afterwards. */
static bool run_callbacks(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    attempt->remedy = TAKE_FINISHED;
    /* A receiver may have dropped its hold, and told the program so by other means, before the
     * sender's thread has read that request. So serve the receivers first. */
    uint64_t hold_count = pool->hold_count;
    if (hold_count)
        pool->hear_receivers();
    if (pool->hold_count < hold_count)
        return true;
    if (!pressure_relieve(pool, attempt->asked_bytes, &attempt->pressure) ||
        !device_ready(call, pool->device))
        return false;
    /* A release callback that is due may free blocks of this pool. */
    drain_named(call, RETIRE_NONE);
    drain_awaited(call, false);
    return true;
}

bool shortage_relieve(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    /* A pool's limit counts live bytes, which no wait or trim would lower. */
    if (attempt->oom_cause == OOM_LIMIT)
        return run_callbacks(call, attempt);
    attempt->is_short = true;
    pool->room = 0;
    if (attempt->remedy == TAKE_FINISHED) {
        if (oom_is_past_reclaiming(pool, attempt->bytes))
            return run_callbacks(call, attempt);
        attempt->short_epoch = device_next_epoch(pool->device);
        pool->retries++;
    }
    while (attempt->remedy < RUN_CALLBACKS && device_ready(call, pool->device))
        if (apply(call, attempt, attempt->remedy++))
            return device_ready(call, pool->device);
    return !call->status && run_callbacks(call, attempt);
}

void shortage_give_up(const Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Provider *provider = &pool->provider;
    if (attempt->refused && provider->ops->remaps && !device_check(pool->device))
        DEVICE_CALL(pool->device, provider->ops->trim(provider, attempt->reserved_before));
}

/* ---- Calls that are no allocation ---- */

static Pool *next_pool_on(const Device *device, Pool *pool) {
    while ((pool = pool_next_owned(pool)) &&
           (pool->device->info.ordinal != device->info.ordinal || pool_is_in_host_memory(pool)))
        continue;
    return pool;
}

/* Nobody knows how much the driver lacks, so a callback is asked for the least that it maps. */
static bool find_remedy(const Device *device, Relief *relief) {
    if (!relief->has_trimmed) {
        relief->has_trimmed = true;
        relief->pool = next_pool_on(device, NULL);
        return relief->pool != NULL;
    }
    while (relief->pool && !pressure_relieve(relief->pool, MIN_CHUNK, &relief->pressure)) {
        pressure_end(relief->pool, &relief->pressure);
        relief->pressure = (Pressure){0};
        relief->pool = next_pool_on(device, relief->pool);
    }
    return relief->pool != NULL;
}

bool shortage_try_again(Call *call, const Device *device, Relief *relief) {
    if (call->status != CUPOOL_ERROR_OUT_OF_MEMORY || call->has_run_out ||
        call->driver_error != CUDA_ERROR_OUT_OF_MEMORY) {
        if (relief->pool) {
            pressure_end(relief->pool, &relief->pressure);
            pool_drop_ref(relief->pool);
        }
        return false;
    }
    /* A callback may pause a pool, which waits for the calls that are inside the gate. */
    gates_leave(call);
    if (!find_remedy(device, relief))
        return false;
    call->status = CUPOOL_OK;
    call->driver_error = 0;
    reclaim(call, relief->pool, true, 0);
    return true;
}
