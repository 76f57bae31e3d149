#include "free/retire.h"

#include "base/process.h"
#include "core/arena.h"
#include "core/chunk.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/recycle.h"

/* ---- Yielding ---- */

Yield arena_yield(Call *call, Arena *arena, uint32_t most) {
    Heap *heap = &arena->heap;
    Yield yield = {0};
    heap_flush(heap);
    for (int size_class = 0; size_class < HEAP_CLASSES && heap->free_bytes; size_class++) {
        uint32_t moves = most;
        uint32_t looks = (uint32_t)max_u64(most, MAX_LOOKED);
        BINS_FOR_EACH(hole, &heap->bins[size_class]) {
            if (!moves || !looks--)
                break;
            if (!arena_has_finished(arena, hole->epoch)) {
                yield.newest_epoch = max_u64(yield.newest_epoch, hole->epoch);
                continue;
            }
            moves--;
            uint64_t bytes = block_extent(hole);
            lock_take(&table_lock);
            Segment *segment = arena_cut(
                call, heap_take(heap, hole, block_address(hole), block_end_address(hole)));
            if (segment)
                segment_put(segment, PLACE_IDLE);
            lock_drop(&table_lock);
            if (!segment)
                return yield;
            yield.bytes += bytes;
        }
    }
    return yield;
}

/* ---- Giving back ---- */

static void queue_chunk(Segment *segment) {
    WITH_LOCK (&table_lock)
        arena_detach_chunk(segment);
    stream_queue_free(segment);
}

/* Chooses the part of a hole to retire, and returns false if there is none. An ordinary chunk's
 * hole goes only if it is a whole segment. From an expandable chunk only whole pages can be freed,
 * so normally those go. But a hole at a segment's edge may share a page with free memory in the
 * next segment, so it may go whole, to be joined with that. */
static bool choose_part(const Block *hole, Retire retire, uint64_t wanted_bytes, uint64_t *start,
                        uint64_t *end) {
    const Segment *segment = block_segment(hole);
    Provider *provider = &segment->pool->provider;
    *start = block_address(hole);
    *end = block_end_address(hole);
    if (!segment->chunk->is_expandable)
        return !segment->layout.used;
    lock_take(&table_lock);
    bool adjoins =
        (!hole->before->segment && segment->lower && segment->lower->place != PLACE_GAP) ||
        (!hole->after->segment && segment->higher && segment->higher->place != PLACE_GAP);
    bool any = (adjoins && (retire == RETIRE_ALL || !segment->layout.used) &&
                wanted_bytes >= block_extent(hole)) ||
               provider->ops->narrow(provider, start, end, wanted_bytes);
    lock_drop(&table_lock);
    return any;
}

static uint64_t retire_hole(Call *call, Block *hole, Retire retire, uint64_t wanted_bytes) {
    Segment *segment = block_segment(hole);
    Arena *arena = segment->arena;
    Pool *pool = arena->pool;
    uint64_t start;
    uint64_t end;
    if ((retire == RETIRE_FINISHED && !arena_has_finished(arena, hole->epoch)) ||
        !choose_part(hole, retire, wanted_bytes, &start, &end) || !heap_prepare(&arena->heap))
        return 0;
    /* A framework reads a graph's freed blocks for as long as the graph lives, so in an unmarked
     * pool the hole counts as freed only now. */
    if (arena->graph_heap && pool_is_unmarked(pool))
        hole->epoch = pool->device->epoch;
    pool->dead_graph_bytes += arena->graph_heap ? end - start : 0;
    if (segment_is_chunk(segment) && pool->provider.ops->stream_ordered) {
        queue_chunk(segment);
        return end - start;
    }
    Block *block = heap_take(&arena->heap, hole, start, end);
    block->bytes = end - start;
    block->state = BLOCK_FREED;
    block->extras = BLOCK_RETIRED | (pool_is_unmarked(pool) ? BLOCK_EXPORTED : 0);
    pool->queued_bytes += block->bytes;
    arena_count_holes(arena);
    block_end_wait(call, block);
    return end - start;
}

void retired_hole_leave(Call *call, Block *block) {
    Arena *arena = block_segment(block)->arena;
    Pool *pool = arena->pool;
    uint64_t bytes = block->bytes;
    pool->dead_graph_bytes -= arena->graph_heap ? bytes : 0;
    lock_take(&table_lock);
    Segment *segment = arena_cut(call, block);
    if (segment)
        segment = segment_put(segment, PLACE_IDLE);
    if (segment && (!device_is_gpu(pool->device) || process_is_running()))
        idle_retire(segment, max_u64(bytes, pool_excess_bytes(pool)), &call->retired);
    lock_drop(&table_lock);
}

static uint64_t excess_of(const Arena *arena, Retire retire) {
    const Pool *pool = arena->pool;
    if (arena->graph_heap)
        return arena_is_held(arena) ? 0 : UINT64_MAX;
    if (retire >= RETIRE_FINISHED)
        return UINT64_MAX;
    uint64_t at_sync = sub_sat(pool_bytes_past_threshold(pool), pool->queued_bytes);
    return max_u64(pool_excess_bytes(pool), retire == RETIRE_AT_SYNC ? at_sync : 0);
}

/* Nobody allocates on a stream that has no handle, so its holes should go as soon as they can. */
static void yield_if_closed(Call *call, Arena *arena) {
    Stream *stream = arena->stream;
    if (stream->users || arena->graph_heap)
        return;
    Yield yield = arena_yield(call, arena, MAX_LOOKED);
    if (yield.newest_epoch && !pool_is_unmarked(arena->pool) &&
        stream_standing(stream, false) == STREAM_PRIVATE)
        stream_want(stream, yield.newest_epoch);
    if (yield.bytes && arena->heap.free_bytes)
        stream_schedule(call, stream);
}

