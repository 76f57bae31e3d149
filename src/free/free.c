#include "free/free.h"

#include "core/address_map.h"
#include "core/block.h"
#include "core/capture.h"
#include "core/graph_heap.h"
#include "core/guard.h"
#include "core/segment.h"
#include "free/drain.h"
#include "free/recycle.h"
#include "free/stream_use.h"

/* If the block's stream is capturing, the graph may use the block, so this gives the block a use on
 * the graph's timeline. Returns false if there is no memory for that use. */
static bool hold_for_capture(Call *call, Block *block) {
    Stream *stream = block_stream(block);
    Capture *capture = NULL;
    if (call->stream != stream && !capture_find_unnamed(call, stream, true, &capture))
        return false;
    return !capture || block_is_temporary(block, capture) ||
           stream_use_add(block, &capture->timeline);
}

static bool drain_is_urgent(Stream *stream) {
    lock_take(&stream->lock);
    bool urgent = stream->drain_state == DRAIN_NOW;
    lock_drop(&stream->lock);
    return urgent;
}

void block_free_and_unlock(Call *call, Block *block) {
    /* With no memory for that use, the block gets a count of uses that never reaches 0. It is then
     * never reused, which is safe. */
    bool stranded = !hold_for_capture(call, block);

    if (block->extras & BLOCK_LABELLED_OR_TRACED)
        label_end(block);
    Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    Pool *pool = segment->pool;
    Arena *heap_arena = segment->origin == ORIGIN_HEAP ? segment->arena : NULL;
    StreamUse *uses = block->uses;
    bool is_checked = any_pool_is_checked && guard_note_free(call, block);
    block->state = BLOCK_FREED;
    block->uses_left = stranded;
    for (const StreamUse *use = uses; use; use = use->next)
        block->uses_left++;
    block_restamp(block);
    bool waits =
        block->uses_left || segment_is_host_visible(segment) || (block->extras & BLOCK_EXPORTED);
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
                          (segment->origin == ORIGIN_DIRECT && !segment_awaits_gpu(segment) &&
                           !is_checked && call->stream == stream && call->access == ACCESS_OPEN));
    if (now)
        segment_unpublish(segment);
    else if (!waits)
        block_recycle(call, block);
    else if (!block->uses_left)
        block_end_wait(call, block);
    if (heap_arena && call->stream == stream && call->access == ACCESS_OPEN)
        ebb_after_free(heap_arena);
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
