#include "base/heap.h"

#include "base/heap_blocks.h"

#define SMALL_UNITS (1U << (LARGE_SHIFT - HEAP_UNIT_SHIFT))
/* A whole span serves a request that leaves no more than this fraction of it unused. */
#define WHOLE_SLACK    32
#define FAST_BIN_DEPTH 8

/* ---- Finding a free block ---- */

/* Trying the request's own bin first finds a block just freed at the same size, which rounding
 * up to the next bin would miss. */
static Block *bins_find(const Bins *bins, uint32_t units) {
    unsigned bin = bin_of(units);
    bin += bins->first[bin]->units < units;
    unsigned level = bin / HEAP_STEPS;
    uint32_t here = bins->steps[level] & (~0U << bin % HEAP_STEPS);
    /* If this level has no bin that fits, take the first bin of the next level that has any. Masks
     * do this without a branch. */
    uint32_t none_here = !here;
    uint32_t levels = bins->levels & (~none_here << level);
    if (UNLIKELY(!levels))
        return NULL;
    level = lowest_bit(levels);
    uint32_t steps = here | (bins->steps[level] & (0U - none_here));
    return bins->first[level * HEAP_STEPS + lowest_bit(steps)];
}

static Block *fast_bin_pop(Heap *heap, uint32_t units) {
    Block *block = heap->fast_bins[units];
    heap->fast_bins[units] = block->next;
    heap->fast_bin_depth[units]--;
    return block;
}

static NOINLINE void fast_bins_flush(Heap *heap) {
    for (uint32_t units = 1; units <= HEAP_FAST_BINS; units++)
        while (heap->fast_bins[units])
            merge_and_bin(heap, fast_bin_pop(heap, units));
}

/* ---- Requests ---- */

Fit heap_fit(uint64_t bytes, uint64_t alignment) {
    uint32_t units = (uint32_t)((bytes + HEAP_UNIT - 1) >> HEAP_UNIT_SHIFT);
    uint32_t padding = (uint32_t)(alignment >> HEAP_UNIT_SHIFT) - 1;
    /* A large alignment needs a large span, where every block must be longer than a granule. */
    if (padding >= SMALL_UNITS && units <= SMALL_UNITS)
        units = SMALL_UNITS + 1;
    return (Fit){units, units + padding, units > SMALL_UNITS ? HEAP_LARGE : HEAP_SMALL};
}

static Block *carve(Heap *heap, Fit fit, uint64_t alignment) {
    Bins *bins = &heap->bins[fit.size_class];
    Block *block = bins_find(bins, fit.padded);
    if (UNLIKELY(!block) && fit.size_class == HEAP_SMALL) {
        fast_bins_flush(heap);
        block = bins_find(bins, fit.padded);
    }
    if (UNLIKELY(!block || !records_reserve(heap, alignment > HEAP_UNIT ? 2 : 1)))
        return NULL;
    uint64_t lead = alignment > HEAP_UNIT ? -block_address(block) & (alignment - 1) : 0;
    return cut_out(heap, bins, block, (uint32_t)(lead >> HEAP_UNIT_SHIFT), fit.units);
}

static Block *take_whole(Heap *heap, Fit fit, uint64_t alignment) {
    Bins *bins = &heap->bins[HEAP_WHOLE];
    Block *block = fit.size_class == HEAP_LARGE ? bins_find(bins, fit.padded) : NULL;
    if (!block || block->units - fit.padded > block->units / WHOLE_SLACK)
        return NULL;
    bins_remove(heap, bins, block);
    block->offset = (uint32_t)((-block->span->base & (alignment - 1)) >> HEAP_UNIT_SHIFT);
    block->units -= block->offset;
    /* The rest of the span is of no use to any other request. */
    heap->free_bytes -= block->span->bytes - fit.units * HEAP_UNIT;
    return block;
}

static Block **start_of(const Block *block) {
    return &block->span->starts[block_granule(block)];
}

static Block *hand_out(Heap *heap, Block *block, uint32_t units) {
    *start_of(block) = block;
    block->span->used++;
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
    return hand_out(heap, block, fit.units);
}

Block *heap_alloc_at(Heap *heap, Span *span, uint64_t address, uint64_t bytes) {
    Fit fit = heap_fit(bytes, HEAP_UNIT);
    uint64_t offset = (address - span->base) >> HEAP_UNIT_SHIFT;
    fast_bins_flush(heap);
    Block *block = span->first;
    while (block->offset + block->units <= offset)
        block = block->after;
    if (span->size_class != fit.size_class || !block->binned ||
        offset + fit.units > block->offset + block->units)
        return NULL;
    Bins *bins = &heap->bins[fit.size_class];
    return hand_out(heap, cut_out(heap, bins, block, (uint32_t)offset - block->offset, fit.units),
                    fit.units);
}

