/* The last call that named the stream found it capturing. Where it cannot be asked, that stands. */
#include "free/free.h"

#include "core/index.h"
#include "core/note.h"
#include "core/segment.h"
#include "free/mark.h"
#include "free/recycle.h"
#include "free/settle.h"

static bool may_be_capturing(Stream *stream) {
    if (!stream->capture || stream->capture->dead || device_check(stream->device))
        return false;
    return !stream_outlives_blocks(stream) || stream_is_capturing(stream);
}

void block_free(Call *call, Block *block) {
    Segment *segment = segment_of(block->span);
    Stream *stream = segment->stream;
    /* With no memory even for that mark, the block is held for good. */
    bool stranded =
        !call->stream && may_be_capturing(stream) && !mark_add(block, stream, stream->capture);

    if (block->noted)
        note_end(block);
    Mark *marks = block->marks;
    block->state = BLOCK_FREED;
    block->holders = stranded;
    for (const Mark *mark = marks; mark; mark = mark->next)
        block->holders++;
    block->stamp = segment->stamp = stream->epoch;
    bool waits = block->holders || segment_cools(segment);
    if (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_DIRECT) {
        arena_count_free(segment->arena, block->bytes);
        if (waits || segment->origin == ORIGIN_DIRECT)
            segment->arena->pool->queued_bytes += block->bytes;
    } else if (segment->origin == ORIGIN_SPILLED) {
        segment->arena->pool->spilled_bytes -= block->bytes;
        segment->arena->pool->spilled_blocks--;
    }

    /* A single block freed on its own stream, or on any stream of its own graph, can go now. */
    bool now = !waits && (segment_is_of_graph(segment, call->capture) ||
                          (segment->origin == ORIGIN_DIRECT && call->stream == stream &&
                           call->access == ACCESS_OPEN));
    if (now)
        segment_hide(segment);
    else if (!waits)
        block_recycle(call, block);
    else if (!block->holders)
        block_end_wait(call, block);
    lock_drop(&stream->lock);

    if (now) {
        List one = {0};
        list_append(&one, &segment->link);
        settle_free_named(call, &one);
        return;
    }
    marks_queue(call, marks);
    if (call->stream)
        settle_named(call, RETIRE_NONE);
}
