#include "alloc/handover.h"

#include "core/address_map.h"
#include "core/fence.h"
#include "core/giving.h"
#include "core/stream.h"
#include "free/drain.h"

/* The driver's holes have a cap, which is this fraction of the one on what is queued. */
#define HOLES_PER_CAP 8

/* Under the stream's lock: whether a fence on the stream could free the arena's idle memory. Any
 * other waits for the GPU's timeline, which free/settle.c moves on. */
static bool may_be_fenced(const Arena *arena) {
    return !pool_is_unmarked(arena->pool) &&
           (arena->stream->owned || stream_is_legacy(arena->stream) || arena_has_promise(arena));
}

/* ---- Taking what is ready ---- */

/* Takes idle segments whose last free has an epoch below `before`, for as long as the growth still
 * calls for them. An arena's own segments for blocks of the same size all go, since none of them
 * fitted. Another stream gives no more than is needed. */
static void take_segments(Arena *arena, uint64_t before, Growth *wanted, List *taken) {
    if (arena->graph_heap)
        return;
    HEAP_FOR_EACH_IDLE (span, &arena->heap) {
        Segment *segment = segment_of(span);
        bool same = (span->size_class == HEAP_SMALL) == (wanted->best.size_class == HEAP_SMALL);
        uint64_t *lack = same ? &wanted->best.bytes : &wanted->other_bytes;
        bool own = before == UINT64_MAX;
        if (segment->epoch >= before || segment_awaits_gpu(segment) || !(*lack || (same && own)))
            continue;
        *lack = sub_sat(*lack, span->bytes);
        arena_remove_segment(arena, segment);
        segment_unpublish(segment);
        list_append(taken, &segment->link);
    }
}

/* Each growth visits a few arenas, going round the list, so that its cost does not depend on the
 * number of streams. */
static void take_from_others(Arena *arena, Growth *wanted, List *taken) {
    Pool *pool = arena->pool;
    lock_take(&registry_lock);
    for (uint64_t visits = min_u64(pool->arena_count, VISITS_PER_GROWTH);
         visits && wanted->best.bytes; visits--) {
        Arena *other = LIST_FIRST(Arena, &pool->arenas);
        Stream *stream = other->stream;
        if (other != arena)
            WITH_LOCK (&stream->lock)
                take_segments(other,
                              stream->native ? stream->timeline.completed_epoch
                                             : stream->timeline.epoch + 1,
                              wanted, taken);
        /* An arena that had enough may have more, so it stays first. */
        if (wanted->best.bytes)
            list_move(&pool->arenas, &pool->arenas, &other->link);
    }
    lock_drop(&registry_lock);
}

/* ---- Asking for the rest ---- */

/* A stream that is sure to exist, and whose idle segments are free once it completes an epoch. */
typedef struct Holder {
    Stream *stream; /* holds a ref */
    uint64_t epoch;
} Holder;

/* The idle bytes that lie behind other streams' work, on streams that can be fenced and whose heaps
 * are mostly empty. */
typedef struct Stranded {
    uint64_t bytes, largest;
    Holder holders[VISITS_PER_GROWTH];
    size_t count;
} Stranded;

/* Under the stream's lock. Returns whether a later growth may find segments to take in the arena.
 */
static bool survey(Arena *arena, Stranded *stranded) {
    Stream *stream = arena->stream;
    uint64_t bytes = 0;
    uint64_t epoch = 0;
    giving_reset(arena);
    HEAP_FOR_EACH_IDLE (span, &arena->heap) {
        const Segment *segment = segment_of(span);
        if (!stream_has_completed(stream, segment->epoch) || segment_awaits_gpu(segment))
            bytes += span->bytes;
        epoch = max_u64(epoch, segment->epoch + 1);
    }
    bool holds = may_be_fenced(arena) && bytes && giving_is_due(arena, 0);
    if (holds) {
        stranded->bytes += bytes;
        stranded->largest = max_u64(stranded->largest, bytes);
    }
    if (!holds || stranded->count == VISITS_PER_GROWTH)
        return epoch && !bytes;
    stream->refs++;
    stranded->holders[stranded->count++] = (Holder){stream, epoch};
    return true;
}

/* This visits every arena, but only when the alternative is to map new memory, which is slower.
 * hole_bytes is what the driver pool left unused when it last grew. */
