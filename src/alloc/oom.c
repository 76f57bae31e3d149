#include "alloc/oom.h"

#include "base/text.h"
#include "core/pool.h"
#include "core/pool_stats.h"

#include <inttypes.h>
#include <stdio.h>

/* Where the memory that a pool draws on has gone. */
typedef struct Census {
    cupool_pool_stats pool;
    uint64_t total, free, other_pools, outside;
} Census;

static Census take_census(Pool *pool) {
    Census census = {.total = pool_total_bytes(pool)};
    pool_measure(pool, &census.pool);
    pool_free_bytes(pool, &census.free);
    for (Pool *other = NULL; (other = pool_next_owned(other));) {
        cupool_pool_stats stats = {0};
        if (pool_competes_with(other, pool) && !pool_measure(other, &stats))
            census.other_pools += stats.reserved_bytes;
    }
    census.outside =
        sub_sat(census.total, census.free + census.other_pools + census.pool.reserved_bytes);
    return census;
}

static const char *diagnose(const AllocAttempt *attempt, const Census *census) {
    const cupool_pool_stats *own = &census->pool;
    if (attempt->spill_failed)
        return "the host had no memory to spill to either, so free some of both";
    if (attempt->oom_cause == OOM_CAPACITY)
        return "the request is larger than all of that, so check its size";
    if (attempt->oom_cause == OOM_LIMIT)
        return attempt->bytes > attempt->arena->pool->limit_bytes
                   ? "the request alone is over the limit, so ask for less or raise it"
                   : "live blocks fill the limit, so look for a leak, or raise it";
    if (attempt->oom_cause == OOM_HEADROOM && attempt->bytes <= census->free)
        return "it would fit but for the headroom, so free some memory or lower that";
    if (attempt->arena->pool->provider.ops == &locked_ops)
        return "the system refused to lock more, so raise that limit or free some memory";
    if (census->outside > own->reserved_bytes && census->outside > census->other_pools &&
        census->outside > census->free)
        return "most is held outside cupool, so look at other processes and libraries";
    if (own->idle_bytes >= attempt->bytes)
        return "enough is idle but it is fragmented, so free the long-lived blocks that split it, "
               "or give them a pool of their own";
    if (census->other_pools > own->reserved_bytes)
        return "most is held by other pools, so look at their statistics";
    if (own->queued_bytes > own->live_bytes)
        return "most is freed but waits for a graph or a capture, so end those";
    if (own->live_bytes < attempt->bytes)
        return "the request is most of what is needed, so ask for less";
    return "most is in live blocks, so look for a leak, or free some";
}

void oom_explain(Call *call, const AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Census census = take_census(pool);
    const cupool_pool_stats *own = &census.pool;

    char bounds[320];
    Text text = text_begin(bounds, sizeof bounds);
    if (pool->limit_bytes == UINT64_MAX)
        text_add(&text, "no limit");
    else
        text_add(&text, "a limit of %" PRIu64, (uint64_t)pool->limit_bytes);
    if (pool->headroom_bytes)
        text_add(&text, ", a headroom of %" PRIu64, (uint64_t)pool->headroom_bytes);
    if (pool->spill_bytes)
        text_add(&text, ", %" PRIu64 " spilled of at most %" PRIu64, own->spilled_bytes,
                 (uint64_t)pool->spill_bytes);
    if (pool->provider.ops == &locked_ops) {
        char limit[96];
        os_memory_describe_lock_limit(limit, sizeof limit);
        text_add(&text, ", and %s", limit);
    }
    char where[32] = "the host";
    if (!pool_is_in_host_memory(pool))
        (void)snprintf(where, sizeof where, "GPU %d", pool->device->info.ordinal);

    call_fail(call, CUPOOL_ERROR_OUT_OF_MEMORY,
              "pool \"%s\" has no room for %" PRIu64 " bytes: it has %" PRIu64
              " bytes live in %" PRIu64 " blocks, %" PRIu64 " queued, %" PRIu64 " idle and %" PRIu64
              " reserved, with %s, and %s has %" PRIu64 " of %" PRIu64 " free, with %" PRIu64
              " in other pools and %" PRIu64 " outside cupool; %s",
              pool->name, attempt->bytes, own->live_bytes, own->live_blocks, own->queued_bytes,
              own->idle_bytes, own->reserved_bytes, bounds, where, census.free, census.total,
              census.other_pools, census.outside, diagnose(attempt, &census));
    bool by_driver = attempt->spill_failed ? device_is_gpu(pool->device)
                                           : attempt->oom_cause == OOM_MEMORY &&
                                                 pool->provider.ops->memory != CUPOOL_MEMORY_HOST;
    call->driver_error = by_driver ? attempt->result : 0;
}
