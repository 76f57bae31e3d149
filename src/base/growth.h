/* How much a pool should grow by, when a request does not fit.
 *
 * A chunk goes back to its provider only when all of it is free. One that is split into blocks
 * serves many requests with no driver call, but one small block can pin all of it. A driver pool
 * has no such problem, since it remaps the memory behind its holes. So on a driver pool only a
 * share of the room goes to split chunks, and any further large block gets a whole chunk of exactly
 * its size. With room to spare the pool is then fast, and near the end of the device it packs as
 * the driver does. */
#pragma once

#include "base/heap.h"

/* What is known of a pool, and of the memory that it grows into. */
typedef struct Supply {
    /* What the pool has reserved and what it could still get, or 0 if its provider cannot remap. */
    uint64_t room;
    /* The bytes of its chunks for large blocks and of the split ones among them, and the holes that
     * the request has passed over. Wholly free chunks are left out, since they are about to go. */
    uint64_t large_bytes, split_bytes, hole_bytes;
    uint64_t small_bytes; /* of its chunks for small blocks */
    /* A large chunk is about the size of the request, or at most an eighth of those so far. */
    bool grows_minimally;
    bool must_split; /* a graph heap never gives a chunk back, so it has to reuse every part */
} Supply;

typedef struct ChunkPlan {
    HeapClass size_class;
    uint64_t bytes;
} ChunkPlan;

typedef struct Growth {
    ChunkPlan best, least; /* the chunk to add, and the smallest that would do */
} Growth;

Growth growth_plan(Fit fit, Supply supply);

/* How an expandable chunk grows. A page is mapped and unmapped only whole, at about the same cost
 * whatever its size. So pages are large while there is room to spare, and small once the holes
 * matter. */
typedef struct PagePlan {
    uint64_t step_bytes; /* what it grows by is rounded up to this */
    uint64_t page_bytes; /* the largest page */
} PagePlan;

/* reserved is what the pool holds of its room, and stranded is the part of that which is free but
 * lies behind other streams' work. */
PagePlan growth_plan_pages(Fit fit, uint64_t reserved, uint64_t stranded, uint64_t room);
