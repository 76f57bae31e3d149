#include "alloc/grow.h"

#include "alloc/lease.h"
#include "core/address_map.h"
#include "core/chunk.h"
#include "core/fence.h"
#include "core/pool.h"
#include "core/segment.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/reclaim.h"

/* ---- Asking the provider ---- */

static Provider *provider_of(const Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    return attempt->origin == ORIGIN_SPILLED ? &pool->spill : &pool->provider;
}

bool growth_ok(Call *call, const Attempt *attempt, CUresult result) {
    if (result == RESULT_PAUSED)
        return pool_fail_paused(call, attempt->arena->pool);
    return result != CUDA_ERROR_OUT_OF_MEMORY && driver_ok(call, result, "allocate");
}

CUresult growth_measure_lack(Attempt *attempt, uint64_t more_bytes, uint64_t *lack) {
    Pool *pool = attempt->arena->pool;
    uint64_t free_bytes = 0;
    CUresult result = pool_free_bytes(pool, &free_bytes);
    uint64_t past_room = sub_sat(more_bytes + min_u64(pool->headroom_bytes, INT64_MAX), free_bytes);
    uint64_t past_cap = sub_sat(pool_usage(pool).reserved + more_bytes, pool->max_reserved_bytes);
    *lack = max_u64(past_room, past_cap);
    if (*lack)
        attempt->oom_cause = past_cap               ? OOM_MAX_RESERVED
                             : pool->headroom_bytes ? OOM_HEADROOM
                                                    : OOM_MEMORY;
    return result ? result : *lack ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/* Frees memory that nothing has used. */
static void undo(const Attempt *attempt, uint64_t base, uint64_t bytes) {
    Stream *stream = attempt->arena->stream;
    CUstream on = attempt->on_side_stream ? stream->device->free_stream : stream->native;
    DEVICE_CALL(stream->device, provider_undo_alloc(provider_of(attempt), base, bytes, on));
    stream_note_free(stream);
}

static CUresult alloc_unchecked(const Attempt *attempt, uint64_t *bytes, uint64_t *base) {
    Provider *provider = provider_of(attempt);
    const Stream *stream = attempt->arena->stream;
    return DEVICE_CALL(
        stream->device,
        attempt->on_side_stream && provider->ops->stream_ordered
            ? provider_alloc_finished(provider, stream->device->free_stream, bytes, base)
            : provider->ops->alloc(provider, bytes, stream->native, base));
}

/* A provider may grow by more than it is asked for, so the bounds are checked both before and
 * after. */
static CUresult alloc_within_bounds(Call *call, Attempt *attempt, uint64_t *bytes, uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    ProviderUsage before = pool_usage(pool);
    uint64_t allowed = min_u64(before.reserved, pool->max_reserved_bytes);
    uint64_t more = sub_sat(*bytes, sub_sat(allowed, before.used));
    uint64_t lack;
    if (pool->provider.ops->remaps)
        more = round_up(more, DRIVER_POOL_STEP);
    CUresult result = more ? growth_measure_lack(attempt, more, &lack) : CUDA_SUCCESS;
    if (result || (result = alloc_unchecked(attempt, bytes, base)))
        return result;
    if (pool_usage(pool).reserved > allowed && (result = growth_measure_lack(attempt, 0, &lack))) {
        undo(attempt, *base, *bytes);
        reclaim(call, pool, false, allowed);
    }
    return result;
}

/* It may raise bytes. */
static bool alloc_memory(Call *call, Attempt *attempt, uint64_t *bytes, uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    bool is_bounded = pool_has_bounds(pool) && attempt->origin <= ORIGIN_DIRECT;
    attempt->oom_cause = OOM_MEMORY;
    CUresult result = is_bounded ? alloc_within_bounds(call, attempt, bytes, base)
                                 : alloc_unchecked(attempt, bytes, base);
    attempt->refused |= result == CUDA_ERROR_OUT_OF_MEMORY;
    return growth_ok(call, attempt, result);
}

/* ---- A single block ---- */

static Block *alloc_single_and_lock(Call *call, Attempt *attempt) {
    Arena *arena = attempt->arena;
    uint64_t base = 0;
    uint64_t bytes = attempt->bytes + attempt->alignment - HEAP_UNIT;
    /* The provider may cache the memory and later give it to a heap, which counts in whole units.
     */
    if (provider_of(attempt)->ops->dies_with_context)
        bytes = round_up(bytes, HEAP_UNIT);
    if (!alloc_memory(call, attempt, &bytes, &base))
        return NULL;
    lock_take(&arena->stream->lock);
    Segment *segment = segment_create(call, arena->stream, arena, attempt->origin, base, bytes);
    if (!segment) {
        lock_drop(&arena->stream->lock);
        undo(attempt, base, bytes);
        return NULL;
    }
    segment->capture_id = call->capture ? call->capture->id : 0;
    segment->single.offset = (uint32_t)((-base & (attempt->alignment - 1)) >> HEAP_UNIT_SHIFT);
    return &segment->single;
}

/* ---- A chunk ---- */

/* How many bytes of free chunks to give back before growing: of those for small blocks, and of
 * those for large ones. */
typedef struct Purge {
    uint64_t bytes[2];
} Purge;

static bool purge_takes(Purge *purge, const SegmentLayout *layout) {
    uint64_t *wanted = &purge->bytes[layout->size_class != HEAP_SMALL];
    bool takes = *wanted != 0;
    *wanted = sub_sat(*wanted, layout->bytes);
    return takes;
}

/* Frees the arena's own free chunks, and then the pool's, on the stream that is about to allocate,
 * so that the provider can reuse them at once. Every free chunk of the arena's in the request's
 * class goes, since none fitted. Returns whether any did. */
static bool purge_chunks(Call *call, const Attempt *attempt, Purge purge) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    bool in_order = pool->provider.ops->stream_ordered && !pool_is_unmarked(pool);
    List chunks = {0};
    lock_take(&arena->stream->lock);
    lock_take(&table_lock);
    HEAP_FOR_EACH_EMPTY (layout, &arena->heap) {
        Segment *segment = segment_of(layout);
        bool is_same_size =
            (layout->size_class == HEAP_SMALL) == (attempt->fit.size_class == HEAP_SMALL);
        if (attempt->on_side_stream || arena->graph_heap || !segment_is_chunk(segment) ||
            !(in_order || arena_has_finished(arena, layout->ends.after->epoch)) ||
            !(purge_takes(&purge, layout) || is_same_size))
            continue;
        arena_detach_chunk(segment);
        segment_unpublish(segment);
        list_append(&chunks, &segment->link);
    }
    LIST_FOR_EACH (Segment, segment, &pool->idle_chunks)
        if (purge_takes(&purge, &segment->layout))
            idle_retire(segment, UINT64_MAX, attempt->on_side_stream ? &call->retired : &chunks);
    lock_drop(&table_lock);
    lock_drop(&arena->stream->lock);
    bool any = chunks.first || call->retired.first;
    segments_free_named(call, &chunks);
    drain_retired(call);
    return any;
}

