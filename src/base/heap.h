/* Splits and merges blocks inside spans of addresses, in constant time. It is pure bookkeeping: it
 * calls no driver, takes no lock and never touches the memory. */
#pragma once

#include "base/bins.h"
#include "base/list.h"

#define HEAP_MAX_BYTES (UINT64_C(1) << 39)
#define HEAP_MAX_ALIGN (2 * MIB)
#define HEAP_FAST_BINS 128

/* Every large block is longer than this many bytes, and no small one is. */
#define LARGE_SHIFT 19
#define SMALL_UNITS (1U << (LARGE_SHIFT - HEAP_UNIT_SHIFT))

/* Small and large blocks live in separate chunks, so that a small one never pins a large chunk. A
 * whole chunk is never split: it holds one large block of about its own size. */
typedef enum { HEAP_SMALL, HEAP_LARGE, HEAP_WHOLE, HEAP_CLASSES } HeapClass;

/* The part of a chunk that one heap has.
 *
 * All the spans of a chunk share its table of starts, which gives for each granule the block in use
 * that starts there. No block is shorter than a granule, so a block that starts in one covers its
 * last byte. A span touches only the granules whose last byte it covers, and so needs no lock that
 * it shares with the others. */
typedef struct Span {
    uint64_t chunk_base;
    Block **starts;
    uint32_t granule_end; /* after the last that it may touch */
    uint32_t used;        /* blocks */
    uint8_t shift;        /* a granule has 1 << shift bytes */
    uint8_t size_class;
    bool listed;     /* in its heap's list of idle spans */
    uint32_t recent; /* the granule of the last block that span_find had to search for */
    uint64_t base, bytes;
    Link link;
    Block ends; /* comes before its first block and after its last; it has no span itself */
} Span;

typedef struct Heap {
    uint64_t free_bytes;
    Block *unused_records;
    struct RecordBatch *batches;
    /* The spans with no block in use. One that is used again stays here until the list is next
     * walked. */
    List idle;
    uint64_t bytes[HEAP_CLASSES]; /* of its spans */
    /* The last few tiny blocks to be freed wait unmerged in a fast bin for their size, since most
     * programs soon ask for that size again. */
    uint8_t fast_bin_depth[HEAP_FAST_BINS + 1];
    Block *fast_bins[HEAP_FAST_BINS + 1];
    Bins bins[HEAP_CLASSES];
} Heap;

/* What a request needs of a heap. */
typedef struct Fit {
    uint32_t units;       /* of the block */
    uint32_t padded;      /* the size of hole that holds it at any offset, once aligned */
    HeapClass size_class; /* HEAP_SMALL or HEAP_LARGE */
} Fit;

/* bytes is 1 to HEAP_MAX_BYTES; alignment is a power of two, HEAP_UNIT to HEAP_MAX_ALIGN. */
Fit heap_fit(uint64_t bytes, uint64_t alignment);

/* A hole that would serve a request, in the bins of its class or else those of whole chunks. It
 * looks harder than heap_alloc does, and leaves the hole where that will find it. */
Block *holes_find(Bins bins[HEAP_CLASSES], Fit fit);

/* The first makes a zeroed heap ready for use. The second ends one that has no spans. */
void heap_init(Heap *heap);
void heap_destroy(Heap *heap);

/* Returns null if nothing fits, or there is no memory for records. */
Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment);

/* The block's epoch becomes its stamp. Returns the hole that it is now part of. */
Block *heap_free(Heap *heap, Block *block);

/* After heap_prepare, the first sets a new block's first units aside. The rest must be of
 * the same class. The second gives them back to it, before it is freed. */
void heap_split_front(Heap *heap, Block *block, uint32_t units);
void heap_join_front(Heap *heap, Block *block);

/* Empties the fast bins, so that every hole is merged and binned. */
void heap_flush(Heap *heap);

/* Makes sure that heap_take, or heap_attach and then heap_alloc, have their records. */
bool heap_prepare(Heap *heap);

/* The first takes the addresses from start up to end out of a hole, as a block that span_find
 * cannot see. The second makes that block a hole again. */
Block *heap_take(Heap *heap, Block *hole, uint64_t start, uint64_t end);
void heap_put_back(Heap *heap, Block *block);

/* Allocates at an address of a span that is not whole, after heap_prepare. Returns null if those
 * bytes are not all free, or the span is for blocks of the other size. */
Block *heap_alloc_at(Heap *heap, Span *span, uint64_t address, uint64_t bytes);

/* Adds a span, as one hole with that stamp. */
void heap_attach(Heap *heap, Span *span, uint64_t epoch);

/* Removes a span whose only block has come from heap_take. */
void heap_detach(Heap *heap, Span *span);

/* Divides a span in two just before a block. The half with fewer blocks goes to `other`, which is
 * set up for the same chunk. */
void heap_divide(Heap *heap, Block *block, Span *other);

/* Makes one span of two that are neighbours, and returns the one that is left. */
Span *heap_join(Heap *heap, Span *lower, Span *higher);

/* Walks the spans that have no block in use, each of which is then one hole. The body may remove
 * the span that it is given. */
#define HEAP_FOR_EACH_IDLE(span, heap) LIST_FOR_EACH (Span, span, heap_idle_spans(heap))
List *heap_idle_spans(Heap *heap);

/* The span for all of a chunk. The caller gives it a table of nulls, one for each granule. */
Span span_of_chunk(uint64_t base, uint64_t bytes, HeapClass size_class);

static inline uint64_t span_granules(const Span *span) {
    return (span->bytes >> span->shift) + 1;
}

/* The block in use around an address of the span, or null. */
Block *span_find(Span *span, uint64_t address);

static inline uint64_t span_end(const Span *span) {
    return span->base + span->bytes;
}

static inline uint64_t block_address(const Block *block) {
    return block->span->chunk_base + ((uint64_t)block->offset << HEAP_UNIT_SHIFT);
}

static inline uint64_t block_end_address(const Block *block) {
    return block_address(block) + block_extent(block);
}

static inline uint32_t block_granule(const Block *block) {
    return block->offset >> (block->span->shift - HEAP_UNIT_SHIFT);
}

/* The next block of a span, in use or not, or the first if after is null. Null at the end. */
static inline Block *span_next(const Span *span, const Block *after) {
    Block *block = after ? after->after : span->ends.after;
    return block && block->span ? block : NULL;
}

/* The block in use that starts at an address of the span, or null. */
static inline Block *span_block_at(const Span *span, uint64_t address) {
    uint64_t granule = (address - span->chunk_base) >> span->shift;
    Block *block = granule < span->granule_end ? span->starts[granule] : NULL;
    return block && block_address(block) == address ? block : NULL;
}

static inline uint64_t large_bytes(const uint64_t bytes[HEAP_CLASSES]) {
    return bytes[HEAP_LARGE] + bytes[HEAP_WHOLE];
}

static inline uint64_t heap_bytes(const Heap *heap) {
    return heap->bytes[HEAP_SMALL] + large_bytes(heap->bytes);
}
