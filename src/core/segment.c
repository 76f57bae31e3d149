#include "core/segment.h"

#include "base/process.h"
#include "core/arena.h"
#include "core/index.h"
#include "core/stream.h"

#include <inttypes.h>
#include <stdlib.h>

/* Under tables. */
static List spare_segments;

/* Under tables. */
static Segment *take_record(void) {
    Segment *segment = LIST_FIRST(Segment, &spare_segments);
    if (!segment)
        return os_record_alloc(sizeof *segment);
    list_remove(&spare_segments, &segment->link);
    segment->span = (Span){0};
    segment->single = (Block){0};
    segment->release = NULL;
    segment->serial = 0;
    return segment;
}

Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes) {
    bool indexed = bytes && origin != ORIGIN_BORROWED;
    bool adopting = indexed && !arena && origin != ORIGIN_LOAN;
    lock_take(&tables);
    if (adopting && index_overlaps(base, base + bytes)) {
        lock_drop(&tables);
        call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                  "cupool already owns memory in the %" PRIu64 " bytes at %#" PRIx64
                  "; share or view its buffer, or pass CUPOOL_BORROWED",
                  bytes, base);
        return NULL;
    }
    Segment *segment = take_record();
    if (segment) {
        segment->span.base = base;
        segment->span.bytes = bytes;
        segment->single.span = &segment->span;
        segment->stream = stream;
        segment->arena = arena;
        segment->origin = origin;
        segment->memory = arena ? segment_store(segment)->source->memory : CUPOOL_MEMORY_HOST;
        segment->stamp = stream_stamp_now(stream);
        if (indexed)
            index_add(segment);
    }
    lock_drop(&tables);
    if (!segment)
        (void)FAIL_NO_RECORD(call);
    else if (arena)
        arena->refs++;
    else
        stream->refs++;
    return segment;
}

void segment_destroy(Call *call, Segment *segment) {
    free((void *)segment->labels);
    segment->labels = NULL;
    if (segment->arena)
        arena_drop_ref(call, segment->arena);
    else
        stream_drop_ref(call, segment->stream);
    lock_take(&tables);
    index_remove(segment);
    list_prepend(&spare_segments, &segment->link);
    lock_drop(&tables);
}

Block *segment_find(Segment *segment, uint64_t address) {
    Block *block = &segment->single;
    if (segment->origin == ORIGIN_HEAP)
        block = segment->span.starts ? span_find(&segment->span, address) : NULL;
    return block && block->state != BLOCK_FREED && block_address(block) <= address ? block : NULL;
}
