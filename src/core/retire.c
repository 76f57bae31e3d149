#include "core/retire.h"

#include "base/heap_range.h"
#include "core/arena.h"
#include "core/segment.h"
#include "core/stream.h"
#include "provider/pages.h"

/* Brings the arena's share of the pool's idle bytes up to date, and returns their sum. Allocating
 * does not lower a share, so the sum can only be too high. */
static uint64_t count_kept_bytes(Arena *arena) {
    uint64_t change = arena->heap.free_bytes - arena->kept_bytes;
    arena->kept_bytes += change;
    return atomic_fetch_add(&arena->pool->kept_bytes, change) + change;
}

/* How many more bytes the arena should retire. */
static uint64_t excess_of(Arena *arena, Retire retire) {
    const Pool *pool = arena->pool;
    const Stream *stream = arena->stream;
    if (arena->graph_heap)
        return arena_is_held(arena) ? 0 : UINT64_MAX;
    uint64_t max_idle = pool->max_idle_bytes;
    uint64_t excess = max_idle == UINT64_MAX ? 0 : sub_sat(count_kept_bytes(arena), max_idle);
    if (retire >= RETIRE_SPARE || pool->closed || pool->device->lost || stream_is_private(stream) ||
        (!stream->native && !stream->users))
        return UINT64_MAX;
    if (retire != RETIRE_AT_SYNC)
        return excess;
    /* Each arena gets an equal share of the release threshold. */
    return max_u64(excess,
                   sub_sat(heap_bytes(&arena->heap), pool->release_threshold / pool->arena_count));
}

/* Pages wait for their stream, so they count as queued. Returns the segment's size. */
static uint64_t queue_free(Segment *segment) {
    Pool *pool = segment->arena->pool;
    uint64_t bytes = segment->single.bytes = segment->span.bytes;
    if (segment_is_paged(segment))
        pool->queued_bytes += bytes;
    if (segment->arena->graph_heap)
        pool->dead_graph_bytes += bytes;
    /* A framework reads a graph's freed blocks too, for as long as the graph lives. */
    if (segment->arena->graph_heap && pool_is_unmarked(pool))
        segment->epoch = segment->stream->timeline.epoch;
    stream_queue_free(segment);
    return bytes;
}

/* Memory that nobody has asked for is of more use to its own stream than in the GPU's queue. */
static bool stays(Span *span, Retire retire) {
    return retire == RETIRE_SPARE && segment_awaits_gpu(segment_of(span));
}

/* Retires whole pages of a free block, up to about wanted_bytes, and returns their size. */
static uint64_t retire_pages(Arena *arena, Block *block, uint64_t wanted_bytes) {
    uint64_t start = block_address(block);
    uint64_t end = start + block_extent(block);
    if (!pages_narrow(&arena->pool->provider, &start, &end, wanted_bytes) ||
        !heap_prepare_claim(&arena->heap))
        return 0;
    Segment *pages = segment_create(NULL, arena->stream, arena, ORIGIN_PAGES, start, end - start);
    if (!pages)
        return 0;
    pages->epoch = segment_of(block->span)->epoch;
    pages->claim = heap_claim_free(&arena->heap, block, start, end);
    return queue_free(pages);
}

uint64_t arena_retire(Arena *arena, Retire retire, uint64_t budget) {
    Heap *heap = &arena->heap;
    uint64_t retired = 0;
    uint64_t wanted = min_u64(excess_of(arena, retire), budget);
    for (Span *span = wanted ? heap_next_idle(heap, NULL) : NULL, *next; span && wanted;
         span = next) {
        next = heap_next_idle(heap, span);
        if (stays(span, retire))
            continue;
        arena_remove_segment(arena, segment_of(span));
        retired += queue_free(segment_of(span));
        wanted = min_u64(excess_of(arena, retire), sub_sat(budget, retired));
    }
    Block *next = wanted && pool_is_paged(arena->pool) ? heap_next_free(heap, NULL) : NULL;
    for (Block *block = next; block && wanted; block = next) {
        next = heap_next_free(heap, block);
        retired += stays(block->span, retire) ? 0 : retire_pages(arena, block, wanted);
        wanted = min_u64(excess_of(arena, retire), sub_sat(budget, retired));
    }
    return retired;
}

void arena_vacate(Call *call, Block *claim) {
    Segment *range = segment_of(claim->span);
    Provider *provider = segment_provider(range);
    uint64_t base = range->span.base;
    if (!heap_vacate(&range->arena->heap, claim))
        return;
    segment_destroy(call, range);
    pages_release_range(provider, base);
}
