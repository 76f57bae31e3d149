#include "base/heap_range.h"

#include "base/heap_blocks.h"

static uint32_t units_in(uint64_t bytes) {
    return (uint32_t)(bytes >> HEAP_UNIT_SHIFT);
}

static void gaps_insert(Heap *heap, Block *block) {
    block->is_gap = true;
    block->from = &heap->gaps;
    block->next = heap->gaps;
    block->next->from = &block->next;
    heap->gaps = block;
}

static void gaps_remove(Block *block) {
    block->is_gap = false;
    block->next->from = block->from;
    *block->from = block->next;
}

bool heap_add_range(Heap *heap, Span *span) {
    if (!heap_begin_span(heap, span, HEAP_LARGE))
        return false;
    span->is_range = true;
    span->used = 1; /* so that it is never listed as idle */
    gaps_insert(heap, span->first);
    return true;
}

Block *heap_alloc_thoroughly(Heap *heap, uint64_t bytes, uint64_t alignment) {
    Fit fit = heap_fit(bytes, alignment);
    Bins *bins = &heap->bins[fit.size_class];
    Block *block = bins->first[bin_of(fit.padded)];
    while (block != &heap->sentinel && block->units < fit.padded)
        block = block->next;
    /* heap_alloc tries the first of the bin. */
    if (block != &heap->sentinel) {
        bins_remove(heap, bins, block);
        bins_insert(bins, block);
    }
    return heap_alloc(heap, bytes, alignment);
}

bool heap_prepare_claim(Heap *heap) {
    return records_reserve(heap, 2);
}

/* ---- Growing ---- */

static uint64_t free_extent(const Block *block) {
    return block->binned ? block_extent(block) : 0;
}

/* How much of a gap must be filled for a request, beside the larger of its free neighbours or
 * between both. Returns UINT64_MAX if all of it is too little. */
static uint64_t lack_at(const Block *gap, uint64_t needed) {
    uint64_t before = free_extent(gap->before);
    uint64_t after = free_extent(gap->after);
    if (before + block_extent(gap) + after < needed)
        return UINT64_MAX;
    return min_u64(round_up(max_u64(sub_sat(needed, max_u64(before, after)), 1), MIN_PAGE),
                   block_extent(gap));
}

Block *heap_claim_gap(Heap *heap, Fit fit, uint64_t step_bytes) {
    Block *best = NULL;
    uint64_t least = UINT64_MAX;
    for (Block *gap = heap->gaps; gap != &heap->sentinel; gap = gap->next) {
        uint64_t lack = lack_at(gap, fit.padded * HEAP_UNIT);
        /* Among equals the smallest gap is best, which keeps the large ones for large blocks. */
        if (lack < least || (best && lack == least && gap->units < best->units)) {
            least = lack;
            best = gap;
        }
    }
    if (!best)
        return NULL;
    uint32_t units = units_in(min_u64(round_up(least, step_bytes), block_extent(best)));
    if (units < best->units && free_extent(best->after) > free_extent(best->before))
        return split(heap, best, best->units - units);
    gaps_remove(best);
    if (units < best->units)
        gaps_insert(heap, split(heap, best, units));
    return best;
}

void heap_fill(Heap *heap, Block *claim) {
    heap->free_bytes += block_extent(claim);
    heap->span_bytes[HEAP_LARGE] += block_extent(claim);
    merge_and_bin(heap, claim);
}

/* ---- Shrinking ---- */

Block *heap_next_free(const Heap *heap, const Block *after) {
    const Bins *bins = &heap->bins[HEAP_LARGE];
    Block *block = after ? after->next : NULL;
    unsigned bin = after ? after->bin : (highest_bit(bins->levels | 1) + 1) * HEAP_STEPS;
    while ((!block || block == &heap->sentinel) && bin > bin_of(units_in(MIN_PAGE)))
        block = bins->first[--bin];
    return block == &heap->sentinel ? NULL : block;
}

Block *heap_claim_free(Heap *heap, Block *block, uint64_t start, uint64_t end) {
    block = cut_out(heap, &heap->bins[HEAP_LARGE], block, units_in(start - block_address(block)),
                    units_in(end - start));
    heap->free_bytes -= end - start;
    heap->span_bytes[HEAP_LARGE] -= end - start;
    return block;
}

bool heap_vacate(Heap *heap, Block *claim) {
    if (claim->after->is_gap) {
        gaps_remove(claim->after);
        absorb_next(heap, claim);
    }
    if (claim->before->is_gap) {
        claim = claim->before;
        gaps_remove(claim);
        absorb_next(heap, claim);
    }
    bool whole = block_extent(claim) == claim->span->bytes;
    if (whole)
        heap_end_span(heap, claim->span);
    else
        gaps_insert(heap, claim);
    return whole;
}
