/* Chunks, and the parts of them that no stream has.
 *
 * Memory belongs to the pool. Each chunk is divided into segments, and each of those is in one
 * place:
 *
 *             map pages            arena_adopt
 *     gap  --------------> idle --------------> in an arena's heap
 *          <--------------      <--------------
 *              retire              arena_cut, once its stamp has completed
 *
 * Neighbours in the same place are always joined. Only an expandable chunk has gaps. Any other
 * chunk comes from its provider in one piece, and goes back when it is one piece again.
 *
 * A segment that a call is moving between two places is said to be in no place.
 *
 * These need table_lock, except where they say otherwise. */
#pragma once

#include "core/objects.h"

/* With no lock: makes a chunk as one segment that is in no place yet, or fails the call. An
 * expandable chunk has no memory behind it yet. */
Segment *chunk_create(Call *call, Pool *pool, uint64_t base, ChunkPlan plan, bool is_expandable);

/* With no lock: call this once the memory of a segment in no place has been freed. The segment
 * becomes a gap. If the whole chunk is then one gap, the chunk ends. */
void chunk_vacate(Segment *segment);

/* Whether a segment is all of a chunk that its provider can free. It needs only the segment's lock.
 */
static inline bool segment_is_chunk(const Segment *segment) {
    return !segment->chunk->is_expandable && segment->layout.bytes == segment->chunk->bytes;
}

/* These count a segment's memory into its pool's chunk_bytes, and out of them. */
void chunk_count_in(const Segment *segment);
void chunk_count_out(const Segment *segment);

/* Needs no lock. */
static inline uint64_t pool_chunk_bytes(const Pool *pool) {
    return pool->chunk_bytes[HEAP_SMALL] + pool->chunk_bytes[HEAP_LARGE] +
           pool->chunk_bytes[HEAP_WHOLE];
}

/* The two steps of dividing a segment. segment_clone makes a record for another part of the same
 * chunk and arena, or returns null. The caller sets the bounds of both. segment_insert then links
 * the clone in beside the segment, and updates the address map. */
Segment *segment_clone(const Segment *segment);
void segment_insert(Segment *segment, Segment *clone);

/* Ends the record of a segment that its neighbour has just grown over. */
void segment_absorb(Segment *kept, Segment *gone);

/* Takes the addresses from start up to end out of an idle segment or a gap, and returns them as a
 * segment in no place. Returns null if there is no memory for records. */
Segment *segment_take(Segment *segment, uint64_t start, uint64_t end);

/* Puts a segment that has no stream in a place, and returns the segment that it is then part of. */
Segment *segment_put(Segment *segment, Place place);

/* Takes out of an idle segment what its provider can free, which is a whole chunk, or whole pages
 * up to about wanted_bytes. It adds that to the retired list, and returns its size. */
uint64_t idle_retire(Segment *segment, uint64_t wanted_bytes, List *retired);

/* Does idle_retire for a pool: whole chunks first, and then the pages of its largest idle segments.
 * It gives up after `looks` segments that contain no whole page. */
uint64_t pool_retire_idle(Pool *pool, uint64_t wanted_bytes, uint32_t looks, List *retired);
