#include "base/heap.h"

#include <stdlib.h>

#define LARGE_SHIFT 19
#define SMALL_UNITS (1U << (LARGE_SHIFT - HEAP_UNIT_SHIFT))
#define LARGE_SPAN  (64 * MIB)
/* The driver's pools reserve memory in steps of this. */
#define SPAN_STEP    (32 * MIB)
#define FRUGAL_STEP  (64 * KIB)
#define SHELF_DEPTH  8
#define CHUNK_BLOCKS 127

typedef struct Chunk {
    Block blocks[CHUNK_BLOCKS];
    struct Chunk *next;
} Chunk;

/* ---- Records ---- */

static void record_put(Heap *heap, Block *record) {
    record->next = heap->spare;
    heap->spare = record;
}

static Block *record_take(Heap *heap) {
    Block *record = heap->spare;
    heap->spare = record->next;
    return record;
}

static NOINLINE bool records_add(Heap *heap) {
    Chunk *chunk = os_record_alloc(sizeof *chunk);
    if (!chunk)
        return false;
    chunk->next = heap->chunks;
    heap->chunks = chunk;
    for (int i = CHUNK_BLOCKS - 1; i >= 0; i--)
        record_put(heap, &chunk->blocks[i]);
    return true;
}

static bool records_reserve(Heap *heap, int count) {
    for (const Block *record = heap->spare; count > 0; count--, record = record->next)
        if (UNLIKELY(!record))
            return records_add(heap);
    return true;
}

/* ---- Bins ---- */

static unsigned bin_of(uint32_t units) {
    unsigned shift = highest_bit(units | HEAP_STEPS) - HEAP_STEP_SHIFT;
    return (shift << HEAP_STEP_SHIFT) + (units >> shift);
}

