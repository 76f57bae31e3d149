#include "core/fence.h"

#include "core/device.h"
#include "core/stream.h"
#include "driver/driver.h"

#include <stdlib.h>

uint64_t stream_next_epoch(Stream *stream) {
    lock_take(&stream->lock);
    uint64_t epoch = ++stream->timeline.epoch;
    lock_drop(&stream->lock);
    return epoch;
}

void stream_complete(Stream *stream, uint64_t epoch, bool by_sync) {
    lock_take(&stream->lock);
    stream->timeline.completed_epoch = max_u64(stream->timeline.completed_epoch, epoch);
    stream->synced_epoch = max_u64(stream->synced_epoch, by_sync ? epoch : 0);
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);
}

static CUresult ask(Stream *stream, CUresult (*question)(CUstream)) {
    if (!stream->native)
        return CUDA_SUCCESS;
    uint64_t epoch = stream_next_epoch(stream);
    CUresult result;
    DEVICE_CALL(result, stream->device, question(stream->native));
    if (!result)
        stream_complete(stream, epoch, question == driver.cuStreamSynchronize);
    return result;
}

CUresult stream_wait(Stream *stream) {
    return ask(stream, stream->native ? driver.cuStreamSynchronize : NULL);
}

CUresult stream_query(Stream *stream) {
    return ask(stream, stream->native ? driver.cuStreamQuery : NULL);
}

static CUresult fence_take(Stream *stream, Fence **out) {
    lock_take(&stream->lock);
    Fence *fence = LIST_FIRST(Fence, &stream->unused_fences);
    if (fence)
        list_remove(&stream->unused_fences, &fence->link);
    lock_drop(&stream->lock);
    if (!fence) {
        fence = calloc(1, sizeof *fence);
        if (!fence)
            return RESULT_NO_RECORD;
        CUresult result;
        DEVICE_CALL(result, stream->device,
                    driver.cuEventCreate(&fence->event, CU_EVENT_DISABLE_TIMING));
        if (result) {
            free(fence);
            return result;
        }
    }
    *out = fence;
    return CUDA_SUCCESS;
}

CUresult fence_record(Stream *stream, CUstream on, uint64_t *epoch) {
    Fence *fence = NULL;
    CUresult result = fence_take(stream, &fence);
    if (result)
        return result;
    fence->epoch = stream_next_epoch(stream);
    DEVICE_CALL(result, stream->device, driver.cuEventRecord(fence->event, on));
    /* An event on the proxy comes after the legacy stream's work, but the proxy itself does not.
     */
    if (!result && on != stream->native)
        DEVICE_CALL(result, stream->device, driver.cuStreamWaitEvent(on, fence->event, 0));
    lock_take(&stream->lock);
    list_append(result ? &stream->unused_fences : &stream->fences, &fence->link);
    if (!result) {
        *epoch = fence->epoch;
        if (stream->fenced_epoch < fence->epoch)
            stream->fenced_epoch = fence->epoch;
        stream_update_drain_state(stream);
    }
    lock_drop(&stream->lock);
    return result;
}

/* Puts a question to each fence in turn, until one has not finished or the epoch is passed. */
static CUresult advance(Stream *stream, uint64_t epoch, CUresult (*question)(CUevent)) {
    CUresult result = CUDA_SUCCESS;
    lock_take(&stream->lock);
    while (!result && stream->fences.first && stream->timeline.completed_epoch < epoch) {
        Fence *fence = LIST_FIRST(Fence, &stream->fences);
        list_remove(&stream->fences, &fence->link);
        if (stream->timeline.completed_epoch < fence->epoch) {
            lock_drop(&stream->lock);
            DEVICE_CALL(result, stream->device, question(fence->event));
            lock_take(&stream->lock);
        }
        list_prepend(result ? &stream->fences : &stream->unused_fences, &fence->link);
        if (!result && stream->timeline.completed_epoch < fence->epoch)
            stream->timeline.completed_epoch = fence->epoch;
    }
    stream->calls_since_poll = 0;
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);
    return result;
}

void fences_poll(Stream *stream) {
    if (stream->native)
        advance(stream, UINT64_MAX, driver.cuEventQuery);
}

void fences_poll_briefly(Stream *stream, uint64_t epoch) {
    advance(stream, epoch, driver_poll_briefly);
}

CUresult fences_wait(Stream *stream, uint64_t epoch) {
    return advance(stream, epoch, driver.cuEventSynchronize);
}

/* Records an event after the leader's work. With no way to, it waits, and sets waited. */
static CUresult record_after(Stream *leader, bool reachable, CUevent event, bool *waited) {
    if (reachable)
        return driver.cuEventRecord(event, stream_proxy(leader));
    if (driver.cuCtxRecordEvent)
        return driver.cuCtxRecordEvent(leader->device->context, event);
    *waited = true;
    return driver.cuCtxSynchronize();
}

bool stream_follow(Call *call, Stream *leader, bool is_home) {
    Stream *follower = call->stream;
    if (!stream_require_open(call, "a wait for an allocation"))
        return false;
    CUresult result = device_check(leader->device);
    if (leader->device->lost)
        return true;
    if (!driver_ok(call, result, "use the block's own device"))
        return false;
    lock_take(&leader->lock);
    bool reachable = is_home ? stream_outlives_blocks(leader) : stream_is_sure_to_exist(leader);
    lock_drop(&leader->lock);
    if (reachable ? stream_is_capturing(leader) : device_is_capturing(call, leader->device))
        return FAIL(call, CAPTURE,
                    "this stream must first wait for the block's allocation, which would spoil a "
                    "graph capture; synchronize the block's own stream before the capture");

    Fence *fence = NULL;
    bool waited = false;
    uint64_t epoch = stream_next_epoch(leader);
    result = fence_take(leader, &fence);
    if (!result)
        DEVICE_CALL(result, leader->device, record_after(leader, reachable, fence->event, &waited));
    if (!result && !waited && !follower->native)
        DEVICE_CALL(result, leader->device, driver.cuEventSynchronize(fence->event));
    else if (!result && !waited)
        DEVICE_CALL(result, follower->device,
                    driver.cuStreamWaitEvent(follower->native, fence->event, 0));
    if (!result && waited)
        stream_complete(leader, epoch, true);

    lock_take(&leader->lock);
    if (fence)
        list_prepend(&leader->unused_fences, &fence->link);
    if (!result) {
        leader->timeline.follower_serial = follower->serial;
        leader->timeline.followed_epoch = epoch;
    }
    lock_drop(&leader->lock);
    return driver_ok(call, result, "order the stream after the block's allocation");
}

static void destroy_list(Device *device, List *fences) {
    LIST_FOR_EACH (Fence, fence, fences) {
        CUresult result = device_check(device);
        if (!result)
            DEVICE_CALL(result, device, driver.cuEventDestroy(fence->event));
        free(fence);
    }
}

void fences_destroy(Stream *stream) {
    destroy_list(stream->device, &stream->fences);
    destroy_list(stream->device, &stream->unused_fences);
}
