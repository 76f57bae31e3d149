/* Arenas: what one pool holds on one stream. */
#pragma once

#include "core/objects.h"

/* The pool's ordinary arena on a stream, with a ref added, or null if it has none. */
Arena *arena_join(Stream *stream, const Pool *pool);

/* The pool's arena on the stream that the call names, with a ref added, or fails the call. The
 * arena is made on first need. graph_heap is null for the ordinary arena; otherwise the caller has
 * a hold on it. */
Arena *arena_open(Call *call, Pool *pool, GraphHeap *graph_heap);

/* Destroys the stream's arenas that are empty, and whose pool or stream is closed or that are a
 * graph heap's. */
void arenas_prune(Stream *stream);

/* The rest need the stream's lock. */

void arena_drop_ref(Call *call, Arena *arena);

/* Has the call drain the arena's stream. A graph heap's arena is left out of drains until nothing
 * holds that heap, and this is what brings it in. */
void arena_schedule(Call *call, Arena *arena);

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

/* ---- Counting ---- */

/* A counted arena keeps its pool's counted_bytes and hole_bytes exact. All streams share those
 * counters, which slows them down, so arenas are counted only while the pool has a limit or a
 * max_idle_bytes. This starts or stops the counting, and needs registry_lock too. */
void arena_set_counted(Arena *arena, bool counted);

/* Brings the arena's part of the pool's hole_bytes up to date. */
static inline void arena_note_holes(Arena *arena) {
    uint64_t bytes = arena->graph_heap ? 0 : arena->heap.free_bytes;
    if (bytes != arena->noted_bytes)
        arena->pool->hole_bytes += bytes - arena->noted_bytes;
    arena->noted_bytes = bytes;
}

/* Does arena_note_holes if the arena is counted. Call it after any change to the heap. */
static inline void arena_count_holes(Arena *arena) {
    if (UNLIKELY(arena->counted))
        arena_note_holes(arena);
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

static inline void arena_unadmit(Arena *arena, uint64_t bytes) {
    if (UNLIKELY(arena->counted))
        arena->pool->counted_bytes -= bytes;
}

/* Counts an allocation whose bytes have been admitted. */
static inline void arena_count_alloc(Arena *arena, uint64_t bytes) {
    arena->live_bytes += bytes;
    arena->peak_live_bytes = max_u64(arena->peak_live_bytes, arena->live_bytes);
    arena->alloc_count++;
    arena_count_holes(arena);
}

static inline void arena_count_free(Arena *arena, uint64_t bytes) {
    arena_unadmit(arena, bytes);
    arena->live_bytes -= bytes;
    arena->free_count++;
}

static inline bool arena_has_unsynced_frees(const Arena *arena) {
    return arena->pool->provider.native && stream_has_unsynced_frees(arena->stream);
}

/* Whether the arena keeps all of its free memory for now. It does not if its stream or its pool is
 * closed, or if the pool has a max_idle_bytes. */
static inline bool arena_keeps_all(const Arena *arena) {
    const Pool *pool = arena->pool;
    return arena->stream->users && !atomic_load_explicit(&pool->closed, memory_order_relaxed) &&
           atomic_load_explicit(&pool->max_idle_bytes, memory_order_relaxed) == UINT64_MAX;
}

/* ---- Moving memory in and out. These need table_lock too. ---- */

/* Adds an arena to its pool's donors or removes it, unless that has been done. A graph heap's is
 * never one. */
void arena_set_donor(Arena *arena, bool is_donor);

/* Puts a segment that is in no place into the heap, as a hole with that stamp. It needs
 * heap_prepare first. Returns the segment that the hole is then part of. */
Segment *arena_adopt(Arena *arena, Segment *segment, uint64_t epoch);

/* Does arena_adopt for all of an idle segment. Returns null if there is no memory for records. */
Segment *arena_adopt_idle(Arena *arena, Segment *idle);

/* Cuts a block from heap_take out of its arena, and returns it as a segment in no place. If there
 * is no memory for records, it puts the block back and returns null. */
Segment *arena_cut(Call *call, Block *block);

/* Takes a segment that is a wholly free chunk out of the heap, to be freed in its stream's order.
 */
void arena_detach_chunk(Segment *segment);
