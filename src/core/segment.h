/* Segments: stretches of memory that hold blocks. core/chunk.h has the parts of chunks. */
#pragma once

#include "core/objects.h"

/* The size of all segments that are no pool's, and whose end frees memory or runs a callback. */
extern _Atomic uint64_t foreign_bytes;

/* Under table_lock: segment_new_record gives a blank record or null, and segment_end_record
 * recycles one. */
Segment *segment_new_record(Pool *pool, Origin origin);
void segment_end_record(Segment *segment);

/* The rest need the lock of the stream. */

/* Makes a segment for one block and adds it to the address map, or fails the call. Memory that is
 * being adopted must not overlap any other segment. */
Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes);

/* Ends a segment whose memory is gone. */
void segment_destroy(Call *call, Segment *segment);

/* The live block around an address of the segment, or null. */
Block *segment_find(Segment *segment, uint64_t address);

/* Whether adopted or registered memory goes only after a wait for the whole GPU. */
static inline bool segment_free_must_wait(const Segment *segment) {
    return segment->origin == ORIGIN_REGISTERED ||
           (segment->origin == ORIGIN_DRIVER &&
            (segment->memory != CUPOOL_MEMORY_DEVICE ||
             !(segment->stream->device->info.features & CUPOOL_FEATURE_POOLS)));
}

/* Whether the segment is the graph's own memory. capture may be null. */
static inline bool segment_is_of_graph(const Segment *segment, const Capture *capture) {
    return segment->origin == ORIGIN_GRAPH && capture && segment->capture_id == capture->id;
}

static inline bool segment_is_host_visible(const Segment *segment) {
    return segment->arena && segment->arena->host_visible;
}
