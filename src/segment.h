/* Segments, and the index that finds one by address.
 *
 * The index is a tree under tables. In front of it stands a table of hints, one for each 2 MiB of
 * addresses, read with no lock. A hint may be stale or another's, so it only says which stream to
 * lock: under that lock, found_on and the span's range say whether it was right. */
#ifndef CUPOOL_SEGMENT_H
#define CUPOOL_SEGMENT_H

#include "objects.h"

#define HINT_SHIFT 21
#define HINT_COUNT (1U << 18)

extern Segment *_Atomic segment_hints[HINT_COUNT];

static inline Segment *_Atomic *hint_for(uint64_t address) {
    return &segment_hints[address >> HINT_SHIFT & (HINT_COUNT - 1)];
}

/* Locks the segment's stream, if the segment is indexed and holds the address. */
static inline bool segment_try_lock(Segment *segment, uint64_t address) {
    Stream *stream = atomic_load_explicit(&segment->found_on, memory_order_acquire);
    if (UNLIKELY(!stream))
        return false;
    lock_take(&stream->lock);
    if (LIKELY(atomic_load_explicit(&segment->found_on, memory_order_acquire) == stream &&
               address - segment->span.base < segment->span.bytes))
        return true;
    lock_drop(&stream->lock);
    return false;
}

/* segment_lock, but it may miss. */
static inline Segment *segment_lock_by_hint(uint64_t address) {
    Segment *segment = atomic_load_explicit(hint_for(address), memory_order_acquire);
    return segment && segment_try_lock(segment, address) ? segment : NULL;
}

/* The segment that cupool owns around an address, with its stream locked, or null. */
Segment *segment_lock(uint64_t address);

/* Likewise the next loan that overlaps a range. position starts as zero. */
Segment *segment_lock_next_loan(uint64_t start, uint64_t end, RangeKey *position);

/* The rest need the lock of the segment's stream. */

/* Makes and indexes a segment, or fails the call. Memory to adopt must be in no other segment. */
Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes);

/* Takes it out of the index, if it is there, before its address can be reused. */
void segment_hide(Segment *segment);

/* Ends a segment whose memory is gone. */
void segment_destroy(Call *call, Segment *segment);

/* The live block around an address of the segment, or null. */
Block *segment_find(Segment *segment, uint64_t address);

/* Whether the segment is the graph's own memory. capture may be null. */
static inline bool segment_is_of_graph(const Segment *segment, const Capture *capture) {
    return segment->origin == ORIGIN_GRAPH && capture && segment->capture_id == capture->id;
}

#endif
