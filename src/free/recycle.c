#include "free/recycle.h"

#include "core/address_map.h"
#include "core/arena.h"
#include "core/fence.h"
#include "core/guard.h"
#include "core/segment.h"
#include "core/stream.h"
#include "free/retire.h"

static CUresult free_blocking(const Segment *segment) {
    void *host = (void *)(uintptr_t)segment->layout.base;
    if (segment->origin == ORIGIN_REGISTERED)
        return driver.cuMemHostUnregister(host);
    return segment->memory == CUPOOL_MEMORY_PINNED ? driver.cuMemFreeHost(host)
                                                   : driver.cuMemFree(segment->layout.base);
}

/* Frees adopted or registered memory, for which the driver waits for the whole GPU. */
static bool free_after_waiting(Cleanup *item, CleanupRun run) {
    Segment *segment = CONTAINER_OF(Segment, cleanup, item);
    Device *device = item->device;

    WITH_LOCK (&segment->stream->lock)
        segment_unpublish(segment);
    CUresult result = device_check(device);
    if (!result)
        result = DEVICE_CALL(device, free_blocking(segment));
    /* A release callback must not run while the driver still has the range. */
    if (driver_free_may_be_retried(result) && !device->lost)
        return false;
    device->slow_free_count--;
    device->slow_free_bytes -= segment->layout.bytes;
    list_append(&run.call->callbacks, &segment->link);
    return true;
}

/* After a segment's free is queued, this has the call drain the stream if that can achieve anything
 * before another call names it. */
static void schedule_if_useful(Call *call, Stream *stream) {
    const Segment *first = LIST_FIRST(Segment, &stream->frees);
    if (!stream->users || (first && stream_has_completed(stream, first->epoch)) ||
        stream->device->lost)
        stream_schedule(call, stream);
}

static void recycle_in_heap(Call *call, Arena *arena, Block *block) {
    Stream *stream = arena->stream;
    if (arena->graph_heap)
        arena->graph_freed_bytes += block->bytes;
    Block *hole = heap_free(&arena->heap, block);
    if (!arena->is_donor)
        WITH_LOCK (&table_lock)
            arena_set_donor(arena, true);
    arena_count_holes(arena);
    arena_retire_hole(call, arena, hole);
    schedule_if_useful(call, stream);
}

void block_recycle(Call *call, Block *block) {
    ASSERT_LOCKED(&block_stream(block)->lock);
    Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    if (segment_is_checked(segment) && guard_admit(block))
        return;
    switch (segment->origin) {
    case ORIGIN_HEAP:
        recycle_in_heap(call, segment->arena, block);
        break;
    case ORIGIN_DRIVER:
    case ORIGIN_REGISTERED:
        if (segment_free_must_wait(segment)) {
            /* Until it is unregistered, a range is pinned memory like any other of the caller's. */
            if (segment->origin == ORIGIN_REGISTERED)
                segment_unpublish(segment);
            segment->cleanup = (Cleanup){.run = free_after_waiting,
                                         .device = stream->device,
                                         .occasions = AT_SYNC | AT_RECLAIM};
            stream->device->slow_free_count++;
            stream->device->slow_free_bytes += segment->layout.bytes;
            cleanup_add(&segment->cleanup);
            break;
        }
        /* fall through */
    case ORIGIN_SPILLED:
    case ORIGIN_DIRECT:
    case ORIGIN_GRAPH:
    case ORIGIN_POOLED:
        /* If the address map has dropped a graph's block, the driver has already reused its
         * address. */
        if (segment->origin == ORIGIN_GRAPH && !segment->published_on) {
            segment_destroy(call, segment);
            break;
        }
        stream_queue_free(segment);
        schedule_if_useful(call, stream);
        break;
    case ORIGIN_CALLBACK:
    case ORIGIN_LOAN:
        segment_unpublish(segment);
        list_append(&call->callbacks, &segment->link);
        break;
    case ORIGIN_EMPTY:
    case ORIGIN_BORROWED:
        segment_destroy(call, segment);
        break;
    }
}

