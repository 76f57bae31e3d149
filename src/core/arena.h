/* Arenas: what one pool holds on one stream. */
#pragma once

#include "core/pool_stats.h"

/* How many other streams a heap looks at for memory before it grows. */
#define VISITS_PER_GROWTH 64

/* The pool's ordinary arena on a stream, with a ref added, or null if it has none. */
Arena *arena_join(Stream *stream, const Pool *pool);

/* The pool's arena on the stream that the call names, with a ref added, or fails the call. The
 * graph heap is held, or is null for the ordinary arena. */
Arena *arena_open(Call *call, Pool *pool, GraphHeap *graph_heap);

/* Destroys the stream's arenas that are empty, and whose pool or stream is closed or that are a
 * graph heap's. */
void arenas_prune(Stream *stream);

/* The rest need the stream's lock. */

static inline Arena *arena_find(Stream *stream, const Pool *pool) {
    ASSERT_LOCKED(&stream->lock);
    Arena *first = stream->arenas;
    if (LIKELY(!first || first->key == pool))
        return first;
    for (Arena *before = first; before->next; before = before->next) {
        Arena *arena = before->next;
        if (arena->key == pool) {
            before->next = arena->next;
            arena->next = first;
            stream->arenas = arena;
            return arena;
        }
    }
    return NULL;
}

/* Counts bytes towards the pool's limit, if they fit. */
static inline bool arena_admit(Arena *arena, uint64_t bytes) {
    if (LIKELY(!arena->counted))
        return true;
    Pool *pool = arena->pool;
    uint64_t counted = pool->counted_bytes;
    while (bytes <= sub_sat(pool->limit_bytes, counted))
        if (atomic_compare_exchange_weak(&pool->counted_bytes, &counted, counted + bytes))
            return true;
    return false;
}

/* Counts an allocation whose bytes have been admitted. */
static inline void arena_count_alloc(Arena *arena, uint64_t bytes) {
    arena->live_bytes += bytes;
    arena->peak_live_bytes = max_u64(arena->peak_live_bytes, arena->live_bytes);
    arena->alloc_count++;
}

static inline void arena_count_free(Arena *arena, uint64_t bytes) {
    arena_unadmit(arena, bytes);
    arena->live_bytes -= bytes;
    arena->free_count++;
}

/* A driver pool keeps freed memory until a sync has seen the free. */
static inline bool arena_has_unsynced_frees(const Arena *arena) {
    const Stream *stream = arena->stream;
    return arena->pool->provider.native && stream->last_free_epoch >= stream->synced_epoch;
}

/* Whether a segment that becomes wholly free is sure to stay in the arena. */
static inline bool arena_keeps_all(const Arena *arena) {
    const Pool *pool = arena->pool;
    return arena->stream->users && !atomic_load_explicit(&pool->closed, memory_order_relaxed) &&
           atomic_load_explicit(&pool->max_idle_bytes, memory_order_relaxed) == UINT64_MAX;
}

/* These put a segment into the arena's heap, which can fail for want of memory for records, and
 * take out one that is wholly free. */
bool arena_add_segment(Arena *arena, Segment *segment, HeapClass size_class);
void arena_remove_segment(Arena *arena, Segment *segment);

void arena_drop_ref(Call *call, Arena *arena);
