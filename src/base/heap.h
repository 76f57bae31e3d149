/* Splits and merges blocks inside spans of addresses in constant time, by two-level segregated
 * fit. It is pure bookkeeping: it calls no driver, takes no lock and never touches the memory. */
#pragma once

#include "base/heap_types.h"

/* What a request needs of a heap. */
typedef struct Fit {
    uint32_t units;       /* of the block */
    uint32_t padded;      /* the size of free block that holds it at any offset, once aligned */
    HeapClass size_class; /* HEAP_SMALL or HEAP_LARGE */
} Fit;

Fit heap_fit(uint64_t bytes, uint64_t alignment);

/* Makes a zeroed heap ready for use. */
void heap_init(Heap *heap);

/* bytes is 1 to HEAP_MAX_BYTES; alignment is a power of two, HEAP_UNIT to HEAP_MAX_ALIGN. Returns
 * null if nothing fits, or there is no memory for records. */
Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment);
void heap_free(Heap *heap, Block *block);

/* Allocates at an address of a span that is not whole. Returns null if those bytes are not all
 * free, or the span is for blocks of the other size. heap_prepare_claim comes first. */
Block *heap_alloc_at(Heap *heap, Span *span, uint64_t address, uint64_t bytes);

/* Adds a span whose base and bytes are set. If this succeeds, the request that it was planned for
 * cannot fail. */
bool heap_add(Heap *heap, Span *span, HeapClass size_class);

/* Removes a span that has no block in use. */
void heap_remove(Heap *heap, Span *span);

/* Walks the spans that have no block in use. The body may remove the span that it is given. */
#define HEAP_FOR_EACH_IDLE(span, heap) LIST_FOR_EACH (Span, span, heap_idle_spans(heap))
List *heap_idle_spans(Heap *heap);

/* The next of those spans, or the first if after is null. Returns null at the end. */
Span *heap_next_idle(Heap *heap, const Span *after);

/* Frees the records of a heap that has no spans. */
void heap_destroy(Heap *heap);

/* The block in use around an address of the span, or null. */
Block *span_find(Span *span, uint64_t address);

/* The next block in use in the span, or the first if after is null. Returns null at the end. */
Block *span_next(const Span *span, const Block *after);

/* The size of the spans for large blocks, and of all spans. */
static inline uint64_t heap_large_bytes(const Heap *heap) {
    return heap->span_bytes[HEAP_LARGE] + heap->span_bytes[HEAP_WHOLE];
}

static inline uint64_t heap_bytes(const Heap *heap) {
    return heap->span_bytes[HEAP_SMALL] + heap_large_bytes(heap);
}

/* Whether freeing one more of the span's blocks could leave memory that the heap can give up. */
static inline bool span_is_nearly_idle(const Span *span) {
    return span->used == 1 || span->is_range;
}

/* The block in use that starts at an address of the span, or null. */
static inline Block *span_block_at(const Span *span, uint64_t address) {
    Block *block = span->starts[(address - span->base) >> span->shift];
    return block && block_address(block) == address ? block : NULL;
}
