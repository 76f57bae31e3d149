#include "core/chunk.h"

#include "core/address_map.h"
#include "core/guard.h"
#include "core/pool.h"
#include "core/segment.h"
#include "provider/sanitizer.h"

#include <stdlib.h>

/* ---- Chunks ---- */

static void chunk_free(Chunk *chunk, const SegmentLayout *layout) {
    free((void *)layout->starts);
    free((void *)chunk->labels);
    free(chunk);
}

Segment *chunk_create(Call *call, Pool *pool, uint64_t base, ChunkPlan plan, bool is_expandable) {
    SegmentLayout layout = layout_of_chunk(base, plan.bytes, plan.size_class);
    Segment *segment = NULL;
    Chunk *chunk = malloc(sizeof *chunk);
    if (chunk) {
        *chunk = (Chunk){.bytes = plan.bytes, .is_expandable = is_expandable};
        layout.starts = calloc(layout_granules(&layout), sizeof(Block *));
    }
    lock_take(&registry_lock);
    lock_take(&table_lock);
    if (layout.starts && (segment = segment_new_record(pool, ORIGIN_HEAP))) {
        segment->chunk = chunk;
        segment->layout = layout;
        address_map_add(segment);
        if (!is_expandable)
            chunk_count_in(segment);
        pool->refs++;
    }
    lock_drop(&table_lock);
    lock_drop(&registry_lock);
    if (!segment && chunk)
        chunk_free(chunk, &layout);
    if (!segment)
        (void)FAIL_NO_RECORD(call);
    else if (pool->checker && pool->checker->leaves_it_to_tool)
        sanitizer_begin_chunk(base, plan.bytes);
    return segment;
}

void chunk_vacate(Segment *segment) {
    Pool *pool = segment->pool;
    Chunk *chunk = segment->chunk;
    lock_take(&table_lock);
    segment = segment_put(segment, PLACE_GAP);
    SegmentLayout layout = segment->layout;
    bool ends = layout.bytes == chunk->bytes;
    if (ends)
        segment_end_record(segment_take(segment, layout.base, layout_end(&layout)));
    lock_drop(&table_lock);
    if (!ends)
        return;
    if (chunk->is_expandable)
        pool->provider.ops->release_expandable(&pool->provider, layout.base);
    chunk_free(chunk, &layout);
    pool_drop_ref(pool);
}

static uint64_t bytes_of_size(const Pool *pool, bool is_large) {
    uint64_t small = pool->chunk_bytes[HEAP_SMALL];
    return is_large ? pool_chunk_bytes(pool) - small : small;
}

void chunk_count_in(const Segment *segment) {
    Pool *pool = segment->pool;
    bool is_large = segment->layout.size_class != HEAP_SMALL;
    pool->chunk_bytes[segment->layout.size_class] += segment->layout.bytes;
    pool->peak_bytes[is_large] = max_u64(pool->peak_bytes[is_large], bytes_of_size(pool, is_large));
}

void chunk_count_out(const Segment *segment) {
    Pool *pool = segment->pool;
    bool is_large = segment->layout.size_class != HEAP_SMALL;
    pool->chunk_bytes[segment->layout.size_class] -= segment->layout.bytes;
    if (!bytes_of_size(pool, is_large))
        pool->peak_bytes[is_large] = min_u64(pool->peak_bytes[is_large], MIN_CHUNK);
}

/* ---- Neighbours ---- */

static void chain(Segment *lower, Segment *higher) {
    if (lower)
        lower->higher = higher;
    if (higher)
        higher->lower = lower;
}

Segment *segment_clone(const Segment *segment) {
    Segment *clone = segment_new_record(segment->pool, ORIGIN_HEAP);
    if (!clone)
        return NULL;
    const SegmentLayout *layout = &segment->layout;
    clone->stream = segment->stream;
    clone->arena = segment->arena;
    clone->chunk = segment->chunk;
    clone->layout = layout_of_chunk(layout->chunk_base, segment->chunk->bytes, layout->size_class);
    clone->layout.starts = layout->starts;
    return clone;
}

void segment_insert(Segment *segment, Segment *clone) {
    if (clone->layout.base < segment->layout.base) {
        chain(segment->lower, clone);
        chain(clone, segment);
    } else {
        chain(clone, segment->higher);
        chain(segment, clone);
    }
    address_map_update(segment);
    address_map_update(clone);
}

