#include "core/fence.h"

#include "core/gpu_timeline.h"
#include "core/stream.h"

#include <stdlib.h>

/* cuEventCreate stalls behind any other thread's pageable copy, so a free must not call it. Each
 * device keeps enough fences for every stream to have two in flight, and some more to share. */
#define FENCES_PER_STREAM 2
#define SHARED_FENCES     32

void stream_complete(Stream *stream, uint64_t epoch, bool by_sync) {
    WITH_LOCK (&stream->lock)
        stream_complete_locked(stream, epoch, by_sync);
}

bool stream_complete_if_spent(Stream *stream) {
    lock_take(&stream->lock);
    bool is_spent = stream_is_spent(stream);
    if (is_spent)
        stream_complete_locked(stream, device_next_epoch(stream->device), false);
    lock_drop(&stream->lock);
    return is_spent;
}

static CUresult ask(Stream *stream, CUresult (*question)(CUstream), bool is_sync) {
    if (!stream->native)
        return CUDA_SUCCESS;
    uint64_t epoch = device_next_epoch(stream->device);
    CUresult result = DEVICE_CALL(stream->device, question(stream->native));
    if (!result)
        stream_complete(stream, epoch, is_sync);
    return result;
}

CUresult stream_wait(Stream *stream) {
    return ask(stream, driver.cuStreamSynchronize, true);
}

CUresult stream_query(Stream *stream) {
    return ask(stream, driver.cuStreamQuery, false);
}

CUresult stream_poll_briefly(Stream *stream) {
    return ask(stream, driver_poll_stream_briefly, false);
}

/* ---- The device's stock ---- */

static CUresult fence_create(Device *device, Fence **out) {
    Fence *fence = calloc(1, sizeof *fence);
    CUresult result = RESULT_NO_RECORD;
    if (fence)
        result = DEVICE_CALL(device, driver.cuEventCreate(&fence->event, CU_EVENT_DISABLE_TIMING));
    if (result)
        free(fence);
    *out = result ? NULL : fence;
    device->fence_count += !result;
    return result;
}

static void fence_return(Device *device, Fence *fence) {
    fence->epoch = 0;
    WITH_LOCK (&table_lock) {
        list_prepend(&device->unused_fences, &fence->link);
        device->unused_fence_count++;
    }
}

static Fence *take_unused(Device *device) {
    lock_take(&table_lock);
    Fence *fence = LIST_POP(Fence, &device->unused_fences);
    device->unused_fence_count -= fence != NULL;
    lock_drop(&table_lock);
    return fence;
}

static CUresult fence_take(Device *device, Fence **out) {
    *out = take_unused(device);
    return *out ? CUDA_SUCCESS : fence_create(device, out);
}

static uint32_t full_stock(const Device *device) {
    return SHARED_FENCES + FENCES_PER_STREAM * device->stream_count;
}

void fences_stock(Device *device) {
    Fence *fence;
    while (device_is_gpu(device) &&
           (device->fence_count < full_stock(device) ||
            device->unused_fence_count < FENCES_PER_STREAM * device->stream_count) &&
           !fence_create(device, &fence))
        fence_return(device, fence);
}

void fences_return(Stream *stream) {
    LIST_FOR_EACH (Fence, fence, &stream->fences)
        fence_return(stream->device, fence);
}

void fences_destroy(Device *device, bool keep_stock) {
    Fence *fence;
    while (device->unused_fence_count > (keep_stock ? full_stock(device) : 0) &&
           (fence = take_unused(device))) {
        if (!device_check(device))
            DEVICE_CALL(device, driver.cuEventDestroy(fence->event));
        device->fence_count--;
        free(fence);
    }
}

/* ---- Fencing a stream ---- */

/* When the device's shared fences are all in flight, a stream that has two or more reuses one of
 * its own, and the blocks that waited for it then wait for the next. This picks that fence, or
 * returns null. It never picks the oldest, or the stream might never complete an epoch. It picks
 * the one whose loss leaves the others most evenly spaced. */
static Fence *take_own_if_scarce(Stream *stream) {
    const Device *device = stream->device;
    if (device->unused_fence_count > FENCES_PER_STREAM * device->stream_count)
        return NULL;
    Fence *best = NULL;
    uint64_t narrowest = UINT64_MAX;
    lock_take(&stream->lock);
    LIST_FOR_EACH (Fence, fence, &stream->fences) {
        const Fence *before = CONTAINER_OF(Fence, link, fence->link.prev);
        const Fence *after = LIST_NEXT(Fence, fence);
        uint64_t gap =
            before ? (after ? after->number : fence->number + 1) - before->number : UINT64_MAX;
        if (gap < narrowest) {
            narrowest = gap;
            best = fence;
        }
    }
    if (best)
        list_remove(&stream->fences, &best->link);
    lock_drop(&stream->lock);
    return best;
}

