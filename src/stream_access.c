/* What may be done with a stream at a given moment. */
#include "capture.h"
#include "settle.h"
#include "stream.h"

bool stream_needs_fence(const Stream *stream) {
    const Mark *newest = LIST_LAST(Mark, &stream->queue);
    return (newest && newest->stamp >= stream->fenced) ||
           (stream->cooling.urgent && stream->cooling.last->stamp >= stream->fenced);
}

void stream_review(Stream *stream) {
    const Mark *oldest = LIST_FIRST(Mark, &stream->queue);
    if (stream->capture || stream->frees.first || stream_needs_fence(stream) ||
        (oldest && oldest->stamp < stream->passed) ||
        (stream->cooling.urgent && stream->cooling.first->stamp < stream->passed))
        stream->attention = ATTEND_NOW;
    else
        stream->attention = stream_is_awaited(stream) ? ATTEND_SOMETIMES : ATTEND_NEVER;
}

/* A created stream answers without its context, unless the thread's own is a broken one. */
static CUresult capture_status(Stream *stream, CUstreamCaptureStatus *status) {
    if (!stream_is_legacy(stream) && !driver.cuStreamIsCapturing(stream->native, status))
        return CUDA_SUCCESS;
    CUresult result;
    DEVICE_CALL(result, stream->device, driver.cuStreamIsCapturing(stream->native, status));
    return result;
}

bool stream_is_capturing(Stream *stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->native || stream_is_legacy(stream))
        return false;
    return capture_status(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult stream_observe(Call *call) {
    Stream *stream = call->stream;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = device_check(stream->device);
    if (!result && stream->native)
        result = capture_status(stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        call->access = ACCESS_BLOCKED;
        return CUDA_SUCCESS;
    }
    bool capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (!result && capturing)
        result = capture_follow(call);
    if (result)
        return result;
    call->access = capturing ? ACCESS_CAPTURED : ACCESS_OPEN;
    if (call->stream_is_due)
        settle_named(call, RETIRE_NONE);
    return CUDA_SUCCESS;
}

bool stream_ready(Call *call) {
    return driver_ok(call, stream_observe(call), "use the stream");
}

bool stream_ready_to_free(Call *call) {
    CUresult result = stream_observe(call);
    return call->stream->device->lost || driver_ok(call, result, "use the stream");
}

bool stream_require_open(Call *call, const char *what) {
    if (call->access == ACCESS_BLOCKED)
        return FAIL(call, CAPTURE,
                    "using the default stream would spoil a blocking stream's graph capture; use "
                    "another stream, or capture on a non-blocking one");
    if (call->access == ACCESS_CAPTURED)
        return FAIL(call, CAPTURE,
                    "the stream is capturing a graph, and %s cannot be captured; do it before or "
                    "after the capture",
                    what);
    return true;
}
