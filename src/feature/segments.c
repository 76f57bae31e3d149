#include "feature/segments.h"

#include "core/address_map.h"

static void add_block(cupool_segment_info *info, const Block *block, uint64_t bytes) {
    bool live = block->state != BLOCK_FREED;
    *(live ? &info->live_bytes : &info->queued_bytes) += bytes;
    *(live ? &info->live_blocks : &info->queued_blocks) += 1;
    info->idle_bytes -= bytes;
}

static void add_heap_blocks(cupool_segment_info *info, const SegmentLayout *layout) {
    bool in_hole = false;
    for (const Block *block = NULL; (block = layout_next(layout, block));) {
        if (block_address(block) < info->base)
            continue;
        /* A whole chunk's block may start after the chunk, for its alignment. */
        if (block->in_use)
            add_block(info, block,
                      layout->size_class == HEAP_WHOLE ? layout->bytes : block_extent(block));
        info->idle_blocks += !block->in_use && !in_hole;
        in_hole = !block->in_use;
    }
}

/* Describes what a segment has from an address on. */
static cupool_segment_info describe(const Segment *segment, uint64_t from) {
    const SegmentLayout *layout = &segment->layout;
    HeapClass size_class =
        segment->chunk ? layout->size_class : heap_fit(layout->bytes, HEAP_UNIT).size_class;
    bool is_held = segment->arena && arena_is_held(segment->arena);
    cupool_segment_info info = {.struct_size = sizeof info,
                                .flags = (size_class == HEAP_SMALL ? CUPOOL_SEGMENT_SMALL : 0) |
                                         (is_held ? CUPOOL_SEGMENT_GRAPH : 0),
                                .base = max_u64(layout->base, from),
                                .stream_id = segment->stream ? segment->stream->serial : 0};
    info.idle_bytes = info.bytes = layout_end(layout) - info.base;
    if (segment->chunk)
        add_heap_blocks(&info, layout);
    else
        add_block(&info, &segment->single, info.bytes);
    info.idle_blocks += info.idle_bytes && !info.idle_blocks;
    return info;
}

/* Visits a segment if it is the pool's, and returns its end. */
static uint64_t offer(const Segment *segment, uint64_t from, const Pool *pool,
                      SegmentVisitor *visit, void *argument) {
    if (segment->pool == pool &&
        (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_DIRECT)) {
        cupool_segment_info info = describe(segment, from);
        visit(argument, &info);
    }
    return layout_end(&segment->layout);
}

void segments_visit(const Pool *pool, SegmentVisitor *visit, void *argument) {
    for (uint64_t from = 0;;) {
        Segment *segment = segment_lock_from(from);
        uint64_t next = segment ? segment->layout.base : UINT64_MAX;
        WITH_LOCK (&table_lock)
            for (const Segment *idle; (idle = segment_find_idle(from, next));)
                from = offer(idle, from, pool, visit, argument);
        if (!segment)
            return;
        from = offer(segment, from, pool, visit, argument);
        lock_drop(&segment->stream->lock);
    }
}