/* shares says that other streams can use the new chunk at once. If they cannot, the chunk is sized
 * by this arena's memory and not the pool's. */
static Supply supply_of(const Attempt *attempt, bool shares) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    Supply supply = {.room = pool->provider.ops->remaps ? pool_room(pool) : 0,
                     .grows_minimally = pool->provider.ops->grows_minimally,
                     .must_split = arena->graph_heap != NULL};
    uint64_t free_chunks[HEAP_CLASSES] = {0};
    lock_take(&arena->stream->lock);
    lock_take(&table_lock);
    HEAP_FOR_EACH_EMPTY (layout, &arena->heap)
        if (!arena->graph_heap && segment_is_chunk(segment_of(layout)))
            free_chunks[layout->size_class] += layout->bytes;
    uint64_t own_large = large_bytes(arena->heap.bytes) - large_bytes(free_chunks);
    LIST_FOR_EACH (Segment, segment, &pool->idle_chunks)
        free_chunks[segment->layout.size_class] += segment->layout.bytes;
    supply.small_bytes = pool->chunk_bytes[HEAP_SMALL];
    supply.split_bytes = pool->chunk_bytes[HEAP_LARGE] - free_chunks[HEAP_LARGE];
    supply.large_bytes =
        shares ? supply.split_bytes + pool->chunk_bytes[HEAP_WHOLE] - free_chunks[HEAP_WHOLE]
               : own_large;
    supply.hole_bytes = arena->heap.free_bytes + pool->idle_bytes - large_bytes(free_chunks) -
                        free_chunks[HEAP_SMALL];
    lock_drop(&table_lock);
    lock_drop(&arena->stream->lock);
    return supply;
}

/* Chunks for the other size of block go only when this size passes its own peak. Otherwise a job
 * that alternates small and large blocks remaps the same memory at each switch. */
static Purge purge_for(Pool *pool, ChunkPlan plan) {
    bool is_large = plan.size_class != HEAP_SMALL;
    Purge purge = {0};
    lock_take(&table_lock);
    uint64_t small = pool->chunk_bytes[HEAP_SMALL];
    uint64_t held = is_large ? pool_chunk_bytes(pool) - small : small;
    purge.bytes[is_large] = plan.bytes;
    purge.bytes[!is_large] = sub_sat(round_up(held + plan.bytes, DRIVER_POOL_STEP),
                                     round_up(pool->peak_bytes[is_large], DRIVER_POOL_STEP));
    lock_drop(&table_lock);
    return purge;
}

/* Whether a request is more than the pool could get, whatever it gave back first. */
static bool is_past_help(Pool *pool, uint64_t bytes) {
    uint64_t room = pool_room(pool);
    return room && pool_chunk_bytes(pool) + bytes > room && pool_live_bytes(pool) + bytes > room;
}

