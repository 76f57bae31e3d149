#include "core/arena.h"

#include "core/address_map.h"
#include "core/chunk.h"
#include "core/graph_heap.h"
#include "core/pool.h"
#include "core/stream.h"

/* ---- Opening ---- */

Arena *arena_join(Stream *stream, const Pool *pool) {
    lock_take(&stream->lock);
    Arena *arena = arena_find(stream, pool);
    if (arena)
        arena->refs++;
    lock_drop(&stream->lock);
    return arena;
}

static Arena *find(Stream *stream, const Pool *pool, const GraphHeap *graph_heap) {
    if (!graph_heap)
        return arena_find(stream, pool);
    for (Link *link = graph_heap->arenas.first; link; link = link->next) {
        Arena *arena = CONTAINER_OF(Arena, graph_link, link);
        if (arena->stream == stream && arena->pool == pool)
            return arena;
    }
    return NULL;
}

static void join_stream(Arena *arena) {
    arena->on_stream = true;
    arena->next = arena->stream->arenas;
    arena->stream->arenas = arena;
}

static void enrol(Arena *arena, Stream *stream, Pool *pool, GraphHeap *graph_heap) {
    arena->key = graph_heap ? (void *)graph_heap : pool;
    arena->pool = pool;
    arena->graph_heap = graph_heap;
    arena->stream = stream;
    arena->host_visible = pool->provider.host_visible;
    arena->counted = pool_counts_bytes(pool);
    arena->wasted_above_bytes = UINT64_MAX;
    if (graph_heap) {
        graph_heap->refs++;
        list_append(&graph_heap->arenas, &arena->graph_link);
    } else {
        join_stream(arena);
        pool->arena_count++;
    }
    stream->refs++;
    list_append(&pool->arenas, &arena->link);
    pool->refs++;
}

/* Returns the existing arena with a ref added. If there is none, it enrols fresh, which may be
 * null. */
static Arena *join_or_enrol(Stream *stream, Pool *pool, GraphHeap *graph_heap, Arena *fresh) {
    lock_take(&registry_lock);
    lock_take(&stream->lock);
    Arena *arena = find(stream, pool, graph_heap);
    if (!arena && fresh)
        enrol(arena = fresh, stream, pool, graph_heap);
    if (arena)
        arena->refs++;
    lock_drop(&stream->lock);
    lock_drop(&registry_lock);
    return arena;
}

Arena *arena_open(Call *call, Pool *pool, GraphHeap *graph_heap) {
    Stream *stream = call->stream;
    Arena *arena =
        graph_heap ? join_or_enrol(stream, pool, graph_heap, NULL) : arena_join(stream, pool);
    Arena *fresh = arena ? NULL : call_alloc(call, sizeof *fresh);
    if (!fresh)
        return arena;
    heap_init(&fresh->heap);
    arena = join_or_enrol(stream, pool, graph_heap, fresh);
    if (arena != fresh)
        os_record_free(fresh);
    return arena;
}

void arena_set_counted(Arena *arena, bool counted) {
    Pool *pool = arena->pool;
    uint64_t bytes = arena->live_bytes + arena->admitted_bytes;
    if (counted != arena->counted)
        pool->counted_bytes += counted ? bytes : -bytes;
    arena->counted = counted;
    arena_note_holes(arena);
}

/* ---- Closing ---- */

/* Whether an arena is empty, and no call is likely to allocate from it again. */
static bool is_unneeded(const Arena *arena) {
    const Pool *pool = arena->pool;
    const Stream *stream = arena->stream;
    if (arena->refs || !arena->on_stream || (stream->users && !pool->closed && !arena->graph_heap))
        return false;
    /* The driver trims freed memory only after a sync has seen the free. An owned stream gets that
     * sync before it is destroyed. For any other stream that is sure to exist, keep the arena, so
     * that the next trim syncs that stream and need not wait for the whole context. */
    return pool->closed || stream->owned ||
           !(arena_has_unsynced_frees(arena) && stream_standing(stream, true) >= STREAM_EXISTS);
}

void arena_drop_ref(Call *call, Arena *arena) {
    ASSERT_LOCKED(&arena->stream->lock);
    arena->refs--;
    if (UNLIKELY(is_unneeded(arena)))
        stream_schedule(call, arena->stream);
}

void arena_schedule(Call *call, Arena *arena) {
    if (!arena->on_stream && !arena_is_held(arena))
        join_stream(arena);
    stream_schedule(call, arena->stream);
}

/* The link that points to the stream's first unneeded arena, or else to the end of its list. */
static Arena **first_unneeded(Stream *stream) {
    Arena **link = &stream->arenas;
    while (*link && !is_unneeded(*link))
        link = &(*link)->next;
    return link;
}

