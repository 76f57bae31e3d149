/* The address map, which finds the segment around an address.
 *
 * The map itself is a tree under table_lock. Taking that lock on every free would make all threads
 * contend, so two tables stand in front of the tree and are read with no lock. The hints, one for
 * each 2 MiB of addresses, find the heaps' segments. The buckets find direct segments by their
 * exact address. An entry of either may be stale, so it only says which stream to lock. Under that
 * lock, the segment's published_on and its range say whether the entry was right.
 *
 * Segments need not be aligned, so two may share 2 MiB. A hint is for the one that holds the last
 * byte, and the other is found by the hint before.
 *
 * Most direct blocks are only ever looked up by their start, so they wait in a pending list, and
 * join the tree only when it is next searched. */
#pragma once

#include "core/objects.h"

#define HINT_SHIFT   21
#define HINT_COUNT   (1U << 18)
#define BUCKET_COUNT (1U << 16)

extern Segment *_Atomic address_hints[HINT_COUNT];

static inline Segment *_Atomic *hint_for(uint64_t address) {
    return &address_hints[address >> HINT_SHIFT & (HINT_COUNT - 1)];
}

/* Locks the segment's stream, if the segment is published and holds the address. */
static inline bool segment_try_lock(Segment *segment, uint64_t address) {
    Stream *stream =
        segment ? atomic_load_explicit(&segment->published_on, memory_order_acquire) : NULL;
    if (UNLIKELY(!stream))
        return false;
    lock_take(&stream->lock);
    if (LIKELY(atomic_load_explicit(&segment->published_on, memory_order_acquire) == stream &&
               address - segment->span.base < segment->span.bytes))
        return true;
    lock_drop(&stream->lock);
    return false;
}

/* The quick form of segment_lock. It may miss, and it may find a segment of any kind. */
static inline Segment *segment_lock_by_hint(uint64_t address) {
    Segment *segment = atomic_load_explicit(hint_for(address), memory_order_acquire);
    if (LIKELY(segment_try_lock(segment, address)))
        return segment;
    segment = atomic_load_explicit(hint_for(address - (1U << HINT_SHIFT)), memory_order_acquire);
    return segment_try_lock(segment, address) ? segment : NULL;
}

/* The segment that cupool owns around an address, with its stream locked, or null. */
Segment *segment_lock(uint64_t address);

/* Does the same, but skips a pool's memory that has died with its context. That can still be freed,
 * but its addresses may be somebody else's by now. It also skips a registered range that has been
 * released, which is the caller's own memory again. */
Segment *segment_lock_usable(uint64_t address);

/* Walks the segments that overlap a range, in order of address: the loans, or else those that
 * cupool owns. It returns the next with its stream locked, or null. position starts as zero. */
Segment *segment_lock_next(bool loan, uint64_t start, uint64_t end, RangeKey *position);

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

/* These need table_lock, and the first two the lock of the segment's stream. Removing a segment
 * that is not there does nothing. */
void address_map_add(Segment *segment);
void address_map_remove(Segment *segment);
bool address_map_overlaps(uint64_t start, uint64_t end);
