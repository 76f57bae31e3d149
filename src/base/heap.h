/* Splits and merges blocks inside spans of addresses in constant time, by two-level segregated
 * fit. It is pure bookkeeping: it calls no driver, takes no lock and never touches the memory. */
#pragma once

#include "base/list.h"
#include "os/os.h"

/* Sizes and offsets count units of 256 bytes. */
#define HEAP_UNIT_SHIFT 8
#define HEAP_UNIT       (UINT64_C(1) << HEAP_UNIT_SHIFT)
#define HEAP_MAX_BYTES  (UINT64_C(1) << 39)
#define HEAP_MAX_ALIGN  (2 * MIB)
#define HEAP_MIN_SPAN   (2 * MIB)

/* Small and large blocks live in separate spans, so that a small one never pins a large span. */
typedef enum { HEAP_SMALL, HEAP_LARGE, HEAP_CLASSES } HeapClass;

#define HEAP_LEVELS     28
#define HEAP_STEP_SHIFT 5
#define HEAP_STEPS      (1U << HEAP_STEP_SHIFT)
#define HEAP_FAST_BINS  256

typedef struct Block Block;

typedef struct Span {
    uint64_t base, bytes;
    /* For each granule of 1 << shift bytes, the block in use that starts there, if any. A granule
     * is no larger than the span's smallest block, so no two blocks start in the same one. */
    Block **starts;
    uint32_t used;   /* blocks */
    uint32_t recent; /* the granule of the last block that span_find had to search for */
    uint8_t shift, size_class;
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
    List spans;
    uint64_t span_bytes[HEAP_CLASSES], peak_span_bytes[HEAP_CLASSES];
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

/* How a heap should grow, to serve a request that did not fit. */
typedef struct Growth {
    HeapClass size_class;
    uint64_t bytes;       /* the span to add */
    uint64_t min_bytes;   /* the smallest that would do */
    uint64_t other_bytes; /* how much of the other class's empty spans to release first */
} Growth;

/* Makes a zeroed heap ready for use. */
void heap_init(Heap *heap);

/* bytes is 1 to HEAP_MAX_BYTES; alignment is a power of two, HEAP_UNIT to HEAP_MAX_ALIGN. Returns
 * null if nothing fits, or there is no memory for records. */
Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment);
void heap_free(Heap *heap, Block *block);

/* Plans the span to add for a request. With grows_minimally, a large span is about the size of the
 * request, or at most an eighth of the large spans so far. */
Growth heap_plan(const Heap *heap, uint64_t bytes, uint64_t alignment, bool grows_minimally);

/* Adds a span whose base and bytes are set. If this succeeds, the planned request cannot fail. */
bool heap_add(Heap *heap, Span *span, HeapClass size_class);

/* Removes a span that has no block in use. */
void heap_remove(Heap *heap, Span *span);

/* Frees the records of a heap that has no spans. */
void heap_destroy(Heap *heap);

/* The block in use around an address of the span, or null. */
Block *span_find(Span *span, uint64_t address);

/* The next block in use in the span, or the first if after is null. Returns null at the end. */
Block *span_next(const Span *span, const Block *after);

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
