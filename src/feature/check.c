#include "feature/check.h"

#include "base/process.h"
#include "core/damage.h"
#include "core/pool.h"
#include "free/drain.h"
#include "free/examine.h"
#include "free/quarantine.h"
#include "free/settle.h"
#include "free/stream_use.h"
#include "free/waits.h"

#include <stdlib.h>

/* With the checker's mutex, under which no guard ends. */
static Guard *next_guard(const Checker *checker, const Guard *after) {
    lock_take(&table_lock);
    Guard *guard = guard_after(checker, after ? after->range.end : 0);
    lock_drop(&table_lock);
    return guard;
}

/* Whether the GPU has finished all the work on a guard's block, so that it can be examined. That
 * may not be so even after a wait, since another thread may have allocated or freed the block
 * since. It sets is_fresh if the block is in quarantine and has yet to be poisoned. */
static bool is_settled(Guard *guard, bool *is_fresh) {
    Device *device = guard->pool->device;
    lock_take(&guard->home->lock);
    lock_take(&table_lock);
    *is_fresh = guard->is_fresh;
    uint64_t epoch = *is_fresh || guard->is_poisoned ? guard->block->epoch : guard->laid_epoch;
    lock_drop(&table_lock);
    lock_drop(&guard->home->lock);
    if (pool_is_checked_by_cpu(guard->pool))
        return !*is_fresh || !quarantine_may_be_read(guard);
    return gpu_has_completed(device, epoch);
}

static CUresult sync_own_stream(Pool *pool) {
    Device *device = pool->device;
    return pool_is_checked_by_cpu(pool)
               ? CUDA_SUCCESS
               : DEVICE_CALL(device, driver.cuStreamSynchronize(device->free_stream));
}

/* With the checker's mutex, after a wait for the GPU. */
static CUresult examine_all(Pool *pool) {
    CUresult result = CUDA_SUCCESS;
    bool is_fresh;
    for (Guard *guard = NULL; !result && (guard = next_guard(pool->checker, guard));) {
        if (!is_settled(guard, &is_fresh))
            continue;
        result = examine_now(guard, true);
        if (is_fresh)
            quarantine_poison(guard, pool->device->free_stream);
    }
    CUresult synced = sync_own_stream(pool);
    return result ? result : synced;
}

static CUresult wait_and_examine(Call *call, Pool *pool) {
    CUresult result = settle_all(call, pool->device);
    graph_uses_complete(call, pool->device);
    drain_scheduled(call);
    mutex_take(&pool->checker->mutex);
    looks_judge(pool, false);
    if (!result && pool_may_be_examined(pool))
        result = examine_all(pool);
    os_mutex_drop(&pool->checker->mutex);
    return result;
}

void check_pool(Call *call, Pool *pool) {
    if (!pool->checker)
        call_fail(call, CUPOOL_ERROR_NOT_SUPPORTED,
                  "pool \"%s\" is not checked; create it with CUPOOL_POOL_CHECKED, or set "
                  "CUPOOL_CHECK=1",
                  pool->name);
    else if (device_ready(call, pool->device) &&
             driver_ok(call, wait_and_examine(call, pool), "examine the pool") &&
             device_ready(call, pool->device))
        damage_check_none(call, pool->device, pool);
}

/* ---- At exit ---- */

/* The process that has checked pools. A forked child inherits the handler. */
static _Atomic uint64_t watcher;

/* The driver shuts down in an exit handler that runs after this one. */
static void examine_at_exit(void) {
    if (watcher != os_process_id() || os_is_ending())
        return;
    uint64_t earlier = damage_count();
    Call state;
    Call *call = call_begin(&state, "exit");
    for (Pool *pool = NULL; (pool = pool_next_owned(pool));)
        if (pool->checker)
            wait_and_examine(call, pool);
    damage_print_untaken(earlier);
}

/* Exit handlers run in reverse order, and this one must run before the driver's. So it is
 * registered again if the driver has started since the first time. */
void check_watch_exit(void) {
    static atomic_bool follows_driver;
    bool is_first = atomic_exchange(&watcher, os_process_id()) != os_process_id();
    if ((driver_is_usable() && !atomic_exchange(&follows_driver, true)) || is_first)
        (void)atexit(examine_at_exit);
}

/* ---- Around a pause ---- */

void check_await_fills(const Pool *pool) {
    if (!pool->checker)
        return;
    mutex_take(&pool->checker->mutex);
    os_mutex_drop(&pool->checker->mutex);
}

void check_before_discard(Pool *pool) {
    if (!pool->checker)
        return;
    mutex_take(&pool->checker->mutex);
    for (Guard *guard = NULL; (guard = next_guard(pool->checker, guard));) {
        examine_now(guard, false);
        guard->has_zones = guard->is_poisoned = false;
    }
    os_mutex_drop(&pool->checker->mutex);
}

void check_after_resume(Pool *pool) {
    if (!pool->checker)
        return;
    CUstream on = pool->device->free_stream;
    mutex_take(&pool->checker->mutex);
    for (Guard *guard = NULL;
         pool_may_be_examined(pool) && (guard = next_guard(pool->checker, guard));)
        if (!guard->has_zones && guard->laid_epoch)
            guard->has_zones = !poison(pool, guard->range.start, guard->address, on) &&
                               !poison(pool, guard->address + guard->bytes, guard->range.end, on);
    sync_own_stream(pool);
    os_mutex_drop(&pool->checker->mutex);
}

void synchronize_and_check(Call *call) {
    if (any_pool_is_checked)
        quarantines_tend(call, false);
    if (wait_for_stream(call) && any_pool_is_checked) {
        quarantines_tend(call, true);
        damage_check_none(call, call->stream->device, NULL);
    }
}
