#include "alloc/pressure.h"

#include "core/pool.h"
#include "driver/callback.h"

#define MAX_ROUNDS    16
#define MAX_FRUITLESS 3
/* How long a thread waits for another's round of callbacks. That callback may in turn be waiting
 * for this thread, so the wait has to end. */
#define PATIENCE_NS UINT64_C(5000000000)
/* For the same reason, a waiting thread tries its allocation again now and then. That can take the
 * memory which the round has just freed, so the time doubles with each round that the first thread
 * in the queue needs. */
#define RETRY_NS      UINT64_C(10000000)
#define MAX_DOUBLINGS 6

/* Under registry_lock, oldest first. */
static List hooks;
static uint64_t last_serial;

/* The allocation that this thread has in a queue. Those made inside it run no callbacks. */
static _Thread_local const Pressure *queued_here;

Hook *hook_create(Call *call, const Pool *pool, const cupool_pressure_options *options) {
    Hook *hook = call_alloc(call, sizeof *hook);
    if (!hook)
        return NULL;
    lock_take(&registry_lock);
    *hook = (Hook){.pool_id = pool->id, .serial = ++last_serial, .options = *options, .users = 1};
    list_append(&hooks, &hook->link);
    lock_drop(&registry_lock);
    return hook;
}

static void destroy_if_unused_and_unlock(Hook *hook) {
    bool gone = !hook->users && !hook->running;
    lock_drop(&registry_lock);
    if (!gone)
        return;
    DriverScope scope;
    if (hook->options.release && callback_begin(&scope)) {
        hook->options.release(hook->options.user_data, 0, 0);
        callback_end(&scope);
    }
    os_record_free(hook);
}

void hook_drop_user(Hook *hook) {
    lock_take(&registry_lock);
    if (--hook->users == 0)
        list_remove(&hooks, &hook->link);
    destroy_if_unused_and_unlock(hook);
}

/* Under registry_lock. */
static Hook *next_hook(const Pool *pool, uint64_t after) {
    Hook *hook = LIST_FIRST(Hook, &hooks);
    while (hook && (hook->pool_id != pool->id || hook->serial <= after))
        hook = LIST_NEXT(Hook, hook);
    return hook;
}

/* Returns whether any ran. Hooks added meanwhile wait for the next round. */
static bool run_hooks(const Pool *pool, uint64_t bytes, uint32_t round) {
    bool any = false;
    lock_take(&registry_lock);
    uint64_t newest = last_serial;
    uint64_t serial = 0;
    for (Hook *hook; (hook = next_hook(pool, serial)) && hook->serial <= newest;) {
        serial = hook->serial;
        hook->running = true;
        lock_drop(&registry_lock);
        DriverScope scope;
        if (callback_begin(&scope)) {
            any = true;
            hook->options.relieve(hook->options.user_data, bytes, round);
            callback_end(&scope);
        }
        lock_take(&registry_lock);
        hook->running = false;
        destroy_if_unused_and_unlock(hook);
        lock_take(&registry_lock);
    }
    lock_drop(&registry_lock);
    return any;
}

/* Under table_lock. */
static bool is_first_in_queue(const Pool *pool, const Pressure *pressure) {
    return pool->pressure_queue.first == &pressure->link;
}

/* Returns true once this thread is first in the queue, or it is time to try the allocation again.
 * Returns false if the round under way has taken too long. */
static bool wait_in_queue(Pool *pool, const Pressure *pressure) {
    uint64_t began = os_now_ns();
    for (unsigned tries = 0;; tries++) {
        lock_take(&table_lock);
        bool is_first = is_first_in_queue(pool, pressure);
        uint64_t retry_at = pool->pressure_retry_at;
        lock_drop(&table_lock);
        uint64_t now = os_now_ns();
        if (is_first || now >= max_u64(began + RETRY_NS, retry_at))
            return is_first || now < max_u64(pressure->queued_at, retry_at) + PATIENCE_NS;
        os_back_off(tries);
    }
}

static uint64_t count_frees(Pool *pool) {
    cupool_pool_stats stats = {0};
    WITH_LOCK (&registry_lock)
        pool_sum_arenas(pool, &stats);
    return stats.free_count;
}

bool pressure_relieve(Pool *pool, uint64_t bytes, Pressure *pressure) {
    if ((queued_here && queued_here != pressure) || pressure->rounds == MAX_ROUNDS ||
        pressure->fruitless == MAX_FRUITLESS)
        return false;
    lock_take(&registry_lock);
    bool hooked = next_hook(pool, 0) != NULL;
    lock_drop(&registry_lock);
    if (!hooked)
        return false;
    uint64_t now = os_now_ns();
    lock_take(&table_lock);
    if (!queued_here) {
        queued_here = pressure;
        pressure->queued_at = now;
        list_append(&pool->pressure_queue, &pressure->link);
    }
    bool is_first = is_first_in_queue(pool, pressure);
    if (is_first)
        pool->pressure_retry_at = now + (RETRY_NS << min_u64(pressure->rounds, MAX_DOUBLINGS));
    lock_drop(&table_lock);
    if (!is_first)
        return wait_in_queue(pool, pressure);
    uint64_t frees = count_frees(pool);
    bool any = run_hooks(pool, bytes, pressure->rounds++);
    pressure->fruitless += count_frees(pool) == frees;
    return any;
}

void pressure_end(Pool *pool, Pressure *pressure) {
    if (queued_here != pressure)
        return;
    queued_here = NULL;
    WITH_LOCK (&table_lock)
        list_remove(&pool->pressure_queue, &pressure->link);
}
