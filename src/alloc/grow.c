#include "alloc/grow.h"

#include "alloc/handover.h"
#include "alloc/host_blocks.h"
#include "core/device.h"
#include "core/giving.h"
#include "core/segment.h"
#include "free/drain.h"
#include "free/reclaim.h"

/* ---- Taking memory from a provider ---- */

static Provider *provider_for(const AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    return attempt->origin == ORIGIN_SPILLED ? &pool->spill : &pool->provider;
}

/* Allocates memory that any stream may use at once, by waiting for it. The driver may make the
 * allocating stream wait for other streams' frees. That must never hold up the device's free
 * stream, so this makes a stream for the purpose. */
static CUresult alloc_on_side_stream(Provider *provider, uint64_t *bytes, uint64_t *base) {
    CUstream stream;
    CUresult result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    result = provider->ops->alloc(provider, bytes, stream, base);
    if (!result) {
        result = driver.cuStreamSynchronize(stream);
        if (result)
            provider->ops->free(provider, *base, *bytes, stream);
    }
    driver.cuStreamDestroy(stream);
    return result;
}

static CUresult alloc_unchecked(const AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Provider *provider = provider_for(attempt);
    return attempt->on_side_stream
               ? alloc_on_side_stream(provider, bytes, base)
               : provider->ops->alloc(provider, bytes, attempt->arena->stream->native, base);
}

static void free_range(const AllocAttempt *attempt, uint64_t base, uint64_t bytes) {
    Stream *stream = attempt->arena->stream;
    Provider *provider = provider_for(attempt);
    CUstream on = attempt->on_side_stream ? stream->device->free_stream : stream->native;
    DEVICE_CALL(stream->device, provider->ops->free(provider, base, bytes, on));
    WITH_LOCK (&stream->lock)
        stream->last_free_epoch = stream->timeline.epoch;
}

static CUresult check_headroom(AllocAttempt *attempt, uint64_t more_bytes) {
    Pool *pool = attempt->arena->pool;
    uint64_t free_bytes = 0;
    CUresult result = pool_free_bytes(pool, &free_bytes);
    if (result || (free_bytes >= more_bytes && free_bytes - more_bytes >= pool->headroom_bytes))
        return result;
    attempt->oom_cause = OOM_HEADROOM;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* A provider may grow by more than it is asked for, so the headroom is checked both before and
 * after. */
static CUresult alloc_leaving_headroom(AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Provider *provider = provider_for(attempt);
    ProviderUsage before = {0};
    ProviderUsage after = {0};
    CUresult result = provider->ops->measure(provider, &before);
    uint64_t lack = sub_sat(*bytes, sub_sat(before.reserved, before.used));
    if (!result && lack)
        result = check_headroom(attempt, lack);
    if (!result)
        result = alloc_unchecked(attempt, bytes, base);
    if (result)
        return result;
    result = provider->ops->measure(provider, &after);
    if (!result && after.reserved > before.reserved)
        result = check_headroom(attempt, 0);
    if (result) {
        free_range(attempt, *base, *bytes);
        attempt->overshot = attempt->sparing = true;
    }
    return result;
}

static bool alloc_range(AllocAttempt *attempt, uint64_t *bytes, uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    bool wary = pool->headroom_bytes &&
                (attempt->origin == ORIGIN_HEAP || attempt->origin == ORIGIN_DIRECT);

    attempt->oom_cause = OOM_MEMORY;
    attempt->result = DEVICE_CALL(pool->device, wary ? alloc_leaving_headroom(attempt, bytes, base)
                                                     : alloc_unchecked(attempt, bytes, base));
    attempt->refused |= attempt->result == CUDA_ERROR_OUT_OF_MEMORY;
    return !attempt->result;
}

/* ---- Making a block ---- */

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
    free_range(attempt, base, bytes);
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
    if (!attempt->on_side_stream)
        handover_idle_segments(call, attempt->arena, growth, usage);
    *span = attempt->sparing ? growth.least : growth.best;
    if (alloc_range(attempt, &span->bytes, base))
        return true;
    if (attempt->result != CUDA_ERROR_OUT_OF_MEMORY || attempt->overshot)
        return false;
    uint64_t retired = 0;
    if (!attempt->on_side_stream && remaps) {
        WITH_LOCK (&call->stream->lock)
            retired = arena_retire(attempt->arena, RETIRE_ALL, UINT64_MAX);
        drain_named(call, RETIRE_NONE);
    }
    bool worth_it = retired || growth.least.bytes < span->bytes;
    *span = growth.least;
    return worth_it && alloc_range(attempt, &span->bytes, base);
}

static Block *grow_heap_and_lock(Call *call, AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    Supply supply = {pool_room(pool), pool->split_bytes, pool->provider.ops->grows_minimally};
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
    if (provider_for(attempt)->ops->dies_with_context)
        bytes = round_up(bytes, HEAP_UNIT);
    Segment *segment = alloc_range(attempt, &bytes, &base)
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
    Pool *pool = attempt->arena->pool;
    bool cached = attempt->origin == ORIGIN_HEAP;
    Block *block = carve_and_lock(attempt);
    if (!block && cached && attempt->arena->host_visible && !attempt->on_side_stream &&
        host_blocks_poll(call, attempt->arena, attempt->bytes))
        block = carve_and_lock(attempt);
    if (!block && cached) {
        drain_schedule_orphans(call, VISITS_PER_GROWTH);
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