static void bins_insert(Bins *bins, Block *block) {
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

static void bins_remove(Heap *heap, Bins *bins, Block *block) {
    unsigned bin = block->bin;
    unsigned level = bin / HEAP_STEPS;
    block->binned = false;
    block->next->from = block->from;
    *block->from = block->next;
    bins->steps[level] &= ~((uint32_t)(bins->first[bin] == &heap->edge) << bin % HEAP_STEPS);
    bins->levels &= ~((uint32_t)!bins->steps[level] << level);
}

/* Trying the request's own bin first finds a block just freed at the same size, which rounding
 * up to the next bin would miss. */
static Block *bins_find(const Bins *bins, uint32_t units) {
    unsigned bin = bin_of(units);
    bin += bins->first[bin]->units < units;
    unsigned level = bin / HEAP_STEPS;
    uint32_t here = bins->steps[level] & (~0U << bin % HEAP_STEPS);
    /* With nothing in this level, take the first step of the next that has any. No branches. */
    uint32_t none_here = !here;
    uint32_t levels = bins->levels & (~none_here << level);
    if (UNLIKELY(!levels))
        return NULL;
    level = lowest_bit(levels);
    uint32_t steps = here | (bins->steps[level] & (0U - none_here));
    return bins->first[level * HEAP_STEPS + lowest_bit(steps)];
}

/* ---- Splitting and merging ---- */

/* Cuts the block after its first units, and returns the rest. */
static Block *split(Heap *heap, Block *block, uint32_t units) {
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

static void absorb_next(Heap *heap, Block *block) {
    Block *gone = block->after;
    block->units += gone->units;
    block->after = gone->after;
    block->after->before = block;
    record_put(heap, gone);
}

static void merge_and_bin(Heap *heap, Block *block) {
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

static Block *shelf_take(Heap *heap, uint32_t units) {
    Block *block = heap->shelves[units];
    heap->shelves[units] = block->next;
    heap->shelf_depth[units]--;
    return block;
}

static NOINLINE void shelves_clear(Heap *heap) {
    for (uint32_t units = 1; units <= HEAP_SHELVES; units++)
        while (heap->shelves[units])
            merge_and_bin(heap, shelf_take(heap, units));
}

/* ---- Requests ---- */

typedef struct Request {
    uint32_t units;  /* of the block */
    uint32_t padded; /* of a free block that is sure to hold it, aligned */
    HeapClass size_class;
} Request;

static Request request_of(uint64_t bytes, uint64_t alignment) {
    uint32_t units = (uint32_t)((bytes + HEAP_UNIT - 1) >> HEAP_UNIT_SHIFT);
    uint32_t padding = (uint32_t)(alignment >> HEAP_UNIT_SHIFT) - 1;
    if (padding >= SMALL_UNITS && units <= SMALL_UNITS)
        units = SMALL_UNITS + 1;
    return (Request){units, units + padding, units > SMALL_UNITS ? HEAP_LARGE : HEAP_SMALL};
}

static Block *carve(Heap *heap, Request request, uint64_t alignment) {
    Bins *bins = &heap->bins[request.size_class];
    Block *block = bins_find(bins, request.padded);
    if (UNLIKELY(!block) && request.size_class == HEAP_SMALL) {
        shelves_clear(heap);
        block = bins_find(bins, request.padded);
    }
    if (UNLIKELY(!block || !records_reserve(heap, alignment > HEAP_UNIT ? 2 : 1)))
        return NULL;
    bins_remove(heap, bins, block);
    uint64_t lead = alignment > HEAP_UNIT ? -block_address(block) & (alignment - 1) : 0;
    if (lead) {
        block = split(heap, block, (uint32_t)(lead >> HEAP_UNIT_SHIFT));
        bins_insert(bins, block->before);
    }
    if (block->units > request.units)
        bins_insert(bins, split(heap, block, request.units));
    return block;
}

static Block **start_of(const Block *block) {
    return &block->span->starts[block_granule(block)];
}

Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment) {
    Request request = request_of(bytes, alignment);
    Block *block;
    if (request.units <= HEAP_SHELVES && heap->shelves[request.units] && alignment == HEAP_UNIT)
        block = shelf_take(heap, request.units);
    else
        block = carve(heap, request, alignment);
    if (UNLIKELY(!block))
        return NULL;
    *start_of(block) = block;
    block->span->used++;
    heap->free_bytes -= (uint64_t)request.units << HEAP_UNIT_SHIFT;
    return block;
}

void heap_free(Heap *heap, Block *block) {
    uint32_t units = block->units;
    *start_of(block) = NULL;
    block->span->used--;
    heap->free_bytes += (uint64_t)units << HEAP_UNIT_SHIFT;
    if (units <= HEAP_SHELVES && heap->shelf_depth[units] < SHELF_DEPTH) {
        block->next = heap->shelves[units];
        heap->shelves[units] = block;
        heap->shelf_depth[units]++;
    } else {
        merge_and_bin(heap, block);
    }
}

static bool holds(const Block *block, uint64_t address) {
    return (address - block_address(block)) >> HEAP_UNIT_SHIFT < block->units;
}

Block *span_find(Span *span, uint64_t address) {
    /* The walk back is long in a large block, which tends to be asked for again. */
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
    for (uint64_t granule = after ? block_granule(after) + 1 : 0;
         span->used && granule < span_granules(span); granule++)
        if (span->starts[granule])
            return span->starts[granule];
    return NULL;
}

/* ---- Spans ---- */

static uint64_t frugal_span(uint64_t needed) {
    return round_up(greater(needed, HEAP_LEAST_SPAN), FRUGAL_STEP);
}

Growth heap_plan(const Heap *heap, uint64_t bytes, uint64_t alignment, bool frugal) {
    Request request = request_of(bytes, alignment);
    Growth growth = {request.size_class, HEAP_LEAST_SPAN, HEAP_LEAST_SPAN, 0};
    if (request.size_class == HEAP_LARGE) {
        uint64_t needed = (uint64_t)request.padded << HEAP_UNIT_SHIFT;
        growth.least_bytes = round_up(needed, HEAP_LEAST_SPAN);
        growth.bytes = needed < LARGE_SPAN ? LARGE_SPAN : round_up(needed, SPAN_STEP);
        if (frugal) {
            /* Room for a whole number of such blocks leaves nothing over. */
            uint64_t count = lesser(heap->span_bytes[HEAP_LARGE] / 8, LARGE_SPAN) / needed;
            growth.least_bytes = frugal_span(needed);
            growth.bytes = frugal_span(needed * greater(count, 1));
        }
    }
    /* The classes would take the same memory from each other for ever, each time at the cost of
     * mapping it again, unless one gives way only when the other reaches a new peak. */
    uint64_t total = round_up(heap->span_bytes[request.size_class] + growth.bytes, SPAN_STEP);
    uint64_t peak = heap->peak_span_bytes[request.size_class];
    if (total > peak)
        growth.other_bytes = total - peak;
    return growth;
}

bool heap_add(Heap *heap, Span *span, HeapClass size_class) {
    span->shift = size_class == HEAP_SMALL ? HEAP_UNIT_SHIFT : LARGE_SHIFT;
    if (!records_reserve(heap, 3))
        return false;
    span->starts = calloc(span_granules(span), sizeof(Block *));
    if (!span->starts)
        return false;
    span->size_class = (uint8_t)size_class;
    span->used = span->recent = 0;
    span->first = record_take(heap);
    *span->first = (Block){.span = span,
                           .units = (uint32_t)(span->bytes >> HEAP_UNIT_SHIFT),
                           .before = &heap->edge,
                           .after = &heap->edge};
    bins_insert(&heap->bins[size_class], span->first);
    list_append(&heap->spans, &span->link);
    heap->free_bytes += span->bytes;
    heap->span_bytes[size_class] += span->bytes;
    if (heap->peak_span_bytes[size_class] < heap->span_bytes[size_class])
        heap->peak_span_bytes[size_class] = round_up(heap->span_bytes[size_class], SPAN_STEP);
    return true;
}

void heap_remove(Heap *heap, Span *span) {
    if (span->first->after != &heap->edge || !span->first->binned)
        shelves_clear(heap);
    bins_remove(heap, &heap->bins[span->size_class], span->first);
    record_put(heap, span->first);
    list_remove(&heap->spans, &span->link);
    heap->free_bytes -= span->bytes;
    heap->span_bytes[span->size_class] -= span->bytes;
    if (!heap->span_bytes[span->size_class])
        heap->peak_span_bytes[span->size_class] = 0;
    free((void *)span->starts);
    span->starts = NULL;
    span->first = NULL;
}

void heap_init(Heap *heap) {
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++)
        for (unsigned bin = 0; bin < HEAP_LEVELS * HEAP_STEPS; bin++)
            heap->bins[size_class].first[bin] = &heap->edge;
}

void heap_destroy(Heap *heap) {
    while (heap->chunks) {
        Chunk *chunk = heap->chunks;
        heap->chunks = chunk->next;
        os_record_free(chunk);
    }
}