/* Records a fence that is in no list, and sets epoch to the one that it will complete. */
static CUresult record(Stream *stream, CUstream on, const Fence *fence, uint64_t *epoch) {
    *epoch = device_next_epoch(stream->device);
    CUresult result = DEVICE_CALL(stream->device, driver.cuEventRecord(fence->event, on));
    /* An event on the proxy comes after the legacy stream's work, but the proxy's own later work
     * does so only if it waits for that event. */
    if (!result && on != stream->native)
        result = DEVICE_CALL(stream->device, driver.cuStreamWaitEvent(on, fence->event, 0));
    return result;
}

static void enlist(Stream *stream, Fence *fence, uint64_t epoch) {
    lock_take(&stream->lock);
    fence->epoch = epoch;
    fence->number = ++stream->fences_recorded;
    list_append(&stream->fences, &fence->link);
    stream->fenced_epoch = max_u64(stream->fenced_epoch, epoch);
    const StreamUse *newest = LIST_LAST(StreamUse, &stream->timeline.uses);
    if (!newest || newest->epoch < epoch)
        stream->unfenced_bytes = 0;
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);
}

CUresult fence_record(Stream *stream, CUstream on, uint64_t *epoch) {
    Fence *fence = take_own_if_scarce(stream);
    CUresult result = fence ? CUDA_SUCCESS : fence_take(stream->device, &fence);
    if (result)
        return result;
    uint64_t next_epoch;
    result = record(stream, on, fence, &next_epoch);
    /* If the record failed, the event still stands for its previous record, so the fence keeps its
     * old epoch. */
    enlist(stream, fence, result ? fence->epoch : next_epoch);
    if (!result)
        *epoch = next_epoch;
    return result;
}

/* Records a fence on a stream that the call does not name, and returns it in no list. Returns null
 * if the stream is capturing or may be gone.
 *
 * Another thread may begin a capture just before cuEventRecord. The record itself then does no
 * harm, but a later cuEventQuery would spoil the capture. So the stream is checked again
 * afterwards. */
static Fence *record_unnamed(Stream *stream, uint64_t *epoch) {
    Fence *fence = NULL;
    Reached reached;
    if (stream_reach(&reached, stream, false) && !stream_is_capturing(stream) &&
        !fence_take(stream->device, &fence) &&
        (record(stream, stream_proxy(stream), fence, epoch) || stream_is_capturing(stream))) {
        fence_return(stream->device, fence);
        fence = NULL;
    }
    stream_leave(&reached);
    return fence;
}

/* If the stream has a fence in flight, it is still busy. Adding another at every call would only
 * pile them up. */
bool fence_record_unnamed(Stream *stream) {
    uint64_t epoch;
    lock_take(&stream->lock);
    bool needed = !stream->fences.first;
    lock_drop(&stream->lock);
    Fence *fence = needed ? record_unnamed(stream, &epoch) : NULL;
    if (fence)
        enlist(stream, fence, epoch);
    return fence != NULL;
}

bool stream_wait_unnamed(Stream *stream) {
    uint64_t epoch;
    Fence *fence = record_unnamed(stream, &epoch);
    if (!fence)
        return false;
    CUresult result = DEVICE_CALL(stream->device, driver.cuEventSynchronize(fence->event));
    if (!result)
        stream_complete(stream, epoch, true);
    fence_return(stream->device, fence);
    return !result;
}

void stream_confirm_idle(Stream *stream) {
    Device *device = stream->device;
    Fence *fence = take_unused(device);
    uint64_t epoch;
    if (!fence)
        return;
    if (!record(stream, stream->native, fence, &epoch) &&
        !DEVICE_CALL(device, driver_ask_event(fence->event, FENCE_POLL_BRIEFLY)) &&
        !DEVICE_CALL(device, driver.cuEventSynchronize(fence->event)))
        stream_complete(stream, epoch, true);
    fence_return(device, fence);
}

CUresult fences_advance(Stream *stream, uint64_t epoch, FenceWait wait) {
    CUresult result = CUDA_SUCCESS;
    lock_take(&stream->lock);
    while (stream->fences.first && stream->timeline.completed_epoch < epoch) {
        Fence *fence = LIST_POP(Fence, &stream->fences);
        bool syncs = stream->sync_wanted_epoch && stream->sync_wanted_epoch <= fence->epoch;
        if (syncs || stream->timeline.completed_epoch < fence->epoch) {
            lock_drop(&stream->lock);
            result = DEVICE_CALL(stream->device, driver_ask_event(fence->event, wait));
            /* The fence has finished, so this does not wait, but the driver counts it as a sync. */
            if (!result && syncs)
                result = DEVICE_CALL(stream->device, driver.cuEventSynchronize(fence->event));
            lock_take(&stream->lock);
        }
        if (result) {
            list_prepend(&stream->fences, &fence->link);
            break;
        }
        stream->timeline.completed_epoch = max_u64(stream->timeline.completed_epoch, fence->epoch);
        if (syncs && stream->sync_wanted_epoch <= fence->epoch)
            stream->sync_wanted_epoch = 0;
        fence_return(stream->device, fence);
    }
    stream->calls_since_poll = 0;
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);
    return result;
}

