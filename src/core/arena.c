#include "core/arena.h"

#include "core/graph_heap.h"
#include "core/pool.h"
#include "core/stream.h"

static Arena *find(Stream *stream, const Pool *pool, const GraphHeap *graph_heap) {
    if (!graph_heap)
        return arena_find(stream, pool);
    Arena *arena = stream->arenas;
    while (arena && (arena->graph_heap != graph_heap || arena->pool != pool))
        arena = arena->next;
    return arena;
}

static Arena *join(Stream *stream, const Pool *pool, const GraphHeap *graph_heap) {
    lock_take(&stream->lock);
    Arena *arena = find(stream, pool, graph_heap);
    if (arena)
        arena->refs++;
    lock_drop(&stream->lock);
    return arena;
}

Arena *arena_join(Stream *stream, const Pool *pool) {
    return join(stream, pool, NULL);
}

Arena *arena_open(Call *call, Pool *pool, GraphHeap *graph_heap) {
    Stream *stream = call->stream;
    Arena *known = join(stream, pool, graph_heap);
    Arena *fresh = known ? NULL : call_alloc(call, sizeof *fresh);
    if (!fresh)
        return known;

    lock_take(&registry_lock);
    lock_take(&stream->lock);
    Arena *arena = find(stream, pool, graph_heap);
    if (!arena) {
        arena = fresh;
        fresh = NULL;
        heap_init(&arena->heap);
        arena->key = graph_heap ? (void *)graph_heap : pool;
        arena->pool = pool;
        arena->graph_heap = graph_heap;
        if (graph_heap)
            graph_heap->refs++;
        arena->stream = stream;
        arena->host_visible = pool->provider.host_visible;
        arena->counted = pool->limit_bytes != UINT64_MAX;
        arena->next = stream->arenas;
        stream->arenas = arena;
        stream->refs++;
        list_append(&pool->arenas, &arena->link);
        pool->arena_count++;
        pool->refs++;
    }
    arena->refs++;
    lock_drop(&stream->lock);
    lock_drop(&registry_lock);
    os_record_free(fresh);
    return arena;
}

/* Whether an arena is empty, and no call is likely to allocate from it again. */
static bool is_spent(const Arena *arena) {
    const Pool *pool = arena->pool;
    const Stream *stream = arena->stream;
    if (arena->refs || (stream->users && !pool->closed && !arena->graph_heap))
        return false;
    /* An owned stream is synced before it goes. Keeping the arena of any other that is sure to
     * exist lets the next trim sync that stream, where it would otherwise wait for the whole
     * context. */
    return pool->closed || stream->owned ||
           !(arena_has_unsynced_frees(arena) && stream_outlives_blocks(stream));
}

void arena_drop_ref(Call *call, Arena *arena) {
    ASSERT_LOCKED(&arena->stream->lock);
    arena->refs--;
    if (UNLIKELY(is_spent(arena)))
        stream_schedule(call, arena->stream);
}

/* The link that points to the stream's first spent arena, or else to the end of its list. */
static Arena **first_spent(Stream *stream) {
    Arena **link = &stream->arenas;
    while (*link && !is_spent(*link))
        link = &(*link)->next;
    return link;
}

void arenas_prune(Stream *stream) {
    for (;;) {
        lock_take(&stream->lock);
        bool any = *first_spent(stream) != NULL;
        lock_drop(&stream->lock);
        if (!any)
            return;

        lock_take(&registry_lock);
        lock_take(&stream->lock);
        Arena **link = first_spent(stream);
        Arena *arena = *link;
        if (arena) {
            Pool *pool = arena->pool;
            *link = arena->next;
            stream->refs--; /* never the last, since the caller holds one */
            list_remove(&pool->arenas, &arena->link);
            pool->arena_count--;
            if (!stream->owned && arena_has_unsynced_frees(arena))
                pool->has_unsynced_frees = true;
            /* The pool is about to become a zombie, and the program may never sync this stream. */
            if (stream->users && pool->closed && arena_has_unsynced_frees(arena)) {
                stream->sync_wanted_epoch = stream->timeline.epoch + 1;
                stream_update_drain_state(stream);
            }
            pool->kept_bytes -= arena->kept_bytes;
            pool->past_count += arena->alloc_count;
            pool->past_peak += arena->peak_live_bytes;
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

/* ---- Segments ---- */

bool arena_add_segment(Arena *arena, Segment *segment, HeapClass size_class) {
    if (!heap_add(&arena->heap, &segment->span, size_class))
        return false;
    if (size_class == HEAP_LARGE)
        arena->pool->split_bytes += segment->span.bytes;
    return true;
}

void arena_remove_segment(Arena *arena, Segment *segment) {
    heap_remove(&arena->heap, &segment->span);
    if (segment->span.size_class == HEAP_LARGE)
        arena->pool->split_bytes -= segment->span.bytes;
}