static NOINLINE void list_as_idle(Heap *heap, Span *span) {
    span->listed = true;
    list_append(&heap->idle, &span->link);
}

void heap_free(Heap *heap, Block *block) {
    Span *span = block->span;
    *start_of(block) = NULL;
    if (UNLIKELY(span->size_class == HEAP_WHOLE)) {
        block->units += block->offset;
        block->offset = 0;
    }
    uint32_t units = block->units;
    if (UNLIKELY(!(--span->used | span->listed)))
        list_as_idle(heap, span);
    heap->free_bytes += (uint64_t)units << HEAP_UNIT_SHIFT;
    if (units <= HEAP_FAST_BINS && heap->fast_bin_depth[units] < FAST_BIN_DEPTH) {
        block->next = heap->fast_bins[units];
        heap->fast_bins[units] = block;
        heap->fast_bin_depth[units]++;
    } else {
        merge_and_bin(heap, block);
    }
}

static bool holds(const Block *block, uint64_t address) {
    return (address - block_address(block)) >> HEAP_UNIT_SHIFT < block->units;
}

Block *span_find(Span *span, uint64_t address) {
    /* Finding a large block's start means a long walk back through the granules. The same block
     * tends to be asked for again, so try the last one first. */
    Block *block = span->starts[span->recent];
    if (block && holds(block, address))
        return block;
    uint64_t granule = (address - span->base) >> span->shift;
    /* A small block is short, so there is no need to look far back for its start. */
    uint64_t reach =
        span->size_class == HEAP_SMALL && granule > SMALL_UNITS ? SMALL_UNITS : granule;
    for (uint64_t back = 0; back <= reach; back++) {
        block = span->starts[granule - back];
        if (block && block_address(block) <= address) {
            span->recent = back ? (uint32_t)(granule - back) : span->recent;
            return holds(block, address) ? block : NULL;
        }
    }
    return NULL;
}

Block *span_next(const Span *span, const Block *after) {
    /* The sentinel has no span. */
    for (Block *block = after ? after->after : span->first; block && block->span;
         block = block->after)
        if (*start_of(block) == block)
            return block;
    return NULL;
}

/* ---- Spans ---- */

bool heap_add(Heap *heap, Span *span, HeapClass size_class) {
    if (!heap_begin_span(heap, span, size_class))
        return false;
    bins_insert(&heap->bins[size_class], span->first);
    list_as_idle(heap, span);
    heap->free_bytes += span->bytes;
    heap->span_bytes[size_class] += span->bytes;
    heap->peak_small_bytes = max_u64(heap->peak_small_bytes, heap->span_bytes[HEAP_SMALL]);
    heap->peak_large_bytes = max_u64(heap->peak_large_bytes, heap_large_bytes(heap));
    return true;
}

void heap_remove(Heap *heap, Span *span) {
    if (span->first->after != &heap->sentinel || !span->first->binned)
        fast_bins_flush(heap);
    bins_remove(heap, &heap->bins[span->size_class], span->first);
    heap_end_span(heap, span);
    list_remove(&heap->idle, &span->link);
    heap->free_bytes -= span->bytes;
    heap->span_bytes[span->size_class] -= span->bytes;
    if (!heap->span_bytes[HEAP_SMALL])
        heap->peak_small_bytes = min_u64(heap->peak_small_bytes, HEAP_MIN_SPAN);
    if (!heap_large_bytes(heap))
        heap->peak_large_bytes = min_u64(heap->peak_large_bytes, HEAP_MIN_SPAN);
}

static void unlist(Heap *heap, Span *span) {
    span->listed = false;
    list_remove(&heap->idle, &span->link);
}

List *heap_idle_spans(Heap *heap) {
    LIST_FOR_EACH (Span, span, &heap->idle)
        if (span->used)
            unlist(heap, span);
    return &heap->idle;
}

Span *heap_next_idle(Heap *heap, const Span *after) {
    Span *span;
    while ((span = after ? LIST_NEXT(Span, after) : LIST_FIRST(Span, &heap->idle)) && span->used)
        unlist(heap, span);
    return span;
}

void heap_init(Heap *heap) {
    heap->gaps = &heap->sentinel;
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++)
        for (unsigned bin = 0; bin < HEAP_LEVELS * HEAP_STEPS; bin++)
            heap->bins[size_class].first[bin] = &heap->sentinel;
}

void heap_destroy(Heap *heap) {
    heap_free_records(heap);
}
