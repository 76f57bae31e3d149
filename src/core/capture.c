#include "core/capture.h"

#include "core/stream.h"

#include <stdlib.h>

void capture_drop(Capture *capture) {
    if (capture && --capture->timeline.refs == 0) {
        free(capture->reserved_use);
        free(capture);
    }
}

static CUresult reserve_use(Capture *capture) {
    if (capture->reserved_use)
        return CUDA_SUCCESS;
    StreamUse *use = malloc(sizeof *use);
    free(atomic_exchange(&capture->reserved_use, use));
    return use ? CUDA_SUCCESS : RESULT_NO_RECORD;
}

/* Runs on a driver thread, which may not call CUDA. */
static void on_graph_death(void *argument) {
    Capture *capture = argument;
    capture->timeline.completed_epoch = UINT64_MAX;
    capture_drop(capture);
}

/* A user object adds no node to the graph, and lives as long as the graph or any executable made
 * from it. */
static CUresult attach(CUgraph graph, CUhostFn on_death, void *argument, bool *created) {
    CUuserObject object;
    CUresult result = driver.cuUserObjectCreate(&object, argument, on_death, 1,
                                                CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    *created = !result;
    if (!result)
        result = driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result && *created)
        driver.cuUserObjectRelease(object, 1);
    return result;
}

CUresult capture_on_death(const Capture *capture, Device *device, CUhostFn on_death,
                          void *argument) {
    bool created = false;
    CUresult result = DEVICE_CALL(device, attach(capture->graph, on_death, argument, &created));
    if (!created)
        on_death(argument);
    return result;
}

CUresult capture_follow(Call *call) {
    Stream *stream = call->stream;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    CUresult result =
        DEVICE_CALL(stream->device, driver.cuStreamGetCaptureInfo(stream->native, &status, &id,
                                                                  &graph, NULL, NULL));
    if (result || status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return result;

    lock_take(&stream->lock);
    if (stream->capture && stream->capture->id == id) {
        call->capture = stream->capture;
        call->capture->timeline.refs++;
    }
    lock_drop(&stream->lock);
    if (call->capture)
        return reserve_use(call->capture);

    Device *device = stream->device;
    Capture *capture = call->capture = malloc(sizeof *capture);
    if (!capture)
        return RESULT_NO_RECORD;
    *capture = (Capture){.timeline.refs = 2,
                         .id = id,
                         .graph = graph,
                         .context = device->context,
                         .context_id = device->context_id};
    result = capture_on_death(capture, device, on_graph_death, capture);
    if (result)
        return result;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the call's own ref keeps the record alive. */
    capture->timeline.refs++;
    lock_take(&stream->lock);
    Capture *previous = stream->capture;
    stream->capture = capture;
    stream_update_drain_state(stream);
    lock_drop(&stream->lock);
    capture_drop(previous);
    return reserve_use(capture);
}
