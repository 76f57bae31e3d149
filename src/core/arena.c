#include "core/arena.h"

#include "core/address_map.h"
#include "core/pool.h"
#include "core/stream.h"

Arena *arena_join(Stream *stream, const Pool *pool) {
    lock_take(&stream->lock);
    Arena *arena = arena_find(stream, pool);
    if (arena)
        arena->refs++;
    lock_drop(&stream->lock);
    return arena;
}

Arena *arena_open(Call *call, Pool *pool) {
    Stream *stream = call->stream;
    Arena *known = arena_join(stream, pool);
    Arena *fresh = known ? NULL : call_alloc(call, sizeof *fresh);
    if (!fresh)
        return known;

    lock_take(&registry_lock);
    lock_take(&stream->lock);
    Arena *arena = arena_find(stream, pool);
    if (!arena) {
        arena = fresh;
        fresh = NULL;
        heap_init(&arena->heap);
        arena->pool = pool;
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

/* A driver pool keeps freed memory until a sync has seen the free. */
static bool has_unsynced_frees(const Arena *arena) {
    const Stream *stream = arena->stream;
    return arena->pool->provider.native && stream->last_free_epoch >= stream->synced_epoch;
}

/* Whether an arena is empty, and no call is likely to allocate from it again. */
static bool is_spent(const Arena *arena) {
    const Pool *pool = arena->pool;
    const Stream *stream = arena->stream;
    if (arena->refs || (stream->users && !pool->closed))
        return false;
    /* An owned stream is synced before it goes. Keeping the arena of any other that is sure to
     * exist lets the next trim sync that stream, where it would otherwise wait for the whole
     * context. */
    return pool->closed || stream->owned ||
           !(has_unsynced_frees(arena) && stream_outlives_blocks(stream));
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
            if (!stream->owned && has_unsynced_frees(arena))
                pool->has_unsynced_frees = true;
            /* The pool is about to become a zombie, and the program may never sync this stream. */
            if (stream->users && pool->closed && has_unsynced_frees(arena)) {
                stream->sync_wanted_epoch = stream->timeline.epoch + 1;
                stream_update_drain_state(stream);
            }
            pool->past_count += arena->alloc_count;
            pool->past_peak += arena->peak_live_bytes;
        }
        lock_drop(&stream->lock);
        lock_drop(&registry_lock);
        if (arena) {
            pool_drop_ref(arena->pool);
            heap_destroy(&arena->heap);
            os_record_free(arena);
        }
    }
}

/* Each arena gets an equal share of the pool's caps, so that streams need no common counter. */
static bool should_retire(const Arena *arena, Retire retire) {
    const Pool *pool = arena->pool;
    const Heap *heap = &arena->heap;
    const Stream *stream = arena->stream;
    if (retire == RETIRE_ALL || pool->closed || pool->device->lost || stream_is_private(stream) ||
        (!stream->native && !stream->users))
        return true;
    if (heap->free_bytes > pool->max_idle_bytes / pool->arena_count)
        return true;
    return (retire == RETIRE_AT_SYNC) &&
           heap->span_bytes[HEAP_SMALL] + heap->span_bytes[HEAP_LARGE] >
               pool->release_threshold / pool->arena_count;
}

uint64_t arena_retire(Arena *arena, Retire retire, uint64_t budget) {
    uint64_t retired = 0;
    LIST_FOR_EACH (Span, span, &arena->heap.spans) {
        if (retired >= budget || !should_retire(arena, retire))
            break;
        if (!span->used) {
            retired += span->bytes;
            heap_remove(&arena->heap, span);
            stream_queue_free(segment_of(span));
        }
    }
    return retired;
}

/* Takes wholly free segments whose last free has an epoch below `before`, for as long as the growth
 * still calls for them. An arena's own segments of the same size class all go, since none of them
 * was large enough. Another stream gives no more than is needed. */
static void take_segments(Arena *arena, uint64_t before, Growth *wanted, List *taken) {
    /* A heap that is filling up has many segments and no free ones, so this saves walking them. */
    if (arena->heap.free_bytes < HEAP_MIN_SPAN)
        return;
    LIST_FOR_EACH (Span, span, &arena->heap.spans) {
        Segment *segment = segment_of(span);
        bool same = span->size_class == wanted->size_class;
        uint64_t *lack = same ? &wanted->bytes : &wanted->other_bytes;
        bool own = before == UINT64_MAX;
        if (span->used || segment->epoch >= before || !(*lack || (same && own)))
            continue;
        *lack = sub_sat(*lack, span->bytes);
        heap_remove(&arena->heap, span);
        segment_unpublish(segment);
        list_append(taken, &segment->link);
    }
}

void arena_make_room(Arena *arena, Growth growth, List *taken) {
    Pool *pool = arena->pool;
    WITH_LOCK (&arena->stream->lock)
        take_segments(arena, UINT64_MAX, &growth, taken);

    /* Each growth visits a few arenas, going round the list, so that its cost does not depend on
     * the number of streams. */
    lock_take(&registry_lock);
    if (pool->arena_count <= VISITS_PER_GROWTH)
        pool_sum_arenas(pool, &(cupool_pool_stats){0});
    for (uint32_t i = 0; i < pool->arena_count && i < VISITS_PER_GROWTH && growth.bytes; i++) {
        Arena *other = LIST_FIRST(Arena, &pool->arenas);
        list_move(&pool->arenas, &pool->arenas, &other->link);
        if (other == arena)
            continue;
        Stream *stream = other->stream;
        WITH_LOCK (&stream->lock)
            take_segments(other,
                          stream->native ? stream->timeline.completed_epoch
                                         : stream->timeline.epoch + 1,
                          &growth, taken);
    }
    lock_drop(&registry_lock);
}
