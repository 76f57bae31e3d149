/* A pool's statistics, summed on demand. */
#include "core/pool.h"

#include "core/tracer.h"

void pool_sum_arenas(Pool *pool, cupool_pool_stats *stats) {
    ASSERT_LOCKED(&registry_lock);
    uint64_t peak = pool->past_peak;
    stats->alloc_count = stats->free_count = pool->past_count;
    LIST_FOR_EACH (Arena, arena, &pool->arenas) {
        lock_take(&arena->stream->lock);
        stats->live_bytes += arena->live_bytes;
        stats->alloc_count += arena->alloc_count;
        stats->free_count += arena->free_count;
        if (arena_is_held(arena)) {
            stats->graph_bytes += heap_bytes(&arena->heap);
            stats->queued_bytes += arena->graph_freed_bytes;
        }
        arena->folded_peak = arena->peak_live_bytes;
        arena->peak_live_bytes = arena->live_bytes;
        lock_drop(&arena->stream->lock);
    }
    /* Other threads allocate during that walk, so the pool may have peaked after one arena's peak
     * was restarted and before another's was. Taking the larger of each arena's old and new peaks
     * covers both. */
    LIST_FOR_EACH (Arena, arena, &pool->arenas) {
        WITH_LOCK (&arena->stream->lock)
            peak += max_u64(arena->folded_peak, arena->peak_live_bytes);
    }
    pool->past_peak = 0;
    stats->peak_live_bytes = pool->peak_live_bytes = max_u64(pool->peak_live_bytes, peak);
    stats->live_blocks = stats->alloc_count - stats->free_count;
}

uint64_t pool_live_bytes(Pool *pool) {
    cupool_pool_stats stats = {0};
    WITH_LOCK (&registry_lock)
        pool_sum_arenas(pool, &stats);
    return stats.live_bytes;
}

CUresult pool_free_bytes(const Pool *pool, uint64_t *free_bytes) {
    uint64_t total_bytes;
    return device_measure(pool->device, pool_is_in_host_memory(pool), free_bytes, &total_bytes);
}

ProviderUsage pool_usage(Pool *pool) {
    ProviderUsage usage = {0};
    DEVICE_CALL(pool->device, pool->provider.ops->measure(&pool->provider, &usage));
    return usage;
}

uint64_t pool_spare_of(Pool *pool, uint64_t free_bytes) {
    return min_u64(sub_sat(free_bytes, pool->headroom_bytes),
                   sub_sat(pool->max_reserved_bytes, pool_usage(pool).reserved));
}

CUresult pool_spare_bytes(Pool *pool, uint64_t *spare_bytes) {
    uint64_t free_bytes = pool_total_bytes(pool);
    CUresult result = pool_free_bytes(pool, &free_bytes);
    if (!pool_is_in_host_memory(pool))
        pool->device->free_bytes = free_bytes;
    *spare_bytes = pool_spare_of(pool, free_bytes);
    return result;
}

uint64_t pool_room(Pool *pool) {
    if (!pool->provider.ops->remaps && !pool->provider.ops->map)
        return 0;
    uint64_t now = os_now_ns();
    if (!pool->room || now - pool->room_measured_at > MEASURE_LASTS_NS) {
        uint64_t spare_bytes;
        pool->room_measured_at = now;
        pool_spare_bytes(pool, &spare_bytes);
        pool->room = max_u64(pool_usage(pool).reserved + spare_bytes, 1);
    }
    return pool->room;
}

CUresult pool_measure(Pool *pool, cupool_pool_stats *stats) {
    LOCK_CHECK(pool_check_structure(pool));
    WITH_LOCK (&registry_lock)
        pool_sum_arenas(pool, stats);
    ProviderUsage usage = {0};
    CUresult result = POOL_CALL(pool, pool->provider.ops->measure(&pool->provider, &usage));
    stats->queued_bytes += pool->queued_bytes;
    stats->sent_buffers = pool->hold_count;
    stats->retry_count = pool->retries;
    stats->spilled_bytes = pool->spilled_bytes;
    stats->spilled_blocks = pool->spilled_blocks;
    stats->spill_count = pool->spill_count;
    stats->reserved_bytes = usage.reserved;
    stats->peak_reserved_bytes = usage.peak;
    stats->flags = pool->paused ? CUPOOL_STATS_PAUSED : 0;
    stats->paused_bytes = stats->flags ? stats->live_bytes : 0;
    stats->backup_bytes = usage.backup;
    /* Others may allocate from a wrapped pool too. */
    uint64_t busy =
        max_u64(stats->live_bytes + stats->queued_bytes, pool->wrapped ? usage.used : 0);
    stats->idle_bytes = sub_sat(usage.reserved, busy);
    return pool->device->lost ? CUDA_SUCCESS : result;
}

CUresult pool_reset_peaks(Pool *pool) {
    CUresult result = POOL_CALL(pool, pool->provider.ops->reset_peak(&pool->provider));
    cupool_pool_stats now = {0};
    if (!result)
        WITH_LOCK (&registry_lock) {
            pool_sum_arenas(pool, &now);
            pool->peak_live_bytes = now.live_bytes;
        }
    return result;
}

void pools_trace_reserved(void) {
    for (Pool *pool = NULL; (pool = pool_next_owned(pool));) {
        ProviderUsage usage = {0};
        mutex_take(&tracer_mutex);
        if (!POOL_CALL(pool, pool->provider.ops->measure(&pool->provider, &usage)))
            tracer_reserved(pool, usage.reserved);
        os_mutex_drop(&tracer_mutex);
    }
}
