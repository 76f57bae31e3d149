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
 * Neighbours in the same place are always joined. Only a range has gaps. Any other chunk comes from
 * its provider in one piece, and goes back when it is one piece again.
 *
 * These need table_lock, except where they say otherwise. */
#pragma once

#include "core/objects.h"

/* With no lock: makes a chunk as one segment that is in no place yet, or fails the call. A range
 * has no memory behind it. */
Segment *chunk_create(Call *call, Pool *pool, uint64_t base, ChunkPlan plan, bool is_range);

/* With no lock: ends a segment that no stream has and that has no memory. It becomes a gap, and a
 * chunk with no memory left ends. */
void chunk_vacate(Segment *segment);

/* Whether a segment is all of a chunk that its provider can free. It needs only the segment's lock.
 */
static inline bool segment_is_chunk(const Segment *segment) {
    return !segment->chunk->is_range && segment->span.bytes == segment->chunk->bytes;
}

/* These count a segment's memory into its pool's chunk_bytes, and out of them. */
void chunk_count_in(const Segment *segment);
void chunk_count_out(const Segment *segment);

/* Needs no lock. */
static inline uint64_t pool_chunk_bytes(const Pool *pool) {
    return pool->chunk_bytes[HEAP_SMALL] + pool->chunk_bytes[HEAP_LARGE] +
           pool->chunk_bytes[HEAP_WHOLE];
}

/* A new record for another part of the same chunk and heap, or null. The caller gives it its bounds
 * and then calls segment_insert, which makes it the neighbour of the first. */
Segment *segment_clone(const Segment *segment);
void segment_insert(Segment *segment, Segment *clone);

/* Ends the record of a segment that its neighbour has just grown over. */
void segment_absorb(Segment *kept, Segment *gone);

/* Makes a segment in a place, or a part of it, a segment in no place. Returns null if there is no
 * memory for records. */
Segment *segment_take(Segment *segment, uint64_t start, uint64_t end);

/* Puts a segment that has no stream in a place, and returns the segment that it is then part of. */
Segment *segment_put(Segment *segment, Place place);

/* Moves to a list what the provider can free of an idle segment, up to about wanted_bytes, and
 * returns its size. */
uint64_t idle_retire(Segment *segment, uint64_t wanted_bytes, List *retired);

/* Does the same for a pool: whole chunks first, and then the pages of the largest holes. It gives
 * up after so many holes that have no page to themselves. */
uint64_t pool_retire_idle(Pool *pool, uint64_t wanted_bytes, uint32_t looks, List *retired);

/* Has compute-sanitizer take the chunk for one allocation again. That comes before it goes back to
 * its provider, and when a graph gets a part, since a graph uses its blocks after their frees. */
void chunk_hide_from_tool(Chunk *chunk);
