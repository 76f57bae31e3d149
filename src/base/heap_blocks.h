/* The steps that a heap is built from. Only heap.c and heap_range.c use them. */
#pragma once

#include "base/heap_types.h"

/* The granule of a span for large blocks, which are all longer than this. */
#define LARGE_SHIFT 19

/* ---- Records ---- */

static inline void record_put(Heap *heap, Block *record) {
    record->next = heap->unused_records;
    heap->unused_records = record;
}

static inline Block *record_take(Heap *heap) {
    Block *record = heap->unused_records;
    heap->unused_records = record->next;
    return record;
}

/* Adds a batch of unused records, or returns false. */
bool heap_add_records(Heap *heap);
void heap_free_records(Heap *heap);

static inline bool records_reserve(Heap *heap, int count) {
    for (const Block *record = heap->unused_records; count > 0; count--, record = record->next)
        if (UNLIKELY(!record))
            return heap_add_records(heap);
    return true;
}

/* ---- Bins ---- */

static inline unsigned bin_of(uint32_t units) {
    unsigned shift = highest_bit(units | HEAP_STEPS) - HEAP_STEP_SHIFT;
    return (shift << HEAP_STEP_SHIFT) + (units >> shift);
}

static inline void bins_insert(Bins *bins, Block *block) {
    unsigned bin = bin_of(block->units);
    block->binned = true;
    block->bin = bin;
    block->from = &bins->first[bin];
    block->next = bins->first[bin];
    block->next->from = &block->next;
    bins->first[bin] = block;
    bins->steps[bin / HEAP_STEPS] |= 1U << bin % HEAP_STEPS;
    bins->levels |= 1U << bin / HEAP_STEPS;
}

static inline void bins_remove(Heap *heap, Bins *bins, Block *block) {
    unsigned bin = block->bin;
    unsigned level = bin / HEAP_STEPS;
    block->binned = false;
    block->next->from = block->from;
    *block->from = block->next;
    bins->steps[level] &= ~((uint32_t)(bins->first[bin] == &heap->sentinel) << bin % HEAP_STEPS);
    bins->levels &= ~((uint32_t)!bins->steps[level] << level);
}

/* ---- Splitting and merging ---- */

/* Shortens a block to that many units, and returns the rest as a new block. */
static inline Block *split(Heap *heap, Block *block, uint32_t units) {
    Block *rest = record_take(heap);
    rest->span = block->span;
    rest->offset = block->offset + units;
    rest->units = block->units - units;
    rest->before = block;
    rest->after = block->after;
    rest->binned = false;
    rest->after->before = rest;
    block->after = rest;
    block->units = units;
    return rest;
}

/* Takes that many units out of a binned block, after its first lead units. The rest stays binned.
 */
static inline Block *cut_out(Heap *heap, Bins *bins, Block *block, uint32_t lead, uint32_t units) {
    bins_remove(heap, bins, block);
    if (lead) {
        block = split(heap, block, lead);
        bins_insert(bins, block->before);
    }
    if (block->units > units)
        bins_insert(bins, split(heap, block, units));
    return block;
}

static inline void absorb_next(Heap *heap, Block *block) {
    Block *gone = block->after;
    block->units += gone->units;
    block->after = gone->after;
    block->after->before = block;
    record_put(heap, gone);
}

static inline void merge_and_bin(Heap *heap, Block *block) {
    Bins *bins = &heap->bins[block->span->size_class];
    if (block->after->binned) {
        bins_remove(heap, bins, block->after);
        absorb_next(heap, block);
    }
    if (block->before->binned) {
        block = block->before;
        bins_remove(heap, bins, block);
        absorb_next(heap, block);
    }
    bins_insert(bins, block);
}

/* ---- Spans ---- */

/* The first gives a span its table and one block, which is in no list, or returns false. The second
 * takes them away. */
bool heap_begin_span(Heap *heap, Span *span, HeapClass size_class);
void heap_end_span(Heap *heap, Span *span);
