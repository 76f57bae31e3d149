#include "base/heap.h"

#include <stdlib.h>

#define FAST_BIN_DEPTH 8
#define BATCH_RECORDS  31
/* One granule covers any chunk. */
#define WHOLE_SHIFT 40

/* ---- Records ---- */

typedef struct RecordBatch {
    Block blocks[BATCH_RECORDS];
    struct RecordBatch *next;
} RecordBatch;

static void record_put(Heap *heap, Block *record) {
    record->next = heap->unused_records;
    heap->unused_records = record;
}

static Block *record_take(Heap *heap) {
    Block *record = heap->unused_records;
    heap->unused_records = record->next;
    return record;
}

static NOINLINE bool records_add(Heap *heap) {
    RecordBatch *batch = os_record_alloc(sizeof *batch);
    if (!batch)
        return false;
    batch->next = heap->batches;
    heap->batches = batch;
    for (int i = BATCH_RECORDS - 1; i >= 0; i--)
        record_put(heap, &batch->blocks[i]);
    return true;
}

static bool records_reserve(Heap *heap, int count) {
    for (const Block *record = heap->unused_records; count > 0; count--, record = record->next)
        if (UNLIKELY(!record))
            return records_add(heap);
    return true;
}

bool heap_prepare(Heap *heap) {
    return records_reserve(heap, 3);
}

void heap_init(Heap *heap) {
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++)
        bins_init(&heap->bins[size_class]);
}

void heap_destroy(Heap *heap) {
    while (heap->batches) {
        RecordBatch *batch = heap->batches;
        heap->batches = batch->next;
        os_record_free(batch);
    }
}

/* ---- Splitting and merging ---- */

static void chain(Block *before, Block *after) {
    before->after = after;
    after->before = before;
}

/* Shortens a hole to that many units, and returns the rest as a new one. */
static Block *split(Heap *heap, Block *block, uint32_t units) {
    Block *rest = record_take(heap);
    rest->segment = block->segment;
    rest->offset = block->offset + units;
    rest->units = block->units - units;
    rest->epoch = block->epoch;
    rest->binned = rest->in_use = false;
    chain(rest, block->after);
    chain(block, rest);
    block->units = units;
    return rest;
}

/* Takes that many units out of a binned hole, after its first lead units. The rest stays binned. */
static Block *cut_out(Heap *heap, Bins *bins, Block *block, uint32_t lead, uint32_t units) {
    bins_remove(bins, block);
    if (lead) {
        block = split(heap, block, lead);
        bins_insert(bins, block->before);
    }
    if (block->units > units)
        bins_insert(bins, split(heap, block, units));
    return block;
}

static void absorb_next(Heap *heap, Block *block) {
    Block *gone = block->after;
    block->units += gone->units;
    block->epoch = max_u64(block->epoch, gone->epoch);
    chain(block, gone->after);
    record_put(heap, gone);
}

static Block *merge_and_bin(Heap *heap, Block *block) {
    Bins *bins = &heap->bins[block->segment->size_class];
    if (block->after->binned) {
        bins_remove(bins, block->after);
        absorb_next(heap, block);
    }
    if (block->before->binned) {
        block = block->before;
        bins_remove(bins, block);
        absorb_next(heap, block);
    }
    bins_insert(bins, block);
    return block;
}

static Block *fast_bin_pop(Heap *heap, uint32_t units) {
    Block *block = heap->fast_bins[units];
    heap->fast_bins[units] = block->next;
    heap->fast_bin_depth[units]--;
    return block;
}

NOINLINE void heap_flush(Heap *heap) {
    for (uint32_t units = 1; units <= HEAP_FAST_BINS && heap->bytes[HEAP_SMALL]; units++)
        while (heap->fast_bins[units])
            merge_and_bin(heap, fast_bin_pop(heap, units));
}

/* ---- Requests ---- */