void block_restamp(Block *block) {
    Segment *segment = block_segment(block);
    block->epoch = segment->stream->device->epoch;
    if (segment->origin != ORIGIN_HEAP)
        segment->epoch = block->epoch;
}

void block_end_wait(Call *call, Block *block) {
    Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    if ((block->extras & BLOCK_EXPORTED) && !gpu_has_completed(stream->device, block->epoch)) {
        gpu_queue_block(block);
        return;
    }
    block->extras &= BLOCK_RETIRED;
    if ((block->extras || segment_is_host_visible(segment)) &&
        !stream_has_completed(stream, block->epoch)) {
        block_queue_add(&stream->pending_blocks, block);
        pending_blocks_hurry(stream);
        if (!stream->users || stream->device->lost)
            stream_schedule(call, stream);
        return;
    }
    if (segment->origin == ORIGIN_HEAP)
        segment->pool->queued_bytes -= block->bytes;
    if (block->extras)
        retired_hole_leave(call, block);
    else
        block_recycle(call, block);
}

void pending_blocks_collect(Call *call, Stream *stream) {
    for (Block *block;
         (block = stream->pending_blocks.first) && stream_has_completed(stream, block->epoch);) {
        stream->pending_blocks.first = block->next_queued;
        block_end_wait(call, block);
    }
    if (stream->wanted_epoch && stream_has_completed(stream, stream->wanted_epoch - 1))
        stream->wanted_epoch = 0;
}

void gpu_queue_collect(Call *call, Device *device) {
    GpuTimeline *gpu = &device->gpu;
    while (gpu->waiting_bytes) {
        lock_take(&table_lock);
        Block *block = gpu->waiting.first;
        bool due = block && gpu_has_completed(device, block->epoch);
        Stream *stream = due ? block_stream(block) : NULL;
        if (due) {
            gpu->waiting.first = block->next_queued;
            gpu->waiting_bytes -= block->bytes;
        }
        lock_drop(&table_lock);
        if (!due)
            return;
        lock_take(&stream->lock);
        if (block->extras & BLOCK_EXPORTED)
            block_end_wait(call, block);
        else
            stream_queue_free(block_segment(block));
        if (stream->frees.first)
            stream_schedule(call, stream);
        lock_drop(&stream->lock);
    }
}

/* Under table_lock. */
static bool is_export_of(const Block *block, const Stream *stream, const Pool *pool) {
    const Segment *segment = block_segment(block);
    return segment->stream == stream && segment->pool == pool && block->extras == BLOCK_EXPORTED &&
           segment->origin <= ORIGIN_DIRECT;
}

bool gpu_queue_overtake(Call *call, const Pool *pool) {
    Stream *stream = call->stream;
    GpuTimeline *gpu = &stream->device->gpu;
    lock_take(&table_lock);
    Block *block = gpu->waiting.first;
    while (block && !is_export_of(block, stream, pool))
        block = block->next_queued;
    uint64_t epoch = block ? max_u64(block->epoch, sub_sat(gpu->fenced_epoch, 1)) : 0;
    lock_drop(&table_lock);
    if (!block || !stream_try_follow_gpu(call, epoch))
        return false;

    BlockQueue taken = {0};
    lock_take(&stream->lock);
    lock_take(&table_lock);
    block = gpu->waiting.first;
    gpu->waiting.first = NULL;
    for (Block *next; block; block = next) {
        next = block->next_queued;
        bool is_safe = block->epoch <= epoch && is_export_of(block, stream, pool);
        gpu->waiting_bytes -= is_safe ? block->bytes : 0;
        block_queue_add(is_safe ? &taken : &gpu->waiting, block);
    }
    lock_drop(&table_lock);
    while ((block = taken.first)) {
        taken.first = block->next_queued;
        block->extras = 0;
        block_restamp(block);
        block_end_wait(call, block);
    }
    lock_drop(&stream->lock);
    return true;
}
