#include "free/drain.h"

#include "base/process.h"
#include "core/address_map.h"
#include "core/capture.h"
#include "core/chunk.h"
#include "core/device.h"
#include "core/fence.h"
#include "core/gpu_timeline.h"
#include "core/graph_heap.h"
#include "core/pool.h"
#include "core/segment.h"
#include "core/stream.h"
#include "driver/callback.h"
#include "free/recycle.h"
#include "free/stream_use.h"

/* ---- Freeing segments ---- */

static CUresult free_memory(Segment *segment, CUstream on) {
    uint64_t base = segment->layout.base;
    if (segment->pool && segment->origin != ORIGIN_GRAPH) {
        Provider *provider = segment_provider(segment);
        return provider->ops->free(provider, base, segment->layout.bytes, on);
    }
    if (on)
        return driver.cuMemFreeAsync(base, on);
    /* The context is gone, and only a driver pool's memory outlives that. Any other address may be
     * somebody else's by now. */
    return segment->origin == ORIGIN_POOLED ? driver.cuMemFree(base) : CUDA_SUCCESS;
}

static CUresult free_finished(void *segment) {
    return free_memory(segment, NULL);
}

/* The driver refused to add a free node for a graph's block. The block can then be freed only by a
 * later free node, or once the graph has died, so it gets a use on the graph's timeline. */
static StreamUse *hold_for_graph(Capture *capture, Segment *segment) {
    Block *block = &segment->single;
    block->uses = NULL;
    block->uses_left = 1;
    segment_publish(segment);
    return stream_use_add(block, &capture->timeline);
}

/* Returns false if the free has failed, and may work later. */
static bool free_in_driver(const Call *call, Segment *segment, Device *device, CUstream on) {
    Provider *provider = segment->chunk ? segment_provider(segment) : NULL;
    CUresult result = device->lost;
    if (call->is_release && provider && provider->ops->free_later)
        result = provider->ops->free_later(provider, segment->layout.base, segment->layout.bytes);
    else if (!result)
        result = DEVICE_CALL(device, free_memory(segment, on));
    if (result && device->lost)
        driver_without_context(free_finished, segment);
    return !driver_free_may_be_retried(result) || device->lost;
}

/* Updates the records after an attempt to free a segment that a stream has. If the free failed, the
 * segment is queued for another try. */
static void leave_stream(Call *call, Segment *segment, bool is_freed, Capture *capture) {
    Stream *home = segment->stream;
    Arena *arena = segment->arena;
    StreamUse *hold = NULL;
    bool is_chunk = segment->chunk != NULL;
    lock_take(&home->lock);
    if (!is_freed) {
        if (!segment_is_of_graph(segment, capture) || !(hold = hold_for_graph(capture, segment)))
            stream_queue_free(segment);
    } else if (is_chunk) {
        arena->pool->dead_graph_bytes -= arena->graph_heap ? segment->layout.bytes : 0;
        segment->arena = NULL;
        segment->stream = NULL;
        arena_drop_ref(call, arena);
    } else {
        if (segment->origin == ORIGIN_DIRECT)
            arena->pool->queued_bytes -= segment->single.bytes;
        segment_destroy(call, segment);
    }
    lock_drop(&home->lock);
    if (is_freed && is_chunk)
        chunk_vacate(segment);
    stream_uses_queue(call, hold);
}

/* Frees unpublished segments of one device, in the order of the native stream `on`. busy is the
 * record of that stream, or null for the device's free stream, and capture is under way there, or
 * null. A free that may work later is queued again. */
static void free_segments(Call *call, List *segments, CUstream on, Stream *busy, Capture *capture) {
    LIST_FOR_EACH (Segment, segment, segments) {
        Device *device = segment->stream ? segment->stream->device : segment->pool->device;
        bool is_freed = free_in_driver(call, segment, device, on);
        if (busy)
            stream_note_free(busy);
        else if (on)
            device->has_unsynced_frees = true;
        if (segment->stream) {
            leave_stream(call, segment, is_freed, capture);
        } else if (is_freed) {
            chunk_vacate(segment);
        } else {
            WITH_LOCK (&table_lock) {
                list_append(&segment->pool->unfreed, &segment->link);
                segment->pool->has_unfreed = true;
            }
        }
    }
}

void segments_free_named(Call *call, List *segments) {
    free_segments(call, segments, call->stream->native, call->stream, call->capture);
}

void drain_retired(Call *call) {
    for (List one = {0}; call->retired.first; one = (List){0}) {
        list_move(&call->retired, &one, call->retired.first);
        Device *device = LIST_FIRST(Segment, &one)->pool->device;
        device_check(device);
        free_segments(call, &one, device->free_stream, NULL, NULL);
    }
}

/* Frees the graph's own blocks that were freed on no stream, as nodes of the capture under way on
 * their stream. If the capture ends first, they wait for the graph's death like any other. */