Fit heap_fit(uint64_t bytes, uint64_t alignment) {
    uint32_t units = (uint32_t)((bytes + HEAP_UNIT - 1) >> HEAP_UNIT_SHIFT);
    uint32_t padding = (uint32_t)(alignment >> HEAP_UNIT_SHIFT) - 1;
    /* A large alignment needs a large segment, where every block must be longer than a granule. */
    if (padding >= SMALL_UNITS && units <= SMALL_UNITS)
        units = SMALL_UNITS + 1;
    return (Fit){units, units + padding, units > SMALL_UNITS ? HEAP_LARGE : HEAP_SMALL};
}

static Block *find_whole(const Bins *bins, Fit fit) {
    Block *block = fit.size_class == HEAP_LARGE ? bins_find(bins, fit.padded) : NULL;
    return block && block->units - fit.padded <= block->units / WHOLE_SLACK ? block : NULL;
}

/* bins_find tries only the first hole in the request's own bin. So this searches that bin for a
 * hole that fits, and moves it to the front. */
static void promote_fit(Bins *bins, uint32_t units) {
    Block *block = bins->first[bin_of(units)];
    for (int looks = MAX_LOOKED; looks && block->units && block->units < units; looks--)
        block = block->next;
    if (block->units) {
        bins_remove(bins, block);
        bins_insert(bins, block);
    }
}

Block *holes_find(Bins bins[HEAP_CLASSES], Fit fit) {
    promote_fit(&bins[fit.size_class], fit.padded);
    promote_fit(&bins[HEAP_WHOLE], fit.padded);
    Block *block = bins_find(&bins[fit.size_class], fit.padded);
    return block ? block : find_whole(&bins[HEAP_WHOLE], fit);
}

static Block *carve(Heap *heap, Fit fit, uint64_t alignment) {
    Bins *bins = &heap->bins[fit.size_class];
    Block *block = bins_find(bins, fit.padded);
    if (UNLIKELY(!block) && fit.size_class == HEAP_SMALL) {
        heap_flush(heap);
        block = bins_find(bins, fit.padded);
    }
    if (UNLIKELY(!block || !records_reserve(heap, alignment > HEAP_UNIT ? 2 : 1)))
        return NULL;
    uint64_t lead = alignment > HEAP_UNIT ? -block_address(block) & (alignment - 1) : 0;
    return cut_out(heap, bins, block, (uint32_t)(lead >> HEAP_UNIT_SHIFT), fit.units);
}

static Block *take_whole(Heap *heap, Fit fit, uint64_t alignment) {
    Block *block = find_whole(&heap->bins[HEAP_WHOLE], fit);
    if (!block)
        return NULL;
    bins_remove(&heap->bins[HEAP_WHOLE], block);
    block->offset = (uint32_t)((-block->segment->base & (alignment - 1)) >> HEAP_UNIT_SHIFT);
    block->units -= block->offset;
    /* The rest of the chunk is of no use to any other request. */
    heap->free_bytes -= block->segment->bytes - fit.units * HEAP_UNIT;
    return block;
}

static Block **start_of(const Block *block) {
    return &block->segment->starts[block_granule(block)];
}

static Block *count_as_used(Heap *heap, Block *block, uint32_t units) {
    block->in_use = true;
    block->segment->used++;
    heap->free_bytes -= (uint64_t)units << HEAP_UNIT_SHIFT;
    return block;
}

Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment) {
    Fit fit = heap_fit(bytes, alignment);
    Block *block;
    if (fit.units <= HEAP_FAST_BINS && heap->fast_bins[fit.units] && alignment == HEAP_UNIT)
        block = fast_bin_pop(heap, fit.units);
    else
        block = carve(heap, fit, alignment);
    if (UNLIKELY(!block) && !(block = take_whole(heap, fit, alignment)))
        return NULL;
    return *start_of(block) = count_as_used(heap, block, fit.units);
}

/* The front is in no bin, so nothing merges with it. */
void heap_split_front(Heap *heap, Block *block, uint32_t units) {
    *start_of(block) = NULL;
    if (block->segment->size_class != HEAP_WHOLE) {
        Block *front = record_take(heap);
        *front = (Block){.segment = block->segment, .offset = block->offset, .units = units};
        chain(block->before, front);
        chain(front, block);
    }
    block->offset += units;
    block->units -= units;
    *start_of(block) = block;
}

