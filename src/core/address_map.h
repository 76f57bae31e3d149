/* The address map, which finds the segment around an address.
 *
 * The map itself is a tree under table_lock. Taking that lock on every free would make all threads
 * contend, so two tables of hints stand in front of the tree and are read with no lock. The first
 * has an entry for each 2 MiB of addresses. Where several segments share those, the second finds
 * the others by a block's exact address. A search of the tree leaves its answer in one of them.
 *
 * A hint may be stale, so it only says which stream to lock. Under that lock, the segment's
 * published_on and its bounds say whether the hint was right. */
#pragma once

#include "core/objects.h"

#define REGION_SHIFT 21
#define REGION_HINTS (1U << 18)
#define BLOCK_HINTS  (1U << 16)

extern Segment *_Atomic region_hints[REGION_HINTS];
extern Segment *_Atomic block_hints[BLOCK_HINTS];

static inline Segment *_Atomic *region_hint(uint64_t address) {
    return &region_hints[address >> REGION_SHIFT & (REGION_HINTS - 1)];
}

static inline Segment *_Atomic *block_hint(uint64_t address) {
    return &block_hints[((address >> 9) + (address >> 25) * 40503) & (BLOCK_HINTS - 1)];
}

static inline bool segment_covers(const Segment *segment, uint64_t address) {
    return address >= atomic_load_explicit(&segment->start, memory_order_relaxed) &&
           address < atomic_load_explicit(&segment->end, memory_order_relaxed);
}

/* Locks the segment's stream, if the segment is published and holds the address. */
static inline bool segment_try_lock(Segment *segment, uint64_t address) {
    Stream *stream = segment && segment_covers(segment, address)
                         ? atomic_load_explicit(&segment->published_on, memory_order_acquire)
                         : NULL;
    if (UNLIKELY(!stream))
        return false;
    lock_take(&stream->lock);
    if (LIKELY(atomic_load_explicit(&segment->published_on, memory_order_acquire) == stream &&
               segment_covers(segment, address)))
        return true;
    lock_drop(&stream->lock);
    return false;
}

/* The quick form of segment_lock. It may miss, and it may find a segment of any kind. */
static inline Segment *segment_lock_by_hint(uint64_t address) {
    Segment *segment = atomic_load_explicit(region_hint(address), memory_order_acquire);
    if (LIKELY(segment_try_lock(segment, address)))
        return segment;
    segment = atomic_load_explicit(block_hint(address), memory_order_acquire);
    return segment_try_lock(segment, address) ? segment : NULL;
}

/* The segment that a stream has around an address, with that stream locked, or null. */
Segment *segment_lock(uint64_t address);

/* Like segment_lock, for a caller that will touch the memory. It skips a pool's memory that has
 * died with its context: that can still be freed, but its addresses may be somebody else's by now.
 * It also skips a registered range that has been released, which is the caller's own memory
 * again. */
Segment *segment_lock_usable(uint64_t address);

/* The first published segment that ends after an address, with its stream locked, or null. Segments
 * divide and join during a walk, so the next one may start below where the last one ended. */
Segment *segment_lock_from(uint64_t address);

/* Walks the loans that overlap a range. A loan is borrowed memory with a release callback. Returns
 * the next one with its stream locked, or null. position starts as zero. */
Segment *loan_lock_next(uint64_t start, uint64_t end, RangeKey *position);

/* Under table_lock: the first idle segment in a range of addresses, or null. */
Segment *segment_find_idle(uint64_t start, uint64_t end);

/* Whether an address lies in a pool's idle memory, or in a gap of an expandable chunk. */
bool address_is_idle(uint64_t address);

/* Whether an address is in a range that cupool has registered, and has yet to unregister. */
bool address_is_registered(uint64_t address);

/* Whether a driver pool of cupool's has had memory at an address. A driver pool keeps its addresses
 * until it is destroyed, so no host memory can lie there. */
bool address_is_reserved_by_pool(uint64_t address);

/* Under its stream's lock: keeps a segment from being found. This comes before the driver frees its
 * memory, since the driver may hand out the address again at once. */
static inline void segment_unpublish(Segment *segment) {
    atomic_store_explicit(&segment->published_on, NULL, memory_order_release);
}

/* Publishes a segment again, after a free that failed. */
void segment_publish(Segment *segment);

/* These need table_lock, and the lock of the segment's stream if it has one. address_map_add is for
 * addresses that the driver has just handed out, and address_map_update for a part of a chunk whose
 * bounds or stream have changed. Removing a segment that is not there does nothing. */
void address_map_add(Segment *segment);
void address_map_update(Segment *segment);
void address_map_remove(Segment *segment);
bool address_map_overlaps(uint64_t start, uint64_t end);
