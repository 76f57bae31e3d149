#include "alloc/pressure.h"

#include "core/pool_stats.h"
#include "driver/callback.h"

#define MAX_ROUNDS    16
#define MAX_FRUITLESS 3
/* How long a thread waits while another runs the callbacks. That thread's callback may in turn be
 * waiting for this one, so the wait has to end. */
#define PATIENCE_NS UINT64_C(5000000000)
#define RETRY_NS    UINT64_C(10000000)

/* Under registry_lock, oldest first. */
static List hooks;
static uint64_t last_serial;

static _Thread_local bool in_callback;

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

static bool wait_for_other_thread(Pool *pool, Pressure *pressure) {
    uint64_t now = os_now_ns();
    if (!pressure->patience_ends)
        pressure->patience_ends = now + PATIENCE_NS;
    for (unsigned tries = 0; pool->relieving && os_now_ns() - now < RETRY_NS; tries++)
        os_back_off(tries);
    return now < pressure->patience_ends;
}

static uint64_t count_frees(Pool *pool) {
    cupool_pool_stats stats = {0};
    WITH_LOCK (&registry_lock)
        pool_sum_arenas(pool, &stats);
    return stats.free_count;
}

bool pressure_relieve(Pool *pool, uint64_t bytes, Pressure *pressure) {
    lock_take(&registry_lock);
    bool hooked = next_hook(pool, 0) != NULL;
    lock_drop(&registry_lock);
    if (!hooked || in_callback || pressure->rounds == MAX_ROUNDS ||
        pressure->fruitless == MAX_FRUITLESS)
        return false;
    if (atomic_exchange(&pool->relieving, true))
        return wait_for_other_thread(pool, pressure);
    uint64_t frees = count_frees(pool);
    in_callback = true;
    bool any = run_hooks(pool, bytes, pressure->rounds++);
    in_callback = false;
    pool->relieving = false;
    pressure->fruitless += count_frees(pool) == frees;
    return any;
}
