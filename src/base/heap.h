/* Splits and merges blocks inside segments, in constant time. It is pure bookkeeping: it calls no
 * driver, takes no lock and never touches the memory. */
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

/* Where a segment lies, and how it is divided into blocks. This is all that a heap knows of a
 * segment. The rest is in the Segment that contains it; see core/objects.h.
 *
 * A free has to find its block from an address. So a chunk is divided into granules, and its table
 * of starts gives for each granule the block in use that starts there. No block is shorter than a
 * granule, so at most one starts in each.
 *
 * All the segments of a chunk share that table, though they may be under different streams' locks.
 * That is safe because a block covers the last byte of the granule that it starts in, and a segment
 * touches only the granules whose last byte it covers. */
typedef struct SegmentLayout {
    uint64_t chunk_base;
    Block **starts;
    uint32_t granule_end; /* one past the last granule that it may touch */
    uint32_t used;        /* how many of its blocks are in use */
    uint8_t shift;        /* a granule has 1 << shift bytes */
    uint8_t size_class;
    bool listed;     /* it is in its heap's list of empty segments */
    uint32_t recent; /* the granule of the last block that layout_find had to search for */
    uint64_t base, bytes;
    Link link;
    /* The head of its circular list of blocks, which comes before the first and after the last. Its
     * own `segment` is null, which is how a walk knows it. */
    Block ends;
} SegmentLayout;

typedef struct Heap {
    uint64_t free_bytes;
    Block *unused_records;
    struct RecordBatch *batches;
    /* The segments that have no block in use. One that is used again stays here until the list is
     * next walked. */
    List empty;
    uint64_t bytes[HEAP_CLASSES]; /* of its segments */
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

/* Finds a hole that would serve a request, in the bins of its class or else in those of whole
 * chunks. It searches further than heap_alloc does. It moves the hole to the front of its bin, so
 * that the next heap_alloc finds it too. */
Block *holes_find(Bins bins[HEAP_CLASSES], Fit fit);

/* heap_init makes a zeroed heap ready for use. heap_destroy ends one that has no segments. */
void heap_init(Heap *heap);
void heap_destroy(Heap *heap);

/* Returns null if nothing fits, or there is no memory for records. */
Block *heap_alloc(Heap *heap, uint64_t bytes, uint64_t alignment);

/* The block's epoch becomes its stamp. Returns the hole that it is now part of. */
Block *heap_free(Heap *heap, Block *block);

/* For a checked pool's red zones. heap_split_front sets the first units of a new block aside, and
 * needs heap_prepare first. What is left must be of the same class. heap_join_front gives those
 * units back to the block, before it is freed. */
void heap_split_front(Heap *heap, Block *block, uint32_t units);
void heap_join_front(Heap *heap, Block *block);

/* Empties the fast bins, so that every hole is merged and binned. */
void heap_flush(Heap *heap);

/* Allocates records ahead, so that one heap_take, or one heap_attach and then one heap_alloc,
 * cannot fail for lack of them. Returns false if there is no memory. */
bool heap_prepare(Heap *heap);

/* heap_take takes the addresses from start up to end out of a hole, as a block that layout_find
 * cannot see. heap_put_back makes that block a hole again. */
Block *heap_take(Heap *heap, Block *hole, uint64_t start, uint64_t end);
void heap_put_back(Heap *heap, Block *block);

/* Allocates at a given address in a segment that is not of a whole chunk. It needs heap_prepare
 * first. Returns null if those bytes are not all free, or if the segment is for blocks of the other
 * size. */
Block *heap_alloc_at(Heap *heap, SegmentLayout *segment, uint64_t address, uint64_t bytes);

/* Adds a segment, as one hole with that stamp. */
void heap_attach(Heap *heap, SegmentLayout *segment, uint64_t epoch);

/* Removes a segment whose only block has come from heap_take. */
void heap_detach(Heap *heap, SegmentLayout *segment);

/* Divides a segment in two just before a block. The half with fewer blocks goes to `other`, which
 * is set up for the same chunk. */
void heap_divide(Heap *heap, Block *block, SegmentLayout *other);

/* Makes one segment of two that are neighbours, and returns the one that is left. */
SegmentLayout *heap_join(Heap *heap, SegmentLayout *lower, SegmentLayout *higher);

/* Walks the segments that have no block in use, each of which is then one hole. The body may remove
 * the segment that it is given. */
#define HEAP_FOR_EACH_EMPTY(segment, heap)                                                         \
    LIST_FOR_EACH (SegmentLayout, segment, heap_empty_segments(heap))
List *heap_empty_segments(Heap *heap);

/* The layout of a segment that is all of a chunk. The caller sets `starts` to a table of nulls, one
 * for each granule. */
SegmentLayout layout_of_chunk(uint64_t base, uint64_t bytes, HeapClass size_class);

static inline uint64_t layout_granules(const SegmentLayout *segment) {
    return (segment->bytes >> segment->shift) + 1;
}

/* The block in use around an address of the segment, or null. */
Block *layout_find(SegmentLayout *segment, uint64_t address);

static inline uint64_t layout_end(const SegmentLayout *segment) {
    return segment->base + segment->bytes;
}

static inline uint64_t block_address(const Block *block) {
    return block->segment->chunk_base + ((uint64_t)block->offset << HEAP_UNIT_SHIFT);
}

static inline uint64_t block_end_address(const Block *block) {
    return block_address(block) + block_extent(block);
}

static inline uint32_t block_granule(const Block *block) {
    return block->offset >> (block->segment->shift - HEAP_UNIT_SHIFT);
}

/* The next block of a segment, in use or not, or the first if after is null. Null at the end. */
static inline Block *layout_next(const SegmentLayout *segment, const Block *after) {
    Block *block = after ? after->after : segment->ends.after;
    return block && block->segment ? block : NULL;
}

/* The block in use that starts at an address of the segment, or null. */
static inline Block *layout_block_at(const SegmentLayout *segment, uint64_t address) {
    uint64_t granule = (address - segment->chunk_base) >> segment->shift;
    Block *block = granule < segment->granule_end ? segment->starts[granule] : NULL;
    return block && block_address(block) == address ? block : NULL;
}

static inline uint64_t large_bytes(const uint64_t bytes[HEAP_CLASSES]) {
    return bytes[HEAP_LARGE] + bytes[HEAP_WHOLE];
}

static inline uint64_t heap_bytes(const Heap *heap) {
    return heap->bytes[HEAP_SMALL] + large_bytes(heap->bytes);
}
