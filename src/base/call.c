#include "base/call.h"

#include "base/process.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[MESSAGE_BYTES + 64];
static _Thread_local int32_t last_driver_error;

void call_fail(Call *call, cupool_status status, const char *format, ...) {
    call->status = status;
    call->driver_error = 0;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(call->message, sizeof call->message, format, arguments);
    va_end(arguments);
}

void call_add_context(Call *call, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length < sizeof message)
        (void)snprintf(message + length, sizeof message - length, ": %.1024s", call->message);
    memcpy(call->message, message, sizeof message);
}

void *call_alloc(Call *call, size_t bytes) {
    void *record = os_record_alloc(bytes);
    if (!record)
        (void)FAIL_NO_RECORD(call);
    return record;
}

bool call_may_use_gpu(Call *call) {
    if (LIKELY(process_is_running()))
        return true;
    if (process_state == PROCESS_FORKED)
        return FAIL(call, FORKED,
                    "this process was forked after CUDA started, and CUDA does not survive a fork; "
                    "spawn the child instead");
    return FAIL(call, EXITING,
                "the process is exiting and the driver may be gone; finish GPU work before exit");
}

void call_publish(const Call *call) {
    (void)snprintf(last_error, sizeof last_error, "%s: %s", call->name, call->message);
    last_driver_error = call->driver_error;
}

const char *cupool_last_error(void) {
    return last_error;
}

int32_t cupool_last_driver_error(void) {
    return last_driver_error;
}