void heap_join_front(Heap *heap, Block *block) {
    Block *front = block->before;
    if (block->segment->size_class == HEAP_WHOLE)
        return;
    *start_of(block) = NULL;
    block->offset = front->offset;
    block->units += front->units;
    chain(front->before, block);
    record_put(heap, front);
}

Block *heap_take(Heap *heap, Block *hole, uint64_t start, uint64_t end) {
    uint32_t lead = (uint32_t)((start - block_address(hole)) >> HEAP_UNIT_SHIFT);
    uint32_t units = (uint32_t)((end - start) >> HEAP_UNIT_SHIFT);
    Block *block = cut_out(heap, &heap->bins[hole->segment->size_class], hole, lead, units);
    return count_as_used(heap, block, units);
}

Block *heap_alloc_at(Heap *heap, SegmentLayout *segment, uint64_t address, uint64_t bytes) {
    Fit fit = heap_fit(bytes, HEAP_UNIT);
    uint64_t end = address + fit.units * HEAP_UNIT;
    heap_flush(heap);
    Block *block = segment->ends.after;
    while (block_end_address(block) <= address)
        block = block->after;
    if (segment->size_class != fit.size_class || !block->binned || end > block_end_address(block))
        return NULL;
    block = heap_take(heap, block, address, end);
    return *start_of(block) = block;
}

static NOINLINE void list_if_empty(Heap *heap, SegmentLayout *segment) {
    if (segment->used || segment->listed)
        return;
    segment->listed = true;
    list_append(&heap->empty, &segment->link);
}

static void unlist(Heap *heap, SegmentLayout *segment) {
    if (segment->listed)
        list_remove(&heap->empty, &segment->link);
    segment->listed = false;
}

Block *heap_free(Heap *heap, Block *block) {
    SegmentLayout *segment = block->segment;
    *start_of(block) = NULL;
    block->in_use = false;
    if (UNLIKELY(segment->size_class == HEAP_WHOLE)) {
        block->units += block->offset;
        block->offset = 0;
    }
    uint32_t units = block->units;
    if (UNLIKELY(!(--segment->used | segment->listed)))
        list_if_empty(heap, segment);
    heap->free_bytes += (uint64_t)units << HEAP_UNIT_SHIFT;
    if (units > HEAP_FAST_BINS || heap->fast_bin_depth[units] >= FAST_BIN_DEPTH)
        return merge_and_bin(heap, block);
    block->next = heap->fast_bins[units];
    heap->fast_bins[units] = block;
    heap->fast_bin_depth[units]++;
    return block;
}

void heap_put_back(Heap *heap, Block *block) {
    block->in_use = false;
    block->segment->used--;
    list_if_empty(heap, block->segment);
    heap->free_bytes += block_extent(block);
    merge_and_bin(heap, block);
}

/* ---- Segments ---- */

static void set_bounds(SegmentLayout *segment, uint64_t base, uint64_t end) {
    segment->base = base;
    segment->bytes = end - base;
    segment->recent = (uint32_t)((base - segment->chunk_base) >> segment->shift);
    segment->granule_end = segment->size_class == HEAP_WHOLE
                               ? 1
                               : (uint32_t)((end - segment->chunk_base) >> segment->shift);
}

SegmentLayout layout_of_chunk(uint64_t base, uint64_t bytes, HeapClass size_class) {
    static const uint8_t shifts[] = {HEAP_UNIT_SHIFT, LARGE_SHIFT, WHOLE_SHIFT};
    return (SegmentLayout){.chunk_base = base,
                           .shift = shifts[size_class],
                           .size_class = (uint8_t)size_class,
                           .base = base,
                           .bytes = bytes};
}

static bool holds(const Block *block, uint64_t address) {
    return block && (address - block_address(block)) >> HEAP_UNIT_SHIFT < block->units;
}