/* Frees up to so many bytes of the pool's idle memory. Returns whether there were any. */
static bool shed(Call *call, Pool *pool, uint64_t bytes) {
    WITH_LOCK (&table_lock)
        bytes = pool_retire_idle(pool, bytes, UINT32_MAX, &call->retired);
    drain_retired(call);
    return bytes != 0;
}

/* If the provider refuses the best size, this purges every free chunk and asks for the least. */
static bool alloc_chunk(Call *call, Attempt *attempt, Growth growth, ChunkPlan *plan,
                        uint64_t *base) {
    Pool *pool = attempt->arena->pool;
    const ProviderOps *ops = pool->provider.ops;
    bool is_hopeless = is_past_help(pool, growth.least.bytes);
    if (!attempt->refused && ops->remaps)
        attempt->reserved_before = pool_usage(pool).reserved;
    if (!is_hopeless && !ops->map)
        purge_chunks(call, attempt, purge_for(pool, growth.best));
    *plan = attempt->is_short && pool_has_bounds(pool) ? growth.least : growth.best;
    if (alloc_memory(call, attempt, &plan->bytes, base))
        return true;
    if (call->status)
        return false;
    bool has_freed =
        !is_hopeless && (ops->map ? shed(call, pool, growth.least.bytes)
                                  : purge_chunks(call, attempt, (Purge){{UINT64_MAX, UINT64_MAX}}));
    bool is_worth_it = has_freed || growth.least.bytes < plan->bytes;
    *plan = growth.least;
    return is_worth_it && alloc_memory(call, attempt, &plan->bytes, base);
}

bool growth_take_and_lock(Attempt *attempt, Segment *segment, bool is_finished, Block **block) {
    Arena *arena = attempt->arena;
    lock_take(&arena->stream->lock);
    bool is_prepared = heap_prepare(&arena->heap);
    lock_take(&table_lock);
    if (is_finished) {
        segment = segment_put(segment, PLACE_IDLE);
        is_prepared = is_prepared && lease(arena, segment, attempt->fit);
    } else if (is_prepared) {
        arena_adopt(arena, segment, arena->stream->device->epoch);
        ebb_after_taking(arena);
    }
    lock_drop(&table_lock);
    *block = is_prepared ? heap_alloc(&arena->heap, attempt->bytes, attempt->alignment) : NULL;
    if (!*block)
        lock_drop(&arena->stream->lock);
    return is_prepared;
}

static Block *add_chunk_and_lock(Call *call, Attempt *attempt) {
    Arena *arena = attempt->arena;
    Stream *stream = arena->stream;
    Pool *pool = arena->pool;
    /* A chunk that comes in a stream's order is of use to others only once the stream has passed
     * it, which is at once if the stream is idle. */
    bool in_order =
        pool->provider.ops->stream_ordered && !arena->host_visible && !attempt->on_side_stream;
    bool shares = !in_order || (pool->arena_count > !arena->graph_heap && !stream_query(stream));
    Growth growth = growth_plan(attempt->fit, supply_of(attempt, shares));
    ChunkPlan plan;
    uint64_t base = 0;
    if (!alloc_chunk(call, attempt, growth, &plan, &base))
        return NULL;
    uint64_t reserved = pool_usage(pool).reserved;
    if (reserved != attempt->reserved_before)
        pool->device->measured_at = 0;
    bool is_finished = !in_order || (shares && !stream_poll_briefly(stream));
    if (pool->provider.ops->remaps)
        WITH_LOCK (&stream->lock)
            ebb_judge(arena, reserved);
    Block *block = NULL;
    Segment *segment = chunk_create(call, pool, base, plan, false);
    if (segment && growth_take_and_lock(attempt, segment, is_finished, &block))
        return block;
    if (!segment || !is_finished)
        undo(attempt, base, plan.bytes);
    if (segment && !is_finished) {
        WITH_LOCK (&table_lock)
            chunk_count_out(segment);
        chunk_vacate(segment);
    }
    (void)FAIL_NO_RECORD(call);
    return NULL;
}

Block *grow_and_lock(Call *call, Attempt *attempt) {
    if (attempt->origin != ORIGIN_HEAP)
        return alloc_single_and_lock(call, attempt);
    Pool *pool = attempt->arena->pool;
    pool->growing_threads++;
    Block *block = pool->provider.ops->map && attempt->fit.size_class == HEAP_LARGE
                       ? add_pages_and_lock(call, attempt)
                       : add_chunk_and_lock(call, attempt);
    pool->growths++;
    pool->growing_threads--;
    return block;
}

bool growth_await_others(const Attempt *attempt, uint32_t growths) {
    const Pool *pool = attempt->arena->pool;
    /* Another thread's chunk would have no room left for a larger block. */
    if (attempt->origin != ORIGIN_HEAP || attempt->bytes >= USUAL_CHUNK)
        return false;
    uint64_t deadline = os_now_ns() + GROWTH_PATIENCE_NS;
    for (unsigned tries = 0;
         pool->growing_threads && pool->growths == growths && os_now_ns() < deadline;)
        os_back_off(tries++);
    return pool->growths != growths;
}
