/* Which span a heap should add, when a request does not fit.
 *
 * A span goes back to its provider only when all of it is free. So a span that is split into blocks
 * is a bet: it serves many requests with no driver call, but its holes are of no use to anyone
 * else, and one small block can pin all of it. A driver pool has no such problem, since it remaps
 * the memory behind its holes. So on a driver pool a heap bets only a share of the room, and gives
 * any further large block a whole span of exactly its size. With room to spare it is then fast, and
 * near the end of the device it packs as the driver does. */
#pragma once

#include "base/heap.h"

/* A driver pool reserves memory in steps of this. */
#define DRIVER_POOL_STEP (32 * MIB)

/* What a heap knows of the memory that it grows into. */
typedef struct Supply {
    /* What the pool has reserved and what it could still get, or 0 if its provider cannot remap. */
    uint64_t room;
    uint64_t split_bytes; /* in the HEAP_LARGE spans of all of the pool's heaps */
    /* A large span is about the size of the request, or at most an eighth of those so far. */
    bool grows_minimally;
    bool for_graphs; /* the heap can give no span back for as long as it is used */
} Supply;

typedef struct SpanPlan {
    HeapClass size_class;
    uint64_t bytes;
} SpanPlan;

typedef struct Growth {
    SpanPlan best, least; /* the span to add, and the smallest that would do */
    /* A heap first releases its idle spans for blocks of the request's size, small or large, since
     * none of them fitted. This is how much it releases of those for the other size. */
    uint64_t other_bytes;
} Growth;

/* The arguments are those of the heap_alloc that failed. */
Growth growth_plan(Heap *heap, uint64_t bytes, uint64_t alignment, Supply supply);

/* How a range grows. A page is mapped and unmapped only whole, at about the same cost whatever its
 * size. So pages are large while there is room to spare, and small once the holes matter. */
typedef struct PagePlan {
    uint64_t step_bytes; /* what it grows by is rounded up to this */
    uint64_t page_bytes; /* the largest page */
} PagePlan;

/* reserved is what the pool holds of its room. */
PagePlan growth_plan_pages(const Heap *heap, Fit fit, uint64_t reserved, uint64_t room);
