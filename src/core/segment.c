#include "core/segment.h"

#include "core/address_map.h"
#include "core/arena.h"
#include "core/stream.h"

#include <inttypes.h>

_Atomic uint64_t foreign_bytes;

/* Under table_lock. */
static List unused_segments;

Segment *segment_new_record(Pool *pool, Origin origin) {
    ASSERT_LOCKED(&table_lock);
    Segment *segment = LIST_POP(Segment, &unused_segments);
    size_t kept = offsetof(Segment, stream);
    if (segment)
        memset((char *)segment + kept, 0, sizeof *segment - kept);
    else if (!(segment = os_record_alloc(sizeof *segment)))
        return NULL;
    segment->single.segment = &segment->layout;
    segment->pool = pool;
    segment->origin = origin;
    segment->memory = pool ? segment_provider(segment)->ops->memory : CUPOOL_MEMORY_HOST;
    return segment;
}

void segment_end_record(Segment *segment) {
    address_map_remove(segment);
    list_prepend(&unused_segments, &segment->link);
}

Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes) {
    ASSERT_LOCKED(&stream->lock);
    bool mapped = bytes && origin != ORIGIN_BORROWED;
    bool adopting = mapped && !arena && origin != ORIGIN_LOAN;
    lock_take(&table_lock);
    if (adopting && address_map_overlaps(base, base + bytes)) {
        lock_drop(&table_lock);
        return FAIL_NULL(call, OWNERSHIP,
                         "cupool already owns memory in the %" PRIu64 " bytes at %#" PRIx64
                         "; share or view its buffer, or pass CUPOOL_BORROWED",
                         bytes, base);
    }
    Segment *segment = segment_new_record(arena ? arena->pool : NULL, origin);
    if (segment) {
        segment->layout.chunk_base = segment->layout.base = base;
        segment->layout.bytes = bytes;
        segment->stream = stream;
        segment->arena = arena;
        segment->epoch = device_epoch_now(stream->device);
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
    else
        (void)FAIL_NO_RECORD(call);
    return segment;
}

void segment_destroy(Call *call, Segment *segment) {
    ASSERT_LOCKED(&segment->stream->lock);
    if (!segment->arena && segment->origin != ORIGIN_BORROWED)
        foreign_bytes -= segment->layout.bytes;
    if (segment->arena)
        arena_drop_ref(call, segment->arena);
    else
        stream_drop_ref(call, segment->stream);
    WITH_LOCK (&table_lock)
        segment_end_record(segment);
}

Block *segment_find(Segment *segment, uint64_t address) {
    ASSERT_LOCKED(&segment->stream->lock);
    Block *block = &segment->single;
    if (segment->origin == ORIGIN_HEAP)
        block = layout_find(&segment->layout, address);
    return block && block->state != BLOCK_FREED && block_address(block) <= address ? block : NULL;
}
