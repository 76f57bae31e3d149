#include "feature/segments.h"

#include "base/heap_range.h"
#include "core/address_map.h"

static cupool_segment_info begin_at(const Segment *segment, uint64_t base) {
    bool is_small = segment->origin == ORIGIN_HEAP
                        ? segment->span.size_class == HEAP_SMALL
                        : heap_fit(segment->span.bytes, HEAP_UNIT).size_class == HEAP_SMALL;
    return (cupool_segment_info){.struct_size = sizeof(cupool_segment_info),
                                 .flags =
                                     (is_small ? CUPOOL_SEGMENT_SMALL : 0) |
                                     (arena_is_held(segment->arena) ? CUPOOL_SEGMENT_GRAPH : 0),
                                 .base = base,
                                 .stream_id = segment->stream->serial};
}

static void add_used(cupool_segment_info *info, const Block *block, uint64_t bytes) {
    bool live = block->state != BLOCK_FREED;
    *(live ? &info->live_bytes : &info->queued_bytes) += bytes;
    *(live ? &info->live_blocks : &info->queued_blocks) += 1;
}

/* Describes the blocks from one that is no gap up to the next gap, and returns the block after
 * them. The sentinel, which ends the span, has no span itself. */
static const Block *describe_run(const Block *block, cupool_segment_info *info) {
    /* A whole span's block may start after the span, for its alignment. */
    uint64_t lead = block_address(block) - info->base;
    for (bool in_hole = false; block->span && !block->is_gap; block = block->after, lead = 0) {
        uint64_t bytes = lead + block_extent(block);
        bool used = block->span->starts[block_granule(block)] == block;
        if (used)
            add_used(info, block, bytes);
        info->idle_bytes += used ? 0 : bytes;
        info->idle_blocks += !used && !in_hole;
        info->bytes += bytes;
        in_hole = !used;
    }
    return block;
}

static void visit_runs(const Segment *segment, SegmentVisitor *visit, void *argument) {
    const Span *span = &segment->span;
    for (const Block *block = span->first; block->span;) {
        if (block->is_gap) {
            block = block->after;
            continue;
        }
        cupool_segment_info info =
            begin_at(segment, span->is_range ? block_address(block) : span->base);
        block = describe_run(block, &info);
        visit(argument, &info);
    }
}

/* A segment of one block, or one that has left its heap and waits to be freed. */
static void visit_whole(const Segment *segment, SegmentVisitor *visit, void *argument) {
    cupool_segment_info info = begin_at(segment, segment->span.base);
    info.bytes = segment->span.bytes;
    if (segment->origin == ORIGIN_DIRECT) {
        add_used(&info, &segment->single, info.bytes);
    } else {
        info.idle_bytes = info.bytes;
        info.idle_blocks = 1;
    }
    visit(argument, &info);
}

void segments_visit(const Pool *pool, SegmentVisitor *visit, void *argument) {
    RangeKey position = {0};
    for (Segment *segment; (segment = segment_lock_next(false, 0, UINT64_MAX, &position));) {
        bool wanted = segment->arena && segment->arena->pool == pool &&
                      (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_DIRECT);
        if (wanted)
            (segment->span.first ? visit_runs : visit_whole)(segment, visit, argument);
        lock_drop(&segment->stream->lock);
    }
}