/* Under registry_lock and the stream's lock. */
static void unenrol(Arena *arena) {
    Pool *pool = arena->pool;
    Stream *stream = arena->stream;
    stream->refs--; /* never the last, since the caller holds one */
    list_remove(&pool->arenas, &arena->link);
    if (arena->graph_heap)
        list_remove(&arena->graph_heap->arenas, &arena->graph_link);
    else
        pool->arena_count--;
    WITH_LOCK (&table_lock)
        arena_set_donor(arena, false);
    if (!stream->owned && arena_has_unsynced_frees(arena))
        pool->has_unsynced_frees = true;
    /* The pool is about to become a zombie, which empties only after a sync has seen its frees. The
     * program may never sync this stream, so ask a later drain to. */
    if (stream->users && pool->closed && arena_has_unsynced_frees(arena)) {
        stream->sync_wanted_epoch = stream->device->epoch + 1;
        stream_update_drain_state(stream);
    }
    arena_note_holes(arena);
    pool->demand_bytes -= arena->peak_bytes;
    pool->past_count += arena->alloc_count;
    pool->past_peak += arena->peak_live_bytes;
}

void arenas_prune(Stream *stream) {
    for (;;) {
        lock_take(&stream->lock);
        bool any = *first_unneeded(stream) != NULL;
        lock_drop(&stream->lock);
        if (!any)
            return;

        lock_take(&registry_lock);
        lock_take(&stream->lock);
        Arena **link = first_unneeded(stream);
        Arena *arena = *link;
        if (arena) {
            *link = arena->next;
            unenrol(arena);
        }
        lock_drop(&stream->lock);
        lock_drop(&registry_lock);
        if (arena) {
            pool_drop_ref(arena->pool);
            if (arena->graph_heap)
                graph_heap_drop_ref(arena->graph_heap);
            heap_destroy(&arena->heap);
            os_record_free(arena);
        }
    }
}

/* ---- Moving memory in and out ---- */

void arena_set_donor(Arena *arena, bool is_donor) {
    ASSERT_LOCKED(&table_lock);
    Pool *pool = arena->pool;
    if (is_donor == arena->is_donor || arena->graph_heap)
        return;
    arena->is_donor = is_donor;
    if (is_donor) {
        list_append(&pool->donors, &arena->donor_link);
        pool->donor_count++;
    } else {
        list_remove(&pool->donors, &arena->donor_link);
        pool->donor_count--;
    }
}

static Segment *join(Arena *arena, Segment *lower, Segment *higher) {
    Segment *kept = segment_of(heap_join(&arena->heap, &lower->layout, &higher->layout));
    segment_absorb(kept, kept == lower ? higher : lower);
    arena->refs--;
    return kept;
}

Segment *arena_adopt(Arena *arena, Segment *segment, uint64_t epoch) {
    ASSERT_LOCKED(&arena->stream->lock);
    segment->arena = arena;
    segment->stream = arena->stream;
    arena->refs++;
    heap_attach(&arena->heap, &segment->layout, epoch);
    if (segment->lower && segment->lower->arena == arena)
        segment = join(arena, segment->lower, segment);
    if (segment->higher && segment->higher->arena == arena)
        segment = join(arena, segment, segment->higher);
    address_map_update(segment);
    /* This makes it the last of the donors. */
    arena_set_donor(arena, false);
    arena_set_donor(arena, true);
    arena_note_holes(arena);
    uint64_t more = arena->graph_heap ? 0 : sub_sat(heap_bytes(&arena->heap), arena->peak_bytes);
    arena->peak_bytes += more;
    arena->pool->demand_bytes += more;
    return segment;
}

Segment *arena_adopt_idle(Arena *arena, Segment *idle) {
    if (!heap_prepare(&arena->heap))
        return NULL;
    return arena_adopt(arena, segment_take(idle, idle->layout.base, layout_end(&idle->layout)), 0);
}

/* Divides the segment just before a block, unless that is its edge already. */
static bool divide_before(Arena *arena, Block *block) {
    if (!block->segment || !block->before->segment)
        return true;
    Segment *segment = block_segment(block);
    Segment *clone = segment_clone(segment);
    if (!clone)
        return false;
    heap_divide(&arena->heap, block, &clone->layout);
    segment_insert(segment, clone);
    arena->refs++;
    return true;
}

Segment *arena_cut(Call *call, Block *block) {
    Arena *arena = block_segment(block)->arena;
    ASSERT_LOCKED(&arena->stream->lock);
    bool is_alone = divide_before(arena, block) && divide_before(arena, block->after);
    Segment *segment = block_segment(block);
    if (is_alone) {
        heap_detach(&arena->heap, &segment->layout);
        segment_unpublish(segment);
        segment->arena = NULL;
        segment->stream = NULL;
        arena_drop_ref(call, arena);
    } else {
        heap_put_back(&arena->heap, block);
        arena_set_donor(arena, true);
        if (segment->lower && segment->lower->arena == arena)
            join(arena, segment->lower, segment);
    }
    arena_note_holes(arena);
    return is_alone ? segment : NULL;
}

void arena_detach_chunk(Segment *segment) {
    Heap *heap = &segment->arena->heap;
    SegmentLayout *layout = &segment->layout;
    segment->epoch = heap_take(heap, layout->ends.after, layout->base, layout_end(layout))->epoch;
    segment->single.bytes = layout->bytes;
    heap_detach(heap, layout);
    chunk_count_out(segment);
    arena_note_holes(segment->arena);
}