static void ask_others(Call *call, Arena *arena, uint64_t hole_bytes) {
    Pool *pool = arena->pool;
    Stranded stranded = {0};
    lock_take(&registry_lock);
    LIST_FOR_EACH (Arena, other, &pool->arenas) {
        bool promising = false;
        if (other != arena && !other->graph_heap)
            WITH_LOCK (&other->stream->lock)
                promising = survey(other, &stranded);
        if (promising) {
            list_remove(&pool->arenas, &other->link);
            list_prepend(&pool->arenas, &other->link);
        }
    }
    lock_drop(&registry_lock);

    /* Epochs follow the clock, so they compare between streams. */
    const Holder *oldest = stranded.holders;
    const Holder *end = stranded.holders + stranded.count;
    bool any_finished = false;
    for (const Holder *holder = stranded.holders; holder < end; holder++) {
        fences_advance(holder->stream, holder->epoch, FENCE_QUERY);
        fence_record_unnamed(holder->stream, holder->epoch);
        any_finished |= stream_has_completed(holder->stream, holder->epoch - 1);
        oldest = holder->epoch < oldest->epoch ? holder : oldest;
    }
    uint64_t cap = pool->max_queued_bytes;
    /* The largest is left out, so that one stream's cache, however large, makes no other wait. */
    bool over_cap = stranded.bytes - stranded.largest > cap;
    /* Past the cap every growth has to ask, since the pool would creep up by each that did not. */
    pool->over_stranded_cap = over_cap;

    if (over_cap && !any_finished)
        fences_advance(oldest->stream, oldest->epoch, FENCE_WAIT);
    /* Segments that were handed over can leave holes of the wrong sizes, and the driver remaps
     * those only once this stream has passed their frees. */
    if (over_cap && hole_bytes > cap / HOLES_PER_CAP)
        stream_wait(arena->stream);
    for (const Holder *holder = stranded.holders; holder < end; holder++)
        stream_release(call, holder->stream);
}

/* Whether a request is more than the pool could get, whatever its streams gave. Summing also keeps
 * the pool's peak close, but is skipped where it would be slow and of no use. */
static bool is_past_help(Pool *pool, uint64_t bytes, ProviderUsage usage) {
    cupool_pool_stats stats = {0};
    uint64_t room = pool->room;
    if (pool->arena_count <= VISITS_PER_GROWTH || (room && usage.used + bytes > room))
        WITH_LOCK (&registry_lock)
            pool_sum_arenas(pool, &stats);
    return room && stats.live_bytes + bytes > room;
}

void handover_idle_segments(Call *call, Arena *arena, Growth growth, ProviderUsage usage) {
    Pool *pool = arena->pool;
    List taken = {0};
    WITH_LOCK (&arena->stream->lock)
        take_segments(arena, UINT64_MAX, &growth, &taken);
    /* What a driver pool has unused may be in holes, or behind a busy stream. That shows
     * afterwards, when it has grown after all. */
    bool has_grown = usage.reserved > atomic_exchange(&pool->seen_reserved, usage.reserved);
    if (pool->arena_count > 1 && !is_past_help(pool, growth.least.bytes, usage)) {
        take_from_others(arena, &growth, &taken);
        if (pool->room && growth.best.bytes &&
            (has_grown || pool->over_stranded_cap ||
             usage.used + growth.best.bytes > usage.reserved)) {
            ask_others(call, arena, has_grown ? sub_sat(usage.reserved, usage.used) : 0);
            take_from_others(arena, &growth, &taken);
        }
    }
    segments_free_named(call, &taken);
}

/* ---- Pages ---- */

/* Under the stream's lock: has an arena give, and returns whether its stream has memory to free. */
static bool ask_for_pages(Arena *arena) {
    const Stream *stream = arena->stream;
    if (!arena->giving.learned_for || !stream->users ||
        !giving_can_afford(arena, arena->heap.free_bytes))
        giving_reset(arena);
    giving_after_free(arena);
    return stream->pending_blocks.first || stream->frees.first;
}

/* Pages are unmapped only after their stream has passed them, which takes a fence. A stream that
 * can be fenced gets one here. */
void handover_pages(Call *call, Arena *arena, uint64_t bytes) {
    Pool *pool = arena->pool;
    Holder holders[VISITS_PER_GROWTH];
    size_t count = 0;
    if (pool->arena_count == 1 || (pool_room(pool) && is_past_help(pool, bytes, pool_usage(pool))))
        return;
    lock_take(&registry_lock);
    for (uint64_t visits = min_u64(pool->arena_count, VISITS_PER_GROWTH); visits; visits--) {
        Arena *other = LIST_FIRST(Arena, &pool->arenas);
        Stream *stream = other->stream;
        list_move(&pool->arenas, &pool->arenas, &other->link);
        lock_take(&stream->lock);
        if (other != arena && ask_for_pages(other)) {
            const Block *last = stream->pending_blocks.first ? stream->pending_blocks.last : NULL;
            stream->refs++;
            holders[count++] = (Holder){stream, may_be_fenced(other) && last ? last->epoch + 1 : 0};
        }
        lock_drop(&stream->lock);
    }
    lock_drop(&registry_lock);

    for (const Holder *holder = holders; holder < holders + count; holder++) {
        fence_record_unnamed(holder->stream, holder->epoch);
        drain_other(call, holder->stream, false);
        stream_release(call, holder->stream);
    }
}
