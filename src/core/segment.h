/* Segments: ranges of memory that hold blocks. Each of these needs the lock of the stream. */
#pragma once

#include "core/objects.h"

/* The size of all segments that are no pool's, and whose end frees memory or runs a callback. */
extern _Atomic uint64_t foreign_bytes;

/* Makes a segment and adds it to the address map, or fails the call. Memory that is being adopted
 * must not overlap any other segment. call may be null for a pool's memory. */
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

/* Whether a segment has been retired from the heap of a graph that has died. Only such a heap frees
 * any. */
static inline bool segment_is_of_dead_graph(const Segment *segment) {
    return segment->arena && segment->arena->graph_heap &&
           (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_PAGES);
}

static inline bool segment_is_host_visible(const Segment *segment) {
    return segment->arena && segment->arena->host_visible;
}
