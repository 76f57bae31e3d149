#include "free/free.h"

#include "core/address_map.h"
#include "core/graph_heap.h"
#include "core/label.h"
#include "core/segment.h"
#include "free/drain.h"
#include "free/recycle.h"
#include "free/stream_use.h"

/* Whether the stream is still in the capture that the last call to name it found. A stream that may
 * be gone cannot be asked, so it is taken to be. */
static bool may_be_capturing(Stream *stream) {
    if (!stream->capture || timeline_has_ended(&stream->capture->timeline) ||
        device_check(stream->device))
        return false;
    return !stream_outlives_blocks(stream) || stream_is_capturing(stream);
}

static bool drain_is_urgent(Stream *stream) {
    lock_take(&stream->lock);
    bool urgent = stream->drain_state == DRAIN_NOW;
    lock_drop(&stream->lock);
    return urgent;
}

void block_free_and_unlock(Call *call, Block *block) {
    Segment *segment = segment_of(block->span);
    Stream *stream = segment->stream;
    Pool *pool = segment_pool(segment);
    Arena *heap_arena = segment->origin == ORIGIN_HEAP ? segment->arena : NULL;
    /* If there is no memory for that use, the block is never reused, which is safe. */
    bool stranded = !call->stream && may_be_capturing(stream) &&
                    !block_is_temporary(block, stream->capture) &&
                    !stream_use_add(block, &stream->capture->timeline);

    if (block->labelled_or_traced)
        label_end(block);
    StreamUse *uses = block->uses;
    block->state = BLOCK_FREED;
    block->pending_uses = stranded;
    for (const StreamUse *use = uses; use; use = use->next)
        block->pending_uses++;
    block->epoch = segment->epoch = stream->timeline.epoch;
    bool waits = block->pending_uses || segment_is_host_visible(segment);
    if (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_DIRECT) {
        arena_count_free(segment->arena, block->bytes);
        if (waits || segment->origin == ORIGIN_DIRECT)
            pool->queued_bytes += block->bytes;
    } else if (segment->origin == ORIGIN_SPILLED) {
        pool->spilled_bytes -= block->bytes;
        pool->spilled_blocks--;
    }

    /* A segment with one block is freed at once if the call names its own stream, or for a graph's
     * memory any stream of that capture. */
    bool now = !waits && (segment_is_of_graph(segment, call->capture) ||
                          (segment->origin == ORIGIN_DIRECT && !segment_is_paged(segment) &&
                           call->stream == stream && call->access == ACCESS_OPEN));
    if (now)
        segment_unpublish(segment);
    else if (!waits)
        block_recycle(call, block);
    else if (!block->pending_uses)
        block_end_wait(call, block);
    if (heap_arena && call->stream == stream && call->access == ACCESS_OPEN)
        giving_after_free(heap_arena);
    lock_drop(&stream->lock);

    if (now) {
        List one = {0};
        list_append(&one, &segment->link);
        segments_free_named(call, &one);
        return;
    }
    stream_uses_queue(call, uses);
    if (call->stream && drain_is_urgent(call->stream))
        drain_named(call, RETIRE_NONE);
}
