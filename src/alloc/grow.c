#include "alloc/grow.h"

#include "alloc/grow_range.h"
#include "alloc/handover.h"
#include "alloc/host_blocks.h"
#include "core/capture.h"
#include "core/device.h"
#include "core/giving.h"
#include "core/segment.h"
#include "free/drain.h"
#include "free/reclaim.h"
#include "free/settle.h"
#include "free/stream_use.h"

static Block *carve_and_lock(AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    if (attempt->origin != ORIGIN_HEAP)
        return NULL;
    lock_take(&arena->stream->lock);
    Block *block = heap_alloc(&arena->heap, attempt->bytes, attempt->alignment);
    if (!block)
        lock_drop(&arena->stream->lock);
    return block;
}

/* Makes the segment for a new range. If that fails the call, it frees the range. */
static Segment *add_segment_and_lock(Call *call, AllocAttempt *attempt, uint64_t base,
                                     uint64_t bytes, HeapClass size_class) {
    Arena *arena = attempt->arena;
    lock_take(&arena->stream->lock);
    Segment *segment = segment_create(call, arena->stream, arena, attempt->origin, base, bytes);
    if (segment && (attempt->origin != ORIGIN_HEAP ||
                    arena_add_segment(arena, segment, size_class) || FAIL_NO_RECORD(call)))
        return segment;
    if (segment)
        segment_destroy(call, segment);
    lock_drop(&arena->stream->lock);
    attempt_free_range(attempt, base, bytes);
    return NULL;
}

/* Gets a span's range from the provider. If the best span is refused, the arena gives up all of its
 * idle segments and asks for the least. */
static bool alloc_span(Call *call, AllocAttempt *attempt, Growth growth, SpanPlan *span,
                       uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    bool remaps = pool->provider.ops->remaps;
    ProviderUsage usage = remaps ? pool_usage(pool) : (ProviderUsage){0};
    if (!attempt->refused)
        attempt->reserved_before = usage.reserved;
    if (!attempt->on_side_stream && !pool_is_paged(pool))
        handover_idle_segments(call, attempt->arena, growth, usage);
    *span = attempt->sparing ? growth.least : growth.best;
    if (attempt_alloc_range(attempt, &span->bytes, base))
        return true;
    if (attempt->result != CUDA_ERROR_OUT_OF_MEMORY || attempt->overshot)
        return false;
    uint64_t retired = 0;
    if (!attempt->on_side_stream && remaps) {
        WITH_LOCK (&call->stream->lock)
            retired = arena_retire(attempt->arena, RETIRE_SPARE, UINT64_MAX);
        drain_named(call, RETIRE_NONE);
    }
    bool worth_it = retired || growth.least.bytes < span->bytes;
    *span = growth.least;
    return worth_it && attempt_alloc_range(attempt, &span->bytes, base);
}

static Block *grow_heap_and_lock(Call *call, AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    if (pool_is_paged(pool) && !attempt->on_side_stream)
        handover_pages(call, arena, attempt->bytes);
    if (pool_is_paged(pool) &&
        heap_fit(attempt->bytes, attempt->alignment).size_class == HEAP_LARGE)
        return grow_range_and_lock(call, attempt);
    Supply supply = {pool_room(pool), pool->split_bytes, pool->provider.ops->grows_minimally,
                     arena->graph_heap != NULL};
    lock_take(&arena->stream->lock);
    Growth growth = growth_plan(&arena->heap, attempt->bytes, attempt->alignment, supply);
    lock_drop(&arena->stream->lock);

    SpanPlan span;
    uint64_t base = 0;
    if (!alloc_span(call, attempt, growth, &span, &base))
        return NULL;
    pool->device->measured_at = 0;
    if (!add_segment_and_lock(call, attempt, base, span.bytes, span.size_class))
        return NULL;
    giving_after_growth(arena);
    return heap_alloc(&arena->heap, attempt->bytes, attempt->alignment);
}

static Block *alloc_single_and_lock(Call *call, AllocAttempt *attempt) {
    uint64_t base = 0;
    uint64_t bytes = attempt->bytes + attempt->alignment - HEAP_UNIT;
    /* The provider may cache the range and later give it to a heap, which counts in whole units. */
    if (attempt_provider(attempt)->ops->dies_with_context)
        bytes = round_up(bytes, HEAP_UNIT);
    Segment *segment = attempt_alloc_range(attempt, &bytes, &base)
                           ? add_segment_and_lock(call, attempt, base, bytes, 0)
                           : NULL;
    if (!segment)
        return NULL;
    segment->capture_id = call->capture ? call->capture->id : 0;
    segment->single.offset = (uint32_t)((-base & (attempt->alignment - 1)) >> HEAP_UNIT_SHIFT);
    return &segment->single;
}

/* Looks for a block in memory that the pool already has, trying the cheapest ways first. */
static Block *reuse_and_lock(Call *call, AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    bool cached = attempt->origin == ORIGIN_HEAP;
    Block *block = cached && arena->host_visible && !attempt->on_side_stream
                       ? host_blocks_carve_and_lock(call, arena, attempt->bytes, attempt->alignment)
                       : carve_and_lock(attempt);
    if (block || attempt->origin == ORIGIN_GRAPH)
        return block;
    if (arena->graph_heap && arena->graph_heap->shared)
        graph_uses_end_in_heap(call, arena);
    if (call->capture)
        captures_await_deaths(call, pool->device);
    settle_poll(call, pool->device);
    /* A direct pool comes here often, so it looks at other streams only when it must. */
    if (cached || call->capture || pool->queued_bytes || pool->device->gpu.waiting_bytes) {
        drain_schedule_orphans(call, VISITS_PER_GROWTH);
        drain_scheduled(call);
        block = carve_and_lock(attempt);
        if (block)
            return block;
        settle_before_growth(call, arena, attempt->bytes, attempt->has_run_out);
        drain_scheduled(call);
        block = carve_and_lock(attempt);
    }
    while (!block && (cached || attempt->origin == ORIGIN_DIRECT) &&
           pool->queued_bytes > pool->max_queued_bytes) {
        bool waited = reclaim_oldest(call, pool);
        block = carve_and_lock(attempt);
        if (!waited)
            break;
    }
    return block;
}

Block *grow_and_lock(Call *call, AllocAttempt *attempt) {
    Block *block = reuse_and_lock(call, attempt);
    if (block)
        return block;
    return attempt->origin == ORIGIN_HEAP ? grow_heap_and_lock(call, attempt)
                                          : alloc_single_and_lock(call, attempt);
}
