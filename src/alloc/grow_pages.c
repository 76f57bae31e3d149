/* Growing an expandable pool, by mapping pages into a gap of its expandable chunk. */
#include "alloc/grow.h"

#include "alloc/lease.h"
#include "core/chunk.h"
#include "core/pool.h"
#include "free/drain.h"

/* Under the stream's lock and table_lock: the free bytes on one side of a gap, of which the arena
 * could make one hole with new pages there. */
static uint64_t free_beside(const Arena *arena, const Segment *gap, bool below) {
    const Segment *segment = below ? gap->lower : gap->higher;
    if (!segment || segment->place != PLACE_IDLE)
        return own_hole_at_edge(arena, segment, below);
    return segment->layout.bytes +
           own_hole_at_edge(arena, below ? segment->lower : segment->higher, below);
}

/* Under the same locks: takes the smallest part of a gap whose filling makes room for the request,
 * rounded up to a step where the gap allows. Returns null if no gap will do. */
static Segment *claim_gap(Call *call, const Attempt *attempt, uint64_t step_bytes) {
    const Arena *arena = attempt->arena;
    uint64_t needed = attempt->fit.padded * HEAP_UNIT;
    Segment *best = NULL;
    uint64_t least = UINT64_MAX;
    bool at_top = false;
    LIST_FOR_EACH (Segment, gap, &arena->pool->gaps) {
        uint64_t below = free_beside(arena, gap, true);
        uint64_t above = free_beside(arena, gap, false);
        uint64_t lack = round_up(max_u64(sub_sat(needed, max_u64(below, above)), 1), MIN_CHUNK);
        lack = min_u64(lack, gap->layout.bytes);
        /* Among equals the smallest gap is best, which keeps the large ones for large blocks. */
        if (below + gap->layout.bytes + above >= needed &&
            (lack < least || (best && lack == least && gap->layout.bytes < best->layout.bytes))) {
            best = gap;
            least = lack;
            at_top = above > below;
        }
    }
    if (!best)
        return NULL;
    uint64_t bytes = min_u64(round_up(least, step_bytes), best->layout.bytes);
    uint64_t start = at_top ? layout_end(&best->layout) - bytes : best->layout.base;
    Segment *claim = segment_take(best, start, start + bytes);
    if (!claim)
        (void)FAIL_NO_RECORD(call);
    return claim;
}

/* Reserves an expandable chunk that can hold the request, as one segment in no place. */
static Segment *add_expandable(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Provider *provider = &pool->provider;
    uint64_t most_bytes = min_u64(2 * pool->device->info.total_bytes, HEAP_MAX_BYTES);
    ChunkPlan plan = {HEAP_LARGE, attempt->fit.padded * HEAP_UNIT};
    uint64_t base = 0;
    attempt->oom_cause = OOM_ADDRESSES;
    if (!growth_ok(call, attempt,
                   DEVICE_CALL(pool->device, provider->ops->reserve_expandable(
                                                 provider, &plan.bytes, most_bytes, &base))))
        return NULL;
    Segment *chunk = chunk_create(call, pool, base, plan, true);
    if (!chunk)
        provider->ops->release_expandable(provider, base);
    return chunk;
}

/* Claims a gap, in a new expandable chunk if need be. */
static Segment *claim(Call *call, Attempt *attempt, uint64_t step_bytes) {
    Lock *lock = &attempt->arena->stream->lock;
    for (Segment *chunk = NULL;;) {
        lock_take(lock);
        lock_take(&table_lock);
        if (chunk)
            segment_put(chunk, PLACE_GAP);
        Segment *claimed = claim_gap(call, attempt, step_bytes);
        /* Such a chunk ends only when its last claim is vacated, so one that got none ends here. */
        bool is_unused = chunk && chunk->place == PLACE_GAP && !chunk->lower && !chunk->higher;
        if (is_unused)
            segment_take(chunk, chunk->layout.base, layout_end(&chunk->layout));
        lock_drop(&table_lock);
        lock_drop(lock);
        if (is_unused)
            chunk_vacate(chunk);
        if (claimed || call->status || !(chunk = add_expandable(call, attempt)))
            return claimed;
    }
}

