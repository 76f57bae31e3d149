#include "core/segment.h"

#include "core/address_map.h"
#include "core/arena.h"
#include "core/stream.h"

#include <inttypes.h>
#include <stdlib.h>

_Atomic uint64_t foreign_bytes;

/* Under table_lock. */
static List unused_segments;

/* Under table_lock. */
static Segment *take_record(void) {
    Segment *segment = LIST_POP(Segment, &unused_segments);
    if (!segment)
        return os_record_alloc(sizeof *segment);
    segment->span = (Span){0};
    segment->single = (Block){0};
    segment->release = NULL;
    segment->serial = 0;
    return segment;
}

Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes) {
    ASSERT_LOCKED(&stream->lock);
    bool mapped = bytes && origin != ORIGIN_BORROWED && origin != ORIGIN_PAGES;
    bool adopting = mapped && !arena && origin != ORIGIN_LOAN;
    lock_take(&table_lock);
    if (adopting && address_map_overlaps(base, base + bytes)) {
        lock_drop(&table_lock);
        return FAIL_NULL(call, OWNERSHIP,
                         "cupool already owns memory in the %" PRIu64 " bytes at %#" PRIx64
                         "; share or view its buffer, or pass CUPOOL_BORROWED",
                         bytes, base);
    }
    Segment *segment = take_record();
    if (segment) {
        segment->span.base = base;
        segment->span.bytes = bytes;
        segment->single.span = &segment->span;
        segment->stream = stream;
        segment->arena = arena;
        segment->origin = origin;
        segment->memory = arena ? segment_provider(segment)->ops->memory : CUPOOL_MEMORY_HOST;
        segment->epoch = stream_epoch_now(stream);
        if (mapped)
            address_map_add(segment);
        if (mapped && !arena)
            foreign_bytes += bytes;
    }
    lock_drop(&table_lock);
    if (segment && arena)
        arena->refs++;
    else if (segment)
        stream->refs++;
    else if (call)
        (void)FAIL_NO_RECORD(call);
    return segment;
}

void segment_destroy(Call *call, Segment *segment) {
    ASSERT_LOCKED(&segment->stream->lock);
    free((void *)segment->labels);
    segment->labels = NULL;
    if (!segment->arena && segment->origin != ORIGIN_BORROWED)
        foreign_bytes -= segment->span.bytes;
    if (segment->arena)
        arena_drop_ref(call, segment->arena);
    else
        stream_drop_ref(call, segment->stream);
    WITH_LOCK (&table_lock) {
        address_map_remove(segment);
        list_prepend(&unused_segments, &segment->link);
    }
}

Block *segment_find(Segment *segment, uint64_t address) {
    ASSERT_LOCKED(&segment->stream->lock);
    Block *block = &segment->single;
    if (segment->origin == ORIGIN_HEAP)
        block = segment->span.starts ? span_find(&segment->span, address) : NULL;
    return block && block->state != BLOCK_FREED && block_address(block) <= address ? block : NULL;
}
