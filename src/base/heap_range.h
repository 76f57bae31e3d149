/* Ranges: spans that are much larger than the memory behind them.
 *
 * An expandable pool keeps its large blocks in a range. A part of it with no memory is a gap. The
 * rest is ordinary blocks, so heap_alloc and heap_free know nothing of ranges. Mapping and
 * unmapping are done with no lock held, so a part is first claimed, which keeps it from any other
 * use:
 *
 *          heap_claim_gap              heap_fill
 *   gap  ------------------> claimed ------------------> free
 *        <------------------         <------------------
 *           heap_vacate                heap_claim_free
 *
 * A range is never idle, and only its filled parts count in the heap's bytes. */
#pragma once

#include "base/heap.h"

/* Gaps and claims begin and end at multiples of this. */
#define MIN_PAGE (2 * MIB)

/* Adds a span whose base and bytes are set, as one gap. */
bool heap_add_range(Heap *heap, Span *span);

/* Does heap_alloc, but also looks at the free blocks that are too near the request's size for
 * heap_alloc to try them all. */
Block *heap_alloc_thoroughly(Heap *heap, uint64_t bytes, uint64_t alignment);

/* Makes sure that the next claim has its records, or returns false. */
bool heap_prepare_claim(Heap *heap);

/* Claims the smallest part of a gap whose filling makes room for a request, rounded up to a
 * multiple of step_bytes where the gap allows. Returns null if no gap will do. */
Block *heap_claim_gap(Heap *heap, Fit fit, uint64_t step_bytes);

/* Walks the free blocks that could hold a page, from the largest bin down, starting from null. The
 * walk may go on from a block after earlier ones have been claimed. */
Block *heap_next_free(const Heap *heap, const Block *after);

/* Claims the addresses from start up to end, which lie in a free block. */
Block *heap_claim_free(Heap *heap, Block *block, uint64_t start, uint64_t end);

void heap_fill(Heap *heap, Block *claim);

/* If that leaves the whole range one gap, this removes it from the heap and returns true. */
bool heap_vacate(Heap *heap, Block *claim);

static inline uint64_t block_extent(const Block *block) {
    return (uint64_t)block->units << HEAP_UNIT_SHIFT;
}