void fences_poll(Stream *stream) {
    if (stream->native)
        fences_advance(stream, UINT64_MAX, FENCE_QUERY);
}

/* ---- Waiting for another stream ---- */

bool stream_wait_for_legacy(Call *call) {
    Stream *stream = call->stream;
    Device *device = stream->device;
    unsigned flags = CU_STREAM_NON_BLOCKING;
    Fence *fence = NULL;
    CUresult result = CUDA_SUCCESS;
    if (stream->native && !stream_is_legacy(stream))
        result = DEVICE_CALL(device, driver.cuStreamGetFlags(stream->native, &flags));
    if (!result && !(flags & CU_STREAM_NON_BLOCKING))
        result = fence_take(device, &fence);
    if (fence) {
        result = DEVICE_CALL(device, driver.cuEventRecord(fence->event, stream->native));
        if (!result)
            result = DEVICE_CALL(device, driver.cuEventSynchronize(fence->event));
        fence_return(device, fence);
    }
    return driver_ok(call, result, "wait for the stream");
}

static bool wait_on_gpu(const Call *call, CUevent event) {
    Stream *stream = call->stream;
    return !DEVICE_CALL(stream->device, driver.cuStreamWaitEvent(stream->native, event, 0));
}

bool stream_try_follow_gpu(Call *call, uint64_t epoch) {
    Device *device = call->stream->device;
    if (device->gpu.fenced_epoch > epoch)
        return wait_on_gpu(call, device->gpu.fence);
    Fence *fence = NULL;
    bool recorded = false;
    /* The caller will reuse whatever was freed up to `epoch`. Start a new epoch first, so that a
     * block which is freed after the event is not mistaken for one of those. */
    device_next_epoch(device);
    bool follows = !device->gpu.had_unannounced_capture && !fence_take(device, &fence) &&
                   !gpu_record(call, device, fence->event, &recorded) && recorded &&
                   wait_on_gpu(call, fence->event);
    if (fence)
        fence_return(device, fence);
    return follows;
}

bool stream_try_follow(Call *call, Stream *leader, uint64_t epoch) {
    uint64_t fenced_epoch;
    Fence *fence = record_unnamed(leader, &fenced_epoch);
    if (!fence)
        return stream_try_follow_gpu(call, epoch);
    bool follows = wait_on_gpu(call, fence->event);
    fence_return(leader->device, fence);
    return follows;
}

/* Records an event after the leader's work, or fails the call. If the leader may be gone, the event
 * follows its whole context. Where that could spoil a capture the host waits instead, and recorded
 * is left false. */
static CUresult record_after(Call *call, Stream *leader, Follow follow, CUevent event,
                             bool *recorded) {
    Device *device = leader->device;
    Reached reached;
    if (follow == FOLLOW_WHOLE_GPU || !stream_reach(&reached, leader, follow == FOLLOW_HOME)) {
        CUresult result = gpu_record(call, device, event, recorded);
        return *recorded ? result : gpu_wait(call, device);
    }
    *recorded = !stream_is_capturing(leader) ||
                FAIL(call, CAPTURE,
                     "this stream must first wait for the block's allocation, which would spoil a "
                     "graph capture; synchronize the block's own stream before the capture");
    CUresult result = *recorded
                          ? DEVICE_CALL(device, driver.cuEventRecord(event, stream_proxy(leader)))
                          : CUDA_SUCCESS;
    stream_leave(&reached);
    return result;
}

bool stream_follow(Call *call, Stream *leader, Follow follow) {
    Stream *follower = call->stream;
    if (!stream_require_open(call, "a wait for an allocation"))
        return false;
    CUresult result = device_check(leader->device);
    if (leader->device->lost)
        return true;
    if (!driver_ok(call, result, "use the block's own device"))
        return false;

    Fence *fence = NULL;
    bool recorded = false;
    uint64_t epoch = device_next_epoch(leader->device);
    result = fence_take(leader->device, &fence);
    if (!result)
        result = record_after(call, leader, follow, fence->event, &recorded);
    if (!result && recorded && !follower->native)
        result = DEVICE_CALL(leader->device, driver.cuEventSynchronize(fence->event));
    else if (!result && recorded)
        result = DEVICE_CALL(follower->device,
                             driver.cuStreamWaitEvent(follower->native, fence->event, 0));

    if (fence)
        fence_return(leader->device, fence);
    if (call->status || !driver_ok(call, result, "order the stream after the block's allocation"))
        return false;
    WITH_LOCK (&leader->lock) {
        leader->timeline.follower_serial = follower->serial;
        leader->timeline.followed_epoch = epoch;
    }
    return true;
}
