#include "block.h"

#include "mark.h"
#include "note.h"
#include "segment.h"
#include "settle.h"
#include "stream.h"

#include <inttypes.h>

bool block_fail_freed(Call *call, uint64_t address) {
    return FAIL(call, INVALID_POINTER,
                "%#" PRIx64 " is in cupool's memory but in no live block; it was already freed, or "
                "lies past its block's end",
                address);
}

Block *block_lock(Call *call, uint64_t address) {
    Segment *segment = segment_lock(address);
    if (!segment) {
        call_fail(call, CUPOOL_ERROR_INVALID_POINTER,
                  "%#" PRIx64 " is not in a block that cupool owns; %s", address,
                  looks_like_handle(address)
                      ? "it is a handle, so pass an address, or use cupool_release"
                      : "it was already freed, or came from another allocator");
        return NULL;
    }
    Block *block = segment_find(segment, address);
    if (!block) {
        lock_drop(&segment->stream->lock);
        block_fail_freed(call, address);
    }
    return block;
}

bool block_check_unscoped(Call *call, const Block *block, uint64_t address) {
    return block->state < BLOCK_MEMBER ||
           FAIL(call, OWNERSHIP,
                "a scope owns %#" PRIx64 "; use cupool_scope_free, or cupool_scope_detach first",
                address);
}

bool block_check_start(Call *call, const Block *block, uint64_t address, const char *remedy) {
    return block_address(block) == address ||
           FAIL(call, INVALID_POINTER, "%#" PRIx64 " is inside the block at %#" PRIx64 "; %s",
                address, block_address(block), remedy);
}

bool block_check_range(Call *call, const Block *block, uint64_t address, uint64_t bytes) {
    uint64_t offset = address - block_address(block);
    if (offset <= block->bytes && bytes <= block->bytes - offset)
        return true;
    return FAIL(call, OUT_OF_BOUNDS,
                "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of the %" PRIu64
                "-byte block at %#" PRIx64 "; check the size and the offset",
                bytes, offset, block->bytes, block_address(block));
}

/* After queueing a free: whether anything can be done about it before a call names the stream. */
static void schedule_if_useful(Call *call, Stream *stream) {
    const Segment *first = LIST_FIRST(Segment, &stream->frees);
    if (!stream->users || first->stamp < stream->passed || stream->device->lost)
        stream_schedule(call, stream);
}

static void recycle(Call *call, Block *block) {
    Segment *segment = segment_of(block->span);
    Stream *stream = segment->stream;
    switch (segment->origin) {
    case ORIGIN_HEAP:
        heap_free(&segment->arena->heap, block);
        if (!segment->span.used && arena_retire(segment->arena, RETIRE_UNWANTED))
            schedule_if_useful(call, stream);
        else if (!segment->span.used && !stream->users)
            stream_schedule(call, stream); /* to notice if its context has gone */
        break;
    case ORIGIN_DRIVER:
    case ORIGIN_REGISTERED:
        if (segment_frees_slowly(segment)) {
            /* Until it is unregistered, a range is pinned memory like any other of the caller's. */
            if (segment->origin == ORIGIN_REGISTERED)
                segment_hide(segment);
            lock_take(&tables);
            list_append(&stream->device->slow_frees, &segment->link);
            lock_drop(&tables);
            break;
        }
        /* fall through */
    case ORIGIN_SPILLED:
    case ORIGIN_DIRECT:
    case ORIGIN_GRAPH:
    case ORIGIN_POOLED:
        /* If the index has dropped a graph's block, its address is already another's. */
        if (segment->origin == ORIGIN_GRAPH && !segment->found_on) {
            segment_destroy(call, segment);
            break;
        }
        settle_queue_free(segment);
        schedule_if_useful(call, stream);
        break;
    case ORIGIN_CALLBACK:
    case ORIGIN_LOAN:
        segment_hide(segment);
        list_append(&call->callbacks, &segment->link);
        break;
    case ORIGIN_EMPTY:
    case ORIGIN_BORROWED:
        segment_destroy(call, segment);
        break;
    }
}

static bool cools(const Segment *segment) {
    return segment->arena && segment->arena->cools;
}

void block_end_wait(Call *call, Block *block) {
    Segment *segment = segment_of(block->span);
    Stream *stream = segment->stream;
    if (cools(segment) && block->stamp >= stream->passed) {
        cooling_add(stream, block);
        cooling_hurry(stream);
        if (!stream->users || stream->device->lost)
            stream_schedule(call, stream);
        return;
    }
    if (segment->origin == ORIGIN_HEAP)
        segment->arena->pool->queued_bytes -= block->bytes;
    recycle(call, block);
}

/* The last call that named the stream found it capturing. Where it cannot be asked, that stands. */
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
    bool waits = block->holders || cools(segment);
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
        recycle(call, block);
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
