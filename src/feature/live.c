#include "feature/live.h"

#include "base/text.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/stream.h"

uint32_t live_flags(const Block *block) {
    const Pool *pool = block_segment(block)->pool;
    Origin origin = block_segment(block)->origin;
    return (block->state == BLOCK_BUFFER ? CUPOOL_POINTER_IN_BUFFER : 0) |
           (block->state >= BLOCK_MEMBER ? CUPOOL_POINTER_IN_SCOPE : 0) |
           (origin == ORIGIN_SPILLED ? CUPOOL_POINTER_SPILLED : 0) |
           (origin == ORIGIN_GRAPH ? CUPOOL_POINTER_IN_GRAPH : 0) |
           (pool && pool->paused ? CUPOOL_POINTER_PAUSED : 0);
}

static cupool_live_block describe(Block *block) {
    const Segment *segment = block_segment(block);
    const Pool *pool = segment->pool;
    /* A block with a segment to itself may have epoch 0, but it is the same age as its segment. */
    uint64_t epoch = segment->origin == ORIGIN_HEAP ? block->epoch : segment->epoch;
    cupool_live_block found = {.struct_size = sizeof found,
                               .flags = live_flags(block),
                               .base = block_address(block),
                               .bytes = block->bytes,
                               .pool_id = pool ? pool->id : 0,
                               .stream_id = segment->stream->serial,
                               .age_ms = epoch_age_ms(epoch),
                               .ordinal = segment->stream->device->info.ordinal,
                               .memory = segment->memory};
    Label label = label_of(block);
    text_copy(found.pool_name, sizeof found.pool_name, pool ? pool->name : "");
    text_copy(found.tag, sizeof found.tag, label.tag);
    text_copy(found.source, sizeof found.source, label.source);
    return found;
}

static Block *next_block(Segment *segment, const Block *after) {
    if (segment->origin == ORIGIN_HEAP)
        return layout_next(&segment->layout, after);
    return after ? NULL : &segment->single;
}

void live_visit(const Pool *pool, void (*visit)(void *argument, const cupool_live_block *block),
                void *argument) {
    uint64_t from = 0;
    for (Segment *segment; (segment = segment_lock_from(from));) {
        bool wanted = !pool || segment->pool == pool;
        for (Block *block = NULL; wanted && (block = next_block(segment, block));) {
            if ((segment->chunk && !block->in_use) || block->state == BLOCK_FREED ||
                block_address(block) < from)
                continue;
            cupool_live_block found = describe(block);
            visit(argument, &found);
        }
        from = layout_end(&segment->layout);
        lock_drop(&segment->stream->lock);
    }
}