/* Makes room by unmapping idle pages elsewhere, which is how an expandable pool joins its holes.
 * The smallest holes go first, since they are of least use where they are. The idle segments beside
 * the claim are about to be used, so they are not unmapped. */
static bool remap_for(Call *call, Segment *claimed, uint64_t lack) {
    Pool *pool = claimed->pool;
    lock_take(&table_lock);
    Segment *beside[] = {claimed->lower, claimed->higher};
    for (int i = 0; i < 2; i++)
        beside[i] =
            beside[i] && beside[i]->place == PLACE_IDLE
                ? segment_take(beside[i], beside[i]->layout.base, layout_end(&beside[i]->layout))
                : NULL;
    const Bins *bins = &pool->idle[HEAP_LARGE];
    uint64_t bytes = pool->idle_bytes >= lack ? 0 : UINT64_MAX;
    for (Block *hole = bins_find(bins, MIN_CHUNK / HEAP_UNIT), *next; hole && bytes < lack;
         hole = next) {
        next = bins_next_up(bins, hole);
        bytes += idle_retire(block_segment(hole), lack - bytes, &call->retired);
    }
    if (bytes < lack)
        pool_retire_idle(pool, lack - bytes, 0, &call->retired);
    for (int i = 0; i < 2; i++)
        if (beside[i])
            segment_put(beside[i], PLACE_IDLE);
    lock_drop(&table_lock);
    bool any = call->retired.first != NULL;
    drain_retired(call);
    return any;
}

/* Puts pages behind a claim, or gives it up. */
static bool fill(Call *call, Attempt *attempt, Segment *claimed, uint64_t page_bytes) {
    Pool *pool = attempt->arena->pool;
    Provider *provider = &pool->provider;
    uint64_t bytes = claimed->layout.bytes;
    uint64_t lack = 0;
    attempt->oom_cause = OOM_MEMORY;
    /* Mapping most of a large request, only to find that the rest does not fit, would be slow. */
    bool is_wary =
        pool_has_bounds(pool) || attempt->is_short || provider->reserved + bytes > pool->room;
    CUresult result = is_wary ? growth_measure_lack(attempt, bytes, &lack) : CUDA_SUCCESS;
    if (lack && attempt->is_short && remap_for(call, claimed, lack))
        result = growth_measure_lack(attempt, bytes, &lack);
    uint64_t cap = pool->max_reserved_bytes;
    /* The driver may refuse a page although it has reported room for it. */
    for (bool tries = !result; tries;) {
        result = DEVICE_CALL(pool->device, provider->ops->map(provider, claimed->layout.base, bytes,
                                                              page_bytes, cap));
        tries = result == CUDA_ERROR_OUT_OF_MEMORY && attempt->is_short &&
                remap_for(call, claimed, bytes);
    }
    /* Another thread may have grown the pool meanwhile. */
    if (result && provider->reserved + bytes > cap)
        attempt->oom_cause = OOM_MAX_RESERVED;
    pool->device->measured_at = 0;
    if (result)
        chunk_vacate(claimed);
    else
        WITH_LOCK (&table_lock)
            chunk_count_in(claimed);
    return growth_ok(call, attempt, result);
}

Block *add_pages_and_lock(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Block *block = NULL;
    /* Another thread may take the hole beside the new pages, and then this grows again. */
    while (!block && !call->status) {
        PagePlan plan = growth_plan_pages(attempt->fit, pool->provider.reserved,
                                          attempt->stranded_bytes, pool_room(pool));
        Segment *claimed = claim(call, attempt, attempt->is_short ? MIN_CHUNK : plan.step_bytes);
        if (!claimed || !fill(call, attempt, claimed, plan.page_bytes))
            return NULL;
        if (!growth_take_and_lock(attempt, claimed, true, &block))
            (void)FAIL_NO_RECORD(call);
        if (!block)
            block = take_fit_and_lock(call, attempt);
    }
    return block;
}
