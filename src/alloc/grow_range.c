#include "alloc/grow_range.h"

#include "base/heap_range.h"
#include "core/device.h"
#include "core/giving.h"
#include "core/pool_stats.h"
#include "core/retire.h"
#include "core/segment.h"
#include "provider/pages.h"

/* Reserves a range that can hold the request, and claims a gap. The caller holds the stream's lock,
 * which is dropped meanwhile. */
static Block *claim_in_new_range(Call *call, AllocAttempt *attempt, Fit fit, uint64_t step_bytes) {
    Arena *arena = attempt->arena;
    Heap *heap = &arena->heap;
    Pool *pool = arena->pool;
    uint64_t most_bytes = min_u64(pool->device->info.total_bytes, HEAP_MAX_BYTES);
    uint64_t bytes = fit.padded * HEAP_UNIT;
    uint64_t base = 0;
    lock_drop(&arena->stream->lock);
    attempt->oom_cause = OOM_ADDRESSES;
    attempt->result =
        DEVICE_CALL(pool->device, pages_reserve_range(&pool->provider, &bytes, most_bytes, &base));
    lock_take(&arena->stream->lock);
    if (attempt->result)
        return NULL;
    /* Another thread may have added a range meanwhile. This one is then left out, since a range
     * ends only when its last claim is vacated. */
    bool prepared = heap_prepare_claim(heap) || FAIL_NO_RECORD(call);
    Block *claim = prepared ? heap_claim_gap(heap, fit, step_bytes) : NULL;
    Segment *segment = prepared && !claim
                           ? segment_create(call, arena->stream, arena, ORIGIN_HEAP, base, bytes)
                           : NULL;
    if (segment && (heap_add_range(heap, &segment->span) || FAIL_NO_RECORD(call)))
        return heap_claim_gap(heap, fit, step_bytes);
    if (segment)
        segment_destroy(call, segment);
    pages_release_range(&pool->provider, base);
    return claim;
}

/* Puts pages behind a claim, or gives it up. The caller holds the stream's lock, which is dropped
 * meanwhile. */
static bool fill(Call *call, AllocAttempt *attempt, Block *claim, uint64_t page_bytes) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    uint64_t address = block_address(claim);
    uint64_t bytes = block_extent(claim);
    lock_drop(&arena->stream->lock);
    attempt->oom_cause = OOM_MEMORY;
    /* Mapping most of a large request, only to find that the rest does not fit, would be slow. */
    bool wary = pool->headroom_bytes || pool->provider.reserved + bytes > pool->room;
    attempt->result = wary ? attempt_check_headroom(attempt, bytes) : CUDA_SUCCESS;
    if (!attempt->result)
        attempt->result =
            DEVICE_CALL(pool->device, pages_map(&pool->provider, address, bytes, page_bytes));
    pool->device->measured_at = 0;
    lock_take(&arena->stream->lock);
    if (attempt->result) {
        arena_vacate(call, claim);
        return false;
    }
    heap_fill(&arena->heap, claim);
    giving_after_growth(arena);
    return true;
}

Block *grow_range_and_lock(Call *call, AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    Heap *heap = &arena->heap;
    Fit fit = heap_fit(attempt->bytes, attempt->alignment);
    uint64_t room = pool_room(arena->pool);
    Block *block;
    lock_take(&arena->stream->lock);
    /* Another thread may take the free block beside the new pages, and then this grows again. */
    while (!(block = heap_alloc_thoroughly(heap, attempt->bytes, attempt->alignment)) &&
           (heap_prepare_claim(heap) || FAIL_NO_RECORD(call))) {
        PagePlan plan = growth_plan_pages(heap, fit, arena->pool->provider.reserved, room);
        uint64_t step = attempt->sparing ? MIN_PAGE : plan.step_bytes;
        Block *claim = heap_claim_gap(heap, fit, step);
        if (!claim)
            claim = claim_in_new_range(call, attempt, fit, step);
        if (claim && fill(call, attempt, claim, plan.page_bytes))
            continue;
        if (!claim || attempt->result != CUDA_ERROR_OUT_OF_MEMORY || step == MIN_PAGE)
            break;
        attempt->sparing = true;
    }
    if (!block)
        lock_drop(&arena->stream->lock);
    return block;
}