uint64_t arena_retire(Call *call, Arena *arena, Retire retire, uint64_t budget) {
    Heap *heap = &arena->heap;
    yield_if_closed(call, arena);
    pool_shed(call, arena->pool, retire >= RETIRE_FINISHED && budget == UINT64_MAX ? budget : 0);
    uint64_t wanted = min_u64(excess_of(arena, retire), budget);
    uint64_t retired = 0;
    if (!wanted || !heap->free_bytes)
        return 0;
    HEAP_FOR_EACH_EMPTY (layout, heap)
        if (retired < wanted && !segment_of(layout)->chunk->is_expandable)
            retired += retire_hole(call, layout->ends.after, retire, wanted - retired);
    if (!arena->pool->provider.ops->narrow)
        return retired;
    uint32_t looks = retire == RETIRE_ALL || wanted == UINT64_MAX ? UINT32_MAX : MAX_LOOKED;
    BINS_FOR_EACH(hole, &heap->bins[HEAP_LARGE]) {
        if (retired >= wanted || !looks)
            break;
        uint64_t more = retire_hole(call, hole, retire, wanted - retired);
        looks -= !more;
        retired += more;
    }
    return retired;
}

void arena_retire_hole(Call *call, Arena *arena, Block *hole) {
    SegmentLayout *layout = hole->segment;
    if (!excess_of(arena, RETIRE_UNWANTED) ||
        (layout->used && !segment_of(layout)->chunk->is_expandable))
        return;
    if (!layout->used) {
        heap_flush(&arena->heap);
        hole = layout->ends.after;
    }
    pool_shed(call, arena->pool, 0);
    uint64_t wanted = excess_of(arena, RETIRE_UNWANTED);
    if (wanted)
        retire_hole(call, hole, RETIRE_UNWANTED, wanted);
}

/* ---- The ebb ---- */

/* Whether the stream is borrowed with no promise, so that its owner may destroy it without
 * notice. */
static bool may_vanish(const Stream *stream) {
    return stream_standing(stream, true) < STREAM_EXISTS;
}

/* Whether the ebb should give this arena's free chunks to the driver. That helps only if another
 * stream could use them. It does not in a program that has one lasting stream, beside a default
 * stream that it does not use. */
static bool frees_chunks(const Arena *arena) {
    const Stream *stream = arena->stream;
    return arena->pool->provider.ops->remaps &&
           (arena->pool->arena_count > 1 || may_vanish(stream) ||
            stream->device->stream_count > (stream->is_default ? 1U : 2U));
}

static uint64_t bytes_if_idle(const Segment *segment) {
    return segment && segment->place == PLACE_IDLE ? segment->layout.bytes : 0;
}

/* A stream leases only what it needs of an idle chunk, but only a whole chunk can go to the driver.
 * So if the rest of an empty segment's chunk is idle, the arena takes that too. It does not if the
 * pool has enough idle memory for another stream like this one, which then needs no driver call.
 * Returns the whole chunk, or null. */
static Segment *complete_chunk(Arena *arena, Segment *segment) {
    if (segment_is_chunk(segment))
        return segment;
    if (arena->pool->idle_bytes >= arena->peak_bytes)
        return NULL;
    lock_take(&table_lock);
    uint64_t rest = segment->chunk->bytes - segment->layout.bytes;
    bool is_idle = bytes_if_idle(segment->lower) + bytes_if_idle(segment->higher) == rest;
    while (is_idle && segment && !segment_is_chunk(segment))
        segment = arena_adopt_idle(arena, segment->lower ? segment->lower : segment->higher);
    lock_drop(&table_lock);
    return is_idle ? segment : NULL;
}

void ebb_after_free(Arena *arena) {
    if (!ebb_is_due(arena, 0))
        return;
    arena->ebb_bytes = arena->live_bytes / 2;
    if (frees_chunks(arena) && arena->live_bytes < arena->wasted_above_bytes) {
        HEAP_FOR_EACH_EMPTY (layout, &arena->heap) {
            Segment *chunk = complete_chunk(arena, segment_of(layout));
            if (!chunk)
                continue;
            queue_chunk(chunk);
            arena->freed_at_bytes = arena->live_bytes + 1;
        }
    }
    if (may_vanish(arena->stream) && arena->heap.free_bytes)
        stream_want(arena->stream, arena->stream->device->epoch);
}

void ebb_after_taking(Arena *arena) {
    uint64_t most = may_vanish(arena->stream) ? UINT64_MAX
                    : frees_chunks(arena)     ? arena->wasted_above_bytes
                                              : 0;
    bool can_pass_on = !arena->graph_heap && !arena->host_visible && !pool_is_unmarked(arena->pool);
    arena->ebb_bytes = can_pass_on ? min_u64(heap_bytes(&arena->heap) / 2, most) : 0;
}

void ebb_judge(Arena *arena, uint64_t reserved_bytes) {
    if (arena->freed_at_bytes && arena->pool->demand_bytes < reserved_bytes + reserved_bytes / 2) {
        arena->wasted_above_bytes = arena->freed_at_bytes / 2;
        arena->wasted_for_bytes = reserved_bytes;
    } else if (reserved_bytes > arena->wasted_for_bytes + arena->wasted_for_bytes / 4) {
        arena->wasted_above_bytes = UINT64_MAX;
    }
    arena->freed_at_bytes = 0;
}