static void free_in_graph(Call *call, Stream *stream, Capture *capture) {
    List uses = {0};
    List segments = {0};
    lock_take(&stream->lock);
    lock_take(&table_lock);
    LIST_FOR_EACH (StreamUse, use, &capture->timeline.uses) {
        Segment *segment = block_segment(use->block);
        if (segment->stream == stream && segment_is_of_graph(segment, capture) &&
            use->block->uses_left == 1) {
            segment_unpublish(segment);
            list_append(&segments, &segment->link);
            graph_use_take(capture, use, &uses);
        }
    }
    lock_drop(&table_lock);
    lock_drop(&stream->lock);
    free_segments(call, &segments, stream->native, stream, capture);
    LIST_FOR_EACH (StreamUse, use, &uses)
        stream_use_release(call, use);
}

/* Attaches the stream's capture and adds its free nodes, as a call that named the stream would.
 * That is safe only on the thread that last named the stream, which is the one thread that cannot
 * be ending the capture meanwhile. */
static void join_own_capture(Call *call, Stream *stream) {
    lock_take(&stream->lock);
    bool due = (stream->capture || stream->unattached) && stream->thread == thread_serial();
    lock_drop(&stream->lock);
    Capture *capture = NULL;
    Reached reached = {0};
    if (due && stream_reach(&reached, stream, false) && !capture_follow(stream, &capture) &&
        capture)
        free_in_graph(call, stream, capture);
    stream_leave(&reached);
    capture_drop(capture);
}

/* ---- Draining ---- */

/* Where a drain may enqueue frees and fences. */
typedef struct Reach {
    CUstream on;     /* null for nowhere */
    uint64_t before; /* work on `on` follows the stream's work below this epoch */
    bool named;
} Reach;

/* Takes what is due off the stream under its lock, and then does the driver work without it. */
static void collect(Call *call, Stream *stream, Reach reach, Retire retire) {
    List uses = {0};
    List ordered = {0};
    List finished = {0};
    Capture *ended = NULL;
    lock_take(&stream->lock);
    if (reach.named) {
        ended = stream->capture;
        stream->capture = NULL;
    }
    pending_blocks_collect(call, stream);
    for (Arena *arena = stream->arenas; arena && retire != RETIRE_NONE; arena = arena->next)
        arena_retire(call, arena, retire, UINT64_MAX);
    LIST_FOR_EACH (StreamUse, use, &stream->timeline.uses) {
        if (!stream_has_completed(stream, use->epoch))
            break;
        list_move(&stream->timeline.uses, &uses, &use->link);
    }
    LIST_FOR_EACH (Segment, segment, &stream->frees) {
        bool completed = stream_has_completed(stream, segment->epoch);
        if (!completed && !(reach.on && segment->epoch < reach.before))
            break;
        segment_unpublish(segment);
        list_move(&stream->frees, completed && !reach.named ? &finished : &ordered, &segment->link);
    }
    bool unfenced = stream_needs_fence(stream);
    if ((stream->timeline.uses.first || stream->frees.first || stream->pending_blocks.first) &&
        stream_standing(stream, false) == STREAM_OUT_OF_REACH)
        stream->device->gpu.is_awaited = true;
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);

    capture_drop(ended);
    free_segments(call, &ordered, reach.on, stream, NULL);
    free_segments(call, &finished, stream->device->free_stream, NULL, NULL);
    drain_retired(call);
    uint64_t epoch;
    if (unfenced && reach.on)
        fence_record(stream, reach.on, &epoch);
    stream_uses_complete(call, &uses);
}

void drain_named(Call *call, Retire retire) {
    Stream *stream = call->stream;
    if (call->capture) {
        free_in_graph(call, stream, call->capture);
    } else if (call->access == ACCESS_OPEN) {
        fences_poll(stream);
        collect(call, stream, (Reach){stream->native, UINT64_MAX, true}, retire);
    }
}

bool sync_and_drain(Call *call) {
    /* A driver pool releases memory past its threshold at a sync, but only if it was freed
     * before. */
    drain_named(call, RETIRE_AT_SYNC);
    if (!driver_ok(call, stream_wait(call->stream), "wait for the stream"))
        return false;
    call->has_synced = true;
    lock_take(&call->stream->lock);
    bool has_pending = call->stream->pending_blocks.first != NULL;
    bool due =
        has_pending || call->stream->drain_state != DRAIN_NEVER || call->stream->fences.first;
    lock_drop(&call->stream->lock);
    if (due)
        drain_named(call, has_pending ? RETIRE_AT_SYNC : RETIRE_NONE);
    return true;
}

/* cuStreamQuery on the legacy stream could spoil another stream's capture, so this records a fence
 * on its proxy instead. If the stream has no handle left, no later call may come to poll that
 * fence. So when anything waits for the stream, or it still has arenas, this polls the fence
 * briefly. */
static Reach reach_legacy(Stream *stream, bool private) {
    fences_poll(stream);
    lock_take(&stream->lock);
    bool worth_a_moment =
        private && (stream_is_awaited(stream) || stream->arenas) && !stream->fences.first;
    lock_drop(&stream->lock);
    Reach reach = {0};
    if (fence_record(stream, stream->device->legacy_proxy, &reach.before))
        return reach;
    reach.on = stream->device->legacy_proxy;
    if (worth_a_moment)
        fences_advance(stream, reach.before, FENCE_POLL_BRIEFLY);
    return reach;
}

