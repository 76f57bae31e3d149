/* The records of a heap, whose operations are in base/heap.h. */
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
    bool listed;   /* in its heap's list of idle spans */
    bool is_range; /* see base/heap_range.h */
    Block *first;
    Link link;
} Span;

enum { BLOCK_LABELLED_OR_TRACED = 1, BLOCK_EXPORTED = 2 };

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
    uint8_t extras; /* BLOCK_ bits, each of which sends its free the long way */
    bool binned;    /* set by the heap: it is free and in a bin, so it can be merged */
    bool is_gap;    /* set by the heap: a part of a range that has no memory */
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
    Block *gaps; /* of its ranges, linked as a bin is */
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

static inline uint64_t span_granules(const Span *span) {
    return ((span->bytes - 1) >> span->shift) + 1;
}

static inline uint32_t block_granule(const Block *block) {
    return block->offset >> (block->span->shift - HEAP_UNIT_SHIFT);
}

static inline uint64_t block_address(const Block *block) {
    return block->span->base + ((uint64_t)block->offset << HEAP_UNIT_SHIFT);
}
