#include "free/quarantine.h"

#include "core/fence.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/examine.h"
#include "free/recycle.h"
#include "free/settle.h"

#include <stdlib.h>

/* Whether the call may enqueue work on a block in the order of the block's stream. */
static bool is_at_home(const Call *call, const Guard *guard) {
    return guard->home == call->stream && call->access == ACCESS_OPEN;
}

/* Whatever has the block next must follow the work that has just been enqueued on it. */
static void restamp(const Guard *guard) {
    WITH_LOCK (&guard->home->lock)
        block_restamp(guard->block);
}

static bool has_finished(const Guard *guard) {
    lock_take(&guard->home->lock);
    bool finished = stream_has_completed(guard->home, guard->block->epoch);
    lock_drop(&guard->home->lock);
    return finished;
}

/* ---- Poisoning ---- */

void quarantine_poison(Guard *guard, CUstream on) {
    Pool *pool = guard->pool;
    guard->is_poisoned = !poison(pool, guard->address, guard->address + guard->bytes, on);
    WITH_LOCK (&table_lock) {
        list_remove(&pool->checker->fresh, &guard->fresh_link);
        guard->is_fresh = false;
    }
}

bool quarantine_may_be_read(const Guard *guard) {
    const Device *device = guard->pool->device;
    lock_take(&guard->home->lock);
    uint64_t epoch = guard->block->epoch;
    lock_drop(&guard->home->lock);
    return pool_is_unmarked(guard->pool) && device_is_gpu(device) &&
           !gpu_has_completed(device, epoch);
}

static Guard *next_fresh(const Checker *checker, const Guard *after) {
    lock_take(&table_lock);
    Link *link = after ? after->fresh_link.next : checker->fresh.first;
    lock_drop(&table_lock);
    return CONTAINER_OF(Guard, fresh_link, link);
}

static void poison_fresh(Call *call, Pool *pool, bool is_allocation) {
    bool by_cpu = pool_is_checked_by_cpu(pool);
    if (!by_cpu && pool_is_unmarked(pool) && !is_allocation)
        return;
    for (Guard *guard = next_fresh(pool->checker, NULL), *next; guard; guard = next) {
        next = next_fresh(pool->checker, guard);
        if (by_cpu) {
            if (!quarantine_may_be_read(guard))
                quarantine_poison(guard, NULL);
        } else if (is_at_home(call, guard)) {
            quarantine_poison(guard, call->stream->native);
            restamp(guard);
        }
    }
}

/* ---- Letting blocks out ---- */

/* Returns whether the block's stream has finished with it. If not, this arranges for a later call
 * to find out: by a fence on that stream, or failing that by the GPU's timeline. */
static bool ask_home(const Guard *guard) {
    Stream *home = guard->home;
    if (!has_finished(guard) && !stream_complete_if_spent(home))
        fences_poll(home);
    if (has_finished(guard))
        return true;
    fence_record_unnamed(home);
    WITH_LOCK (&home->lock)
        if (!home->fences.first)
            home->device->gpu.is_awaited = true;
    return false;
}

/* Returns false if the block has to stay for now. */
static bool let_out(Call *call, Guard *guard) {
    Pool *pool = guard->pool;
    bool has_look = false;
    if (guard->has_zones && pool_may_be_examined(pool)) {
        bool by_cpu = pool_is_checked_by_cpu(pool);
        if (!by_cpu && is_at_home(call, guard)) {
            has_look = look_enqueue(guard, call->stream->native);
            restamp(guard);
        }
        if (!has_look && !by_cpu && !ask_home(guard))
            return false;
        if (!has_look)
            examine_now(guard, false);
    }
    WITH_LOCK (&guard->home->lock) {
        guard_end(guard);
        block_recycle(call, guard->block);
    }
    if (has_look)
        look_keep(guard);
    else
        free(guard);
    return true;
}

/* Under table_lock: how many bytes the quarantine should hold. */
static uint64_t bound_of(const Checker *checker) {
    return max_u64(MIN_QUARANTINE, checker->peak_live_bytes / QUARANTINE_SHARE);
}

/* The oldest block, if the quarantine is too full or all blocks are wanted; otherwise null. A
 * single block never makes it too full, however large. */
static Guard *oldest_in_excess(const Checker *checker, bool wants_all) {
    lock_take(&table_lock);
    bool is_over = checker->count > MAX_QUARANTINED ||
                   (checker->count > 1 && checker->bytes > bound_of(checker));
    Guard *guard = wants_all || is_over ? LIST_FIRST(Guard, &checker->quarantine) : NULL;
    lock_drop(&table_lock);
    return guard;
}

/* With the checker's mutex. A block that has to stay goes to the back. */
static bool let_excess_out(Call *call, Checker *checker, bool wants_all) {
    bool any = false;
    checker->batch++;
    lock_take(&table_lock);
    uint64_t stays = wants_all ? checker->count : min_u64(checker->count, MAX_ASKED);
    lock_drop(&table_lock);
    for (Guard *guard; stays && (guard = oldest_in_excess(checker, wants_all));) {
        if (let_out(call, guard)) {
            any = true;
            continue;
        }
        stays--;
        WITH_LOCK (&table_lock)
            list_move(&checker->quarantine, &checker->quarantine, &guard->link);
    }
    return any;
}