static Reach reach_other(Stream *stream, bool private) {
    if (stream_is_legacy(stream))
        return reach_legacy(stream, private);
    if (private && stream_complete_if_spent(stream))
        return (Reach){.on = stream->native, .before = UINT64_MAX};
    if (stream_is_capturing(stream))
        return (Reach){0};
    if (private)
        stream_query(stream);
    return (Reach){.on = stream->native, .before = UINT64_MAX};
}

void drain_other(Call *call, Stream *stream, bool may_enqueue) {
    Device *device = stream->device;
    if (!device_check(device)) {
        join_own_capture(call, stream);
        Reached reached = {0};
        may_enqueue = may_enqueue && (!stream->native || stream == call->stream ||
                                      stream_reach(&reached, stream, false));
        lock_take(&stream->lock);
        stream->native_users++;
        Standing standing = stream_standing(stream, false);
        bool private = standing == STREAM_PRIVATE;
        if (private || may_enqueue)
            pending_blocks_hurry(stream);
        if (private || standing == STREAM_OUT_OF_REACH)
            captures_end_unattached(stream);
        bool needs_fence = call->drains_fence && stream_needs_fence(stream);
        lock_drop(&stream->lock);
        Reach reach =
            stream->native && (private || may_enqueue) ? reach_other(stream, private) : (Reach){0};
        fences_poll(stream);
        if (needs_fence && !reach.on)
            fence_record_unnamed(stream);
        collect(call, stream, reach, RETIRE_UNWANTED);
        stream->native_users--;
        stream_leave(&reached);
    }
    /* Nothing runs on a lost device, so all of its work has finished. */
    if (device->lost) {
        stream_complete(stream, UINT64_MAX, true);
        gpu_queue_collect(call, device);
        collect(call, stream, (Reach){0}, RETIRE_ALL);
    }
    arenas_prune(stream);
}

static bool is_usable(Device *device, const void *unused) {
    (void)unused;
    return !device_is_gpu(device) || process_is_running();
}

void drain_schedule_all(Call *call) {
    any_graph_died = true;
    for (Device *device = NULL; (device = device_next(device, is_usable, NULL));) {
        lock_take(&registry_lock);
        LIST_FOR_EACH (Stream, stream, &device->streams)
            WITH_LOCK (&stream->lock)
                if (!stream->users || stream->in_awaited_list || device->lost)
                    stream_schedule(call, stream);
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->closed || device_check(device))
                pool_schedule_streams(call, pool);
        lock_drop(&registry_lock);
        graph_uses_complete(call, device);
    }
}

static void run_callback(Call *call, Segment *segment) {
    Stream *stream = segment->stream;
    DriverScope scope;
    if (segment->release && callback_begin(&scope)) {
        segment->release(segment->user_data, segment->layout.base, segment->single.bytes);
        callback_end(&scope);
    }
    WITH_LOCK (&stream->lock)
        segment_destroy(call, segment);
}

void drain_scheduled(Call *call) {
    /* A release callback may pause a pool, and a pause waits for every call that is inside a gate.
     * So callbacks do not run until this call has left the gates. */
    while (call->retired.first || call->drain_list || (call->callbacks.first && !call->gates)) {
        Stream *stream = call->drain_list;
        if (call->retired.first) {
            drain_retired(call);
        } else if (stream) {
            lock_take(&stream->lock);
            call->drain_list = stream->next_to_drain;
            stream->scheduled = false;
            lock_drop(&stream->lock);
            drain_other(call, stream, call->drains_enqueue);
            stream_end_schedule(stream);
        } else {
            run_callback(call, LIST_POP(Segment, &call->callbacks));
        }
    }
}

void drain_awaited(Call *call, bool may_enqueue) {
    streams_schedule_awaited(call, may_enqueue ? MAX_LOOKED : MAX_ASKED);
    call->drains_fence = true;
    call->drains_enqueue = may_enqueue;
    drain_scheduled(call);
    call->drains_fence = call->drains_enqueue = false;
}

/* ---- The first step of a call that names a stream ---- */

static CUresult stream_observe(Call *call) {
    Stream *stream = call->stream;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = device_check(stream->device);
    if (!result && stream->native)
        result = stream_capture_status(stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        gpu_note_capture(stream->device);
        call->access = ACCESS_BLOCKED;
        return CUDA_SUCCESS;
    }
    bool capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (!result && capturing)
        result = capture_follow(stream, &call->capture);
    if (result)
        return result;
    call->access = capturing ? ACCESS_CAPTURED : ACCESS_OPEN;
    if (call->drain_is_due)
        drain_named(call, RETIRE_NONE);
    return CUDA_SUCCESS;
}

bool stream_ready(Call *call) {
    return driver_ok(call, stream_observe(call), "use the stream");
}

bool stream_ready_to_free(Call *call) {
    CUresult result = stream_observe(call);
    return call->stream->device->lost || driver_ok(call, result, "use the stream");
}
