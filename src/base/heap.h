/* Splits and merges blocks inside spans of addresses in constant time, by two-level segregated
 * fit. It is pure bookkeeping: it calls no driver, takes no lock and never touches the memory. */
#pragma once

#include "base/list.h"
#include "os/os.h"

/* Sizes and offsets count units of 512 bytes, which is how the driver aligns its own blocks. */
#define HEAP_UNIT_SHIFT 9
#define HEAP_UNIT       (UINT64_C(1) << HEAP_UNIT_SHIFT)
#define HEAP_MAX_BYTES  (UINT64_C(1) << 39)
#define HEAP_MAX_ALIGN  (2 * MIB)
#define HEAP_MIN_SPAN   (2 * MIB)

/* The kinds of span. Small and large blocks live in separate spans, so that a small one never pins
 * a large span. A whole span is never split: it holds one large block of about its own size. */
typedef enum { HEAP_SMALL, HEAP_LARGE, HEAP_WHOLE, HEAP_CLASSES } HeapClass;

#define HEAP_LEVELS     27
#define HEAP_STEP_SHIFT 5
#define HEAP_STEPS      (1U << HEAP_STEP_SHIFT)
#define HEAP_FAST_BINS  128

typedef struct Block Block;

typedef struct Span {
    uint64_t base, bytes;
    /* For each granule of 1 << shift bytes, the block in use that starts there, if any. A granule
     * is no larger than the span's smallest block, so no two blocks start in the same one. */
    Block **starts;
    uint32_t used;   /* blocks */
    uint32_t recent; /* the granule of the last block that span_find had to search for */
    uint8_t shift, size_class;
    bool listed; /* in its heap's list of idle spans */
    Block *first;
    Link link;
} Span;

/* A block's record fills exactly one cache line. */
struct Block {
    Span *span;
    uint32_t offset, units;
    Block *before, *after; /* by address, within the span */
    union {
        struct {
            Block **from; /* while not in use: what points to it in its bin */
            Block *next;
        };
        struct {
            uint64_t bytes; /* while in use, the heap leaves these to its caller */
            union {
                struct StreamUse *uses;
                Block *next_pending;
            };
        };
    };
    uint64_t epoch;
    union {
        uint32_t handle_count; /* of a buffer */
        uint32_t scope_index;  /* of a scope's member: its index in the scope's blocks */
        uint32_t pending_uses; /* of a freed block: those that have yet to complete */
        uint32_t bin;          /* while it is binned */
    };
    uint8_t state;
    bool labelled_or_traced;
    bool binned; /* set by the heap: it is free and in a bin, so it can be merged */
};

typedef struct Bins {
    uint32_t levels, steps[HEAP_LEVELS]; /* which bins hold a block */
    Block *first[HEAP_LEVELS * HEAP_STEPS];
} Bins;

typedef struct Heap {
    uint64_t free_bytes;
    Block *unused_records;
    struct RecordBatch *batches;
    /* The spans with no block in use. One that is used again stays here until the list is next
     * walked. */
    List idle;
    uint64_t span_bytes[HEAP_CLASSES];
    /* The most it has held in spans for each size. With no such span left, it falls to one span's.
     */
    uint64_t peak_small_bytes, peak_large_bytes;
    /* Stands in for the missing neighbour at the end of a bin's list or of a span. Writing to it
     * needlessly is cheaper than a null check that the processor cannot predict. */
    Block sentinel;
    /* The last few tiny blocks to be freed wait unmerged in a fast bin for their size, since most
     * programs soon ask for that size again. The fast bins are flushed before a small request
     * fails. */
    uint8_t fast_bin_depth[HEAP_FAST_BINS + 1];
    Block *fast_bins[HEAP_FAST_BINS + 1];
    Bins bins[HEAP_CLASSES];
} Heap;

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

/* Adds a span whose base and bytes are set. If this succeeds, the request that it was planned for
 * cannot fail. */
bool heap_add(Heap *heap, Span *span, HeapClass size_class);

/* Removes a span that has no block in use. */
void heap_remove(Heap *heap, Span *span);

/* Walks the spans that have no block in use. The body may remove the span that it is given. */
#define HEAP_FOR_EACH_IDLE(span, heap) LIST_FOR_EACH (Span, span, heap_idle_spans(heap))
List *heap_idle_spans(Heap *heap);

/* One of those spans, or null. */
Span *heap_first_idle(Heap *heap);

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

static inline uint64_t span_granules(const Span *span) {
    return ((span->bytes - 1) >> span->shift) + 1;
}

static inline uint32_t block_granule(const Block *block) {
    return block->offset >> (block->span->shift - HEAP_UNIT_SHIFT);
}

static inline uint64_t block_address(const Block *block) {
    return block->span->base + ((uint64_t)block->offset << HEAP_UNIT_SHIFT);
}

/* The block in use that starts at an address of the span, or null. */
static inline Block *span_block_at(const Span *span, uint64_t address) {
    Block *block = span->starts[(address - span->base) >> span->shift];
    return block && block_address(block) == address ? block : NULL;
}
