#include "alloc/oom.h"

#include "base/text.h"
#include "core/pool.h"
#include "core/segment.h"
#include "core/zombie.h"
#include "provider/unmaps.h"

#include <inttypes.h>
#include <stdio.h>

/* Where the memory that a pool draws on has gone. */
typedef struct Census {
    cupool_pool_stats pool;
    uint64_t total, free, other_pools, outside;
    uint64_t other_live; /* of what the other pools hold */
} Census;

static Census take_census(Pool *pool) {
    Census census = {.total = pool_total_bytes(pool)};
    pool_free_bytes(pool, &census.free);
    pool_measure(pool, &census.pool);
    for (Pool *other = NULL; (other = pool_next_owned(other));) {
        cupool_pool_stats stats = {0};
        if (pool_competes_with(other, pool) && !pool_measure(other, &stats)) {
            census.other_pools += stats.reserved_bytes;
            /* A paused pool's blocks are live, but not on the device. */
            census.other_live += min_u64(stats.live_bytes, stats.reserved_bytes);
        }
    }
    /* What another thread trimmed during that walk would otherwise be counted nowhere. */
    uint64_t free_now = 0;
    pool_free_bytes(pool, &free_now);
    census.free = max_u64(census.free, free_now);
    census.outside =
        sub_sat(census.total, census.free + census.other_pools + census.pool.reserved_bytes);
    return census;
}

/* A borrowed pool may be gone, so a census leaves it out. */
static bool borrowed_pools_have_queued_frees(void) {
    bool any = false;
    WITH_LOCK (&registry_lock)
        LIST_FOR_EACH (Device, device, &devices)
            LIST_FOR_EACH (Pool, pool, &device->pools)
                any = any || (!pool->owned && pool->queued_bytes);
    return any;
}

bool oom_is_past_reclaiming(Pool *pool, uint64_t bytes) {
    /* Released and borrowed pools may give back any amount. */
    if (pool->provider.ops->memory != CUPOOL_MEMORY_DEVICE || zombie_count || unmaps_are_due() ||
        allocation_cache_has_any(&pool->device->allocation_cache) ||
        borrowed_pools_have_queued_frees())
        return false;
    Census census = take_census(pool);
    uint64_t within_reach =
        census.free + census.pool.reserved_bytes + census.other_pools + foreign_bytes;
    return bytes > sub_sat(within_reach, census.pool.live_bytes + census.other_live);
}

/* Says who holds the memory that the request needed, and what to do about it. */
static const char *blame(const Pool *pool, uint64_t bytes, const Census *census) {
    const cupool_pool_stats *own = &census->pool;
    uint64_t held = own->reserved_bytes + census->other_pools;
    if (bytes > census->free + held)
        return "it would not fit even if cupool held nothing, so ask for less, or look at other "
               "processes and libraries";
    if (bytes <= own->idle_bytes ||
        (bytes <= census->free + own->idle_bytes && own->idle_bytes >= 2 * DRIVER_POOL_STEP))
        return pool->provider.ops->remaps && pool->device->has_virtual_memory && !pool->direct
                   ? "enough is free or idle but it is fragmented, and an expandable pool would "
                     "join the pieces; use one, or free the long-lived blocks that split it"
                   : "enough is free or idle but it is fragmented, so free the long-lived blocks "
                     "that split it, or give them a pool of their own";
    if (own->queued_bytes && bytes <= census->free + own->idle_bytes + own->queued_bytes)
        return "enough is freed but waits for a graph or a capture, so end those";
    if (census->other_pools > own->reserved_bytes)
        return "most is held by other pools, so look at their statistics";
    if (own->live_bytes < bytes)
        return "the request is most of what is needed, and does not fit beside the live blocks, so "
               "ask for less or free some";
    if (census->outside > held)
        return "live blocks fill what other processes and libraries have left, so free some, or "
               "look at those";
    return "most is in live blocks, so look for a leak, or free some";
}

static const char *diagnose(const Attempt *attempt, const Census *census) {
    if (attempt->spill_failed)
        return "the host had no memory to spill to either, so free some of both";
    if (attempt->oom_cause == OOM_CAPACITY)
        return "the request is larger than all of that, so check its size";
    if (attempt->oom_cause == OOM_ADDRESSES)
        return "the driver has no addresses left to reserve, so use fewer pools";
    if (attempt->oom_cause == OOM_LIMIT)
        return attempt->asked_bytes > attempt->arena->pool->limit_bytes
                   ? "the request alone is over the limit, so ask for less or raise it"
                   : "live blocks fill the limit, so look for a leak, or raise it";
    if (attempt->oom_cause == OOM_MAX_RESERVED)
        return "it would take the pool past max_reserved_bytes, so free some memory or raise that";
    if (attempt->oom_cause == OOM_HEADROOM && attempt->asked_bytes <= census->free)
        return "it would fit but for the headroom, so free some memory or lower that";
    if (attempt->arena->pool->provider.ops->locks_memory)
        return "the system refused to lock more, so raise that limit or free some memory";
    return blame(attempt->arena->pool, attempt->asked_bytes, census);
}

void oom_explain(Call *call, const Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Census census = take_census(pool);
    const cupool_pool_stats *own = &census.pool;

    char bounds[360];
    Text text = text_begin(bounds, sizeof bounds);
    if (pool->limit_bytes == UINT64_MAX)
        text_add(&text, "no limit");
    else
        text_add(&text, "a limit of %s", size_text(pool->limit_bytes).text);
    if (pool->max_reserved_bytes != UINT64_MAX)
        text_add(&text, ", at most %s reserved", size_text(pool->max_reserved_bytes).text);
    if (pool->headroom_bytes)
        text_add(&text, ", a headroom of %s", size_text(pool->headroom_bytes).text);
    if (pool->spill_bytes)
        text_add(&text, ", %s spilled of at most %s", size_text(own->spilled_bytes).text,
                 size_text(pool->spill_bytes).text);
    if (pool->provider.ops->locks_memory) {
        char limit[96];
        os_memory_describe_lock_limit(limit, sizeof limit);
        text_add(&text, ", and %s", limit);
    }
    char where[32] = "the host";
    if (!pool_is_in_host_memory(pool))
        (void)snprintf(where, sizeof where, "GPU %d", pool->device->info.ordinal);

    char asked[64];
    Text request = text_begin(asked, sizeof asked);
    text_add(&request, "%" PRIu64 " bytes", attempt->asked_bytes);
    if (attempt->asked_bytes >= KIB)
        text_add(&request, " (%s)", size_text(attempt->asked_bytes).text);
    call_fail(call, CUPOOL_ERROR_OUT_OF_MEMORY,
              "pool \"%s\" has no room for %s: it has %s live in %" PRIu64
              " blocks, %s queued, %s idle and %s reserved, with %s, and %s has %s of %s free, "
              "with %s in other pools and %s outside cupool; %s",
              pool->name, asked, size_text(own->live_bytes).text, own->live_blocks,
              size_text(own->queued_bytes).text, size_text(own->idle_bytes).text,
              size_text(own->reserved_bytes).text, bounds, where, size_text(census.free).text,
              size_text(census.total).text, size_text(census.other_pools).text,
              size_text(census.outside).text, diagnose(attempt, &census));
    call->has_run_out = true;
    bool by_driver = attempt->spill_failed ? device_is_gpu(pool->device)
                                           : attempt->oom_cause == OOM_MEMORY &&
                                                 pool->provider.ops->memory != CUPOOL_MEMORY_HOST;
    call->driver_error = by_driver ? CUDA_ERROR_OUT_OF_MEMORY : 0;
}
