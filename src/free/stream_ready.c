#include "free/stream_ready.h"

#include "core/capture.h"
#include "core/gpu_timeline.h"
#include "core/stream.h"
#include "free/drain.h"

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
