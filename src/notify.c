#include "notify.h"

#include "callback.h"
#include "stream.h"

#include <stdlib.h>

typedef struct Notice {
    cupool_notify_callback callback;
    void *user_data;
    atomic_bool ready; /* shows a race detector the order that the driver gives */
} Notice;

static void deliver(CUstream stream, CUresult result, void *argument) {
    Notice *notice = argument;
    cupool_status failure =
        driver_error_is_fatal(result) ? CUPOOL_ERROR_DEVICE_LOST : CUPOOL_ERROR_DRIVER;
    (void)stream;
    if (notice->ready && callback_begin(NULL)) {
        notice->callback(notice->user_data, result ? failure : CUPOOL_OK, result);
        callback_end(NULL);
    }
    free(notice);
}

/* A host function would never run after a fault, where a stream callback hears of it. */
bool notify_after(Call *call, cupool_notify_callback callback, void *user_data) {
    Stream *stream = call->stream;
    if (!stream_require_open(call, "a notification"))
        return false;
    Notice *notice = malloc(sizeof *notice);
    if (!notice)
        return FAIL_NO_RECORD(call);
    notice->callback = callback;
    notice->user_data = user_data;
    notice->ready = true;
    if (!stream->native) {
        deliver(NULL, CUDA_SUCCESS, notice);
        return true;
    }
    CUresult result;
    DEVICE_CALL(result, stream->device,
                driver.cuStreamAddCallback(stream->native, deliver, notice, 0));
    if (result)
        free(notice);
    return driver_ok(call, result, "add the callback");
}