Block *layout_find(SegmentLayout *segment, uint64_t address) {
    uint64_t first = (segment->base - segment->chunk_base) >> segment->shift;
    uint64_t end =
        min_u64(((address - segment->chunk_base) >> segment->shift) + 1, segment->granule_end);
    /* Finding a large block's start means a long walk back through the granules. The same block
     * tends to be asked for again, so try the last one first. */
    Block *block = segment->recent < end ? segment->starts[segment->recent] : NULL;
    if (holds(block, address))
        return block;
    /* A small block is short, so there is no need to look far back for its start. */
    if (segment->size_class == HEAP_SMALL)
        first = max_u64(first, sub_sat(end, SMALL_UNITS + 1));
    for (uint64_t granule = end; granule-- > first;) {
        block = segment->starts[granule];
        if (block && block_address(block) <= address) {
            segment->recent = granule + 1 < end ? (uint32_t)granule : segment->recent;
            return holds(block, address) ? block : NULL;
        }
    }
    return NULL;
}

/* Makes the segment consist of the blocks from first to last, and sets its bounds to match. */
static void set_blocks(SegmentLayout *segment, Block *first, Block *last) {
    chain(&segment->ends, first);
    chain(last, &segment->ends);
    set_bounds(segment, block_address(first), block_end_address(last));
}

void heap_attach(Heap *heap, SegmentLayout *segment, uint64_t epoch) {
    Block *hole = record_take(heap);
    *hole = (Block){.segment = segment,
                    .offset = (uint32_t)((segment->base - segment->chunk_base) >> HEAP_UNIT_SHIFT),
                    .units = (uint32_t)(segment->bytes >> HEAP_UNIT_SHIFT),
                    .epoch = epoch};
    set_blocks(segment, hole, hole);
    bins_insert(&heap->bins[segment->size_class], hole);
    list_if_empty(heap, segment);
    heap->free_bytes += segment->bytes;
    heap->bytes[segment->size_class] += segment->bytes;
}

void heap_detach(Heap *heap, SegmentLayout *segment) {
    record_put(heap, segment->ends.after);
    unlist(heap, segment);
    segment->ends.after = NULL;
    segment->used = segment->granule_end = 0;
    heap->bytes[segment->size_class] -= segment->bytes;
}

/* Whether fewer blocks lie from `down` to its segment's start than from `up` to its segment's end.
 * It walks both ways at once, so it takes only as many steps as the shorter side has. */
static bool has_fewer_below(const Block *down, const Block *up) {
    for (; down->segment && up->segment; up = up->after)
        down = down->before;
    return !down->segment;
}

static void move_blocks(Block *first, const Block *last, SegmentLayout *to) {
    for (Block *block = first; block != last->after; block = block->after) {
        block->segment->used -= block->in_use;
        to->used += block->in_use;
        block->segment = to;
    }
}

void heap_divide(Heap *heap, Block *block, SegmentLayout *other) {
    SegmentLayout *segment = block->segment;
    Block *first = segment->ends.after;
    Block *last = segment->ends.before;
    Block *before = block->before;
    bool lower_moves = has_fewer_below(before, block);
    move_blocks(lower_moves ? first : block, lower_moves ? before : last, other);
    set_blocks(lower_moves ? other : segment, first, before);
    set_blocks(lower_moves ? segment : other, block, last);
    list_if_empty(heap, segment);
    list_if_empty(heap, other);
}

SegmentLayout *heap_join(Heap *heap, SegmentLayout *lower, SegmentLayout *higher) {
    Block *before = lower->ends.before;
    Block *after = higher->ends.after;
    SegmentLayout *gone = has_fewer_below(before, after) ? lower : higher;
    SegmentLayout *kept = gone == lower ? higher : lower;
    move_blocks(gone->ends.after, gone->ends.before, kept);
    unlist(heap, gone);
    set_blocks(kept, lower->ends.after, higher->ends.before);
    chain(before, after);
    if (before->binned && after->binned) {
        bins_remove(&heap->bins[kept->size_class], after);
        merge_and_bin(heap, after);
    }
    return kept;
}

List *heap_empty_segments(Heap *heap) {
    heap_flush(heap);
    LIST_FOR_EACH (SegmentLayout, segment, &heap->empty)
        if (segment->used)
            unlist(heap, segment);
    return &heap->empty;
}