/* ---- Tending ---- */

static Guard *next_in_quarantine(const Checker *checker, const Guard *after) {
    lock_take(&table_lock);
    Guard *guard = after ? LIST_NEXT(Guard, after) : LIST_FIRST(Guard, &checker->quarantine);
    lock_drop(&table_lock);
    return guard;
}

static void examine_newly_freed(const Call *call, const Checker *checker) {
    for (Guard *guard = NULL; (guard = next_in_quarantine(checker, guard));)
        if (!guard->was_examined && guard->home == call->stream && has_finished(guard))
            examine_now(guard, false);
}

static void drop_mutex(Pool *pool, bool discards_looks) {
    bool drops_ref = discards_looks && looks_discard(pool);
    os_mutex_drop(&pool->checker->mutex);
    if (drops_ref)
        pool_drop_ref(pool);
}

static void tend(Call *call, Pool *pool, bool is_allocation, bool has_waited) {
    Checker *checker = pool->checker;
    if (call->is_release && !pool_is_checked_by_cpu(pool) && !pool->device->lost)
        return;
    mutex_take(&checker->mutex);
    bool is_over = pool->closed || pool->device->lost;
    if (has_waited || is_over || ++checker->calls_since_poll >= POLL_PERIOD) {
        checker->calls_since_poll = 0;
        looks_judge(pool, false);
    }
    if (pool_may_be_examined(pool)) {
        if (has_waited)
            examine_newly_freed(call, checker);
        poison_fresh(call, pool, is_allocation);
    }
    let_excess_out(call, checker, is_over);
    drop_mutex(pool, is_over);
}

void quarantine_tend(Call *call, Pool *pool) {
    tend(call, pool, true, false);
    /* A block whose stream cannot be fenced leaves only after the whole GPU. If that were left to
     * the next growth, the pool would grow each time before it got those blocks back. */
    if (call->access != ACCESS_OPEN || !pool->device->gpu.is_awaited ||
        !oldest_in_excess(pool->checker, false))
        return;
    Stranded stranded = {0};
    WITH_LOCK (&table_lock)
        stranded.dead_bytes = sub_sat(pool->checker->bytes, bound_of(pool->checker));
    settle_poll(call, pool->device);
    settle_before_growth(call, pool, 0, stranded, false);
    tend(call, pool, true, false);
}

void quarantines_tend(Call *call, bool has_waited) {
    for (Pool *pool = NULL; (pool = pool_next_owned(pool));)
        if (pool->checker)
            tend(call, pool, false, has_waited);
}

/* ---- Emptying ---- */

bool quarantine_give_way(Call *call, Pool *pool) {
    if (!pool->checker)
        return false;
    mutex_take(&pool->checker->mutex);
    bool any = let_excess_out(call, pool->checker, true);
    os_mutex_drop(&pool->checker->mutex);
    drain_scheduled(call);
    return any;
}

/* Finds a stream that has not finished with a block which was freed before an epoch. Returns it
 * with a ref added, or null. */
static Stream *find_laggard(Checker *checker, uint64_t before_epoch) {
    Stream *found = NULL;
    mutex_take(&checker->mutex);
    for (Guard *guard = NULL; !found && (guard = next_in_quarantine(checker, guard));)
        WITH_LOCK (&guard->home->lock)
            if (guard->block->epoch < before_epoch &&
                !stream_has_completed(guard->home, guard->block->epoch))
                (found = guard->home)->refs++;
    os_mutex_drop(&checker->mutex);
    return found;
}

static bool empty(Call *call, Pool *pool) {
    uint64_t epoch = device_next_epoch(pool->device);
    bool any = quarantine_give_way(call, pool);
    CUresult result = CUDA_SUCCESS;
    for (Stream *stream;
         !result && !pool->device->lost && (stream = find_laggard(pool->checker, epoch));) {
        if (!stream_wait_unnamed(stream))
            result = settle_all(call, pool->device);
        stream_release(call, stream);
    }
    any |= quarantine_give_way(call, pool);
    mutex_take(&pool->checker->mutex);
    looks_judge(pool, false);
    drop_mutex(pool, true);
    return any;
}

bool quarantines_empty(Call *call, Pool *pool, bool all_pools) {
    bool any = false;
    for (Pool *each = NULL; any_pool_is_checked && (each = pool_next_owned(each));)
        if (each->checker && (each == pool || (each->closed && each->device == pool->device) ||
                              ((all_pools || each->closed) && pools_are_rivals(each, pool))))
            any |= empty(call, each);
    return any;
}

void quarantines_empty_closed(Call *call) {
    for (Pool *pool = NULL; any_pool_is_checked && (pool = pool_next_owned(pool));) {
        lock_take(&registry_lock);
        bool is_closed = !pool->device->users;
        lock_drop(&registry_lock);
        if (!pool->checker || !pool->closed || !is_closed)
            continue;
        empty(call, pool);
        mutex_take(&pool->checker->mutex);
        looks_judge(pool, true);
        drop_mutex(pool, true);
    }
}