void segment_absorb(Segment *kept, Segment *gone) {
    chain(gone->lower, gone->higher);
    segment_end_record(gone);
    address_map_update(kept);
}

/* ---- Places ---- */

static void enter(Segment *segment, Place place) {
    Pool *pool = segment->pool;
    segment->place = place;
    if (place == PLACE_GAP) {
        list_append(&pool->gaps, &segment->link);
        return;
    }
    segment->single.units = (uint32_t)(segment->layout.bytes >> HEAP_UNIT_SHIFT);
    bins_insert(&pool->idle[segment->layout.size_class], &segment->single);
    pool->idle_bytes += segment->layout.bytes;
    if (segment_is_chunk(segment))
        list_append(&pool->idle_chunks, &segment->link);
}

static void leave(Segment *segment) {
    Pool *pool = segment->pool;
    if (segment->place == PLACE_GAP) {
        list_remove(&pool->gaps, &segment->link);
    } else {
        bins_remove(&pool->idle[segment->layout.size_class], &segment->single);
        pool->idle_bytes -= segment->layout.bytes;
        if (segment_is_chunk(segment))
            list_remove(&pool->idle_chunks, &segment->link);
    }
    segment->place = PLACE_OTHER;
}

/* Splits the addresses from start up to end off one end of a segment, as a new one in a place. */
static bool split_off(Segment *segment, uint64_t start, uint64_t end, Place place) {
    Segment *part = start < end ? segment_clone(segment) : NULL;
    if (!part)
        return start == end;
    part->layout.base = start;
    part->layout.bytes = end - start;
    segment->layout.base += start == segment->layout.base ? end - start : 0;
    segment->layout.bytes -= end - start;
    segment_insert(segment, part);
    enter(part, place);
    return true;
}

Segment *segment_take(Segment *segment, uint64_t start, uint64_t end) {
    ASSERT_LOCKED(&table_lock);
    Place place = segment->place;
    leave(segment);
    if (split_off(segment, segment->layout.base, start, place) &&
        split_off(segment, end, layout_end(&segment->layout), place))
        return segment;
    segment_put(segment, place);
    return NULL;
}

Segment *segment_put(Segment *segment, Place place) {
    ASSERT_LOCKED(&table_lock);
    Segment *neighbours[] = {segment->lower, segment->higher};
    for (int i = 0; i < 2; i++) {
        Segment *other = neighbours[i];
        if (!other || other->place != place)
            continue;
        leave(other);
        segment->layout.base = min_u64(segment->layout.base, other->layout.base);
        segment->layout.bytes += other->layout.bytes;
        segment_absorb(segment, other);
    }
    address_map_update(segment);
    enter(segment, place);
    return segment;
}

/* ---- Retiring ---- */

uint64_t idle_retire(Segment *segment, uint64_t wanted_bytes, List *retired) {
    Provider *provider = &segment->pool->provider;
    uint64_t start = segment->layout.base;
    uint64_t end = layout_end(&segment->layout);
    bool can_go = segment->chunk->is_expandable
                      ? provider->ops->narrow(provider, &start, &end, wanted_bytes)
                      : segment_is_chunk(segment);
    if (!can_go || !(segment = segment_take(segment, start, end)))
        return 0;
    chunk_count_out(segment);
    list_append(retired, &segment->link);
    return end - start;
}

uint64_t pool_retire_idle(Pool *pool, uint64_t wanted_bytes, uint32_t looks, List *retired) {
    uint64_t bytes = 0;
    while (bytes < wanted_bytes && pool->idle_chunks.first)
        bytes += idle_retire(LIST_FIRST(Segment, &pool->idle_chunks), wanted_bytes, retired);
    BINS_FOR_EACH(hole, &pool->idle[HEAP_LARGE]) {
        if (bytes >= wanted_bytes || !looks || block_extent(hole) < MIN_CHUNK ||
            !pool->provider.ops->narrow)
            break;
        uint64_t more = idle_retire(block_segment(hole), wanted_bytes - bytes, retired);
        looks -= !more;
        bytes += more;
    }
    return bytes;
}
