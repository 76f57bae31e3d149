#include "core/event.h"

#include "base/process.h"
#include "core/device.h"
#include "core/stream.h"
#include "core/teardown.h"
#include "driver/driver.h"

#include <stdlib.h>

Event *event_wrap(Call *call, Device *device, CUevent native, bool owned) {
    Event *event = calloc(1, sizeof *event);
    if (!event) {
        (void)FAIL_NO_RECORD(call);
        return NULL;
    }
    *event = (Event){.device = device, .native = native, .users = 1, .owned = owned};
    bool taken = false;
    lock_take(&registry_lock);
    if (owned) {
        LIST_FOR_EACH (Event, other, &device->events)
            taken = taken || (other->owned && other->native == native);
    }
    if (!taken) {
        list_append(&device->events, &event->link);
        device->refs++;
    }
    lock_drop(&registry_lock);
    if (!taken)
        return event;
    free(event);
    call_fail(call, CUPOOL_ERROR_OWNERSHIP,
              "cupool already owns this event; use cupool_share, or pass CUPOOL_BORROWED");
    return NULL;
}

Event *event_create(Call *call, Device *device) {
    CUevent native = NULL;
    CUresult result = CUDA_SUCCESS;
    if (device_is_gpu(device))
        DEVICE_CALL(result, device, driver.cuEventCreate(&native, CU_EVENT_DISABLE_TIMING));
    if (!driver_ok(call, result, "create an event"))
        return NULL;
    /* A new event is nobody else's, so there is no need to search for an owner. */
    Event *event = event_wrap(call, device, native, false);
    if (event) {
        lock_take(&registry_lock);
        event->owned = native != NULL;
        lock_drop(&registry_lock);
    } else if (native) {
        DEVICE_CALL(result, device, driver.cuEventDestroy(native));
    }
    return event;
}

void event_drop_user(Event *event) {
    Device *device = event->device;
    lock_take(&registry_lock);
    bool gone = --event->users == 0;
    if (gone)
        list_remove(&device->events, &event->link);
    lock_drop(&registry_lock);
    if (!gone)
        return;
    CUresult result;
    if (event->owned && !device_check(device))
        DEVICE_CALL(result, device, driver.cuEventDestroy(event->native));
    free(event);
    device_drop_ref(device);
}

bool event_record(Call *call) {
    Event *event = call->event;
    if (event->device != call->stream->device)
        return FAIL(call, WRONG_DEVICE,
                    "the event and the stream belong to different devices or contexts; create the "
                    "event on the stream's");
    if (call->access == ACCESS_BLOCKED)
        return stream_require_open(call, "an event");
    CUresult result = CUDA_SUCCESS;
    if (event->native)
        DEVICE_CALL(result, event->device,
                    driver.cuEventRecord(event->native, call->stream->native));
    if (!result) {
        event->captured = call->access == ACCESS_CAPTURED;
        event->recorded = true;
    }
    return driver_ok(call, result, "record the event");
}

static bool ask(Call *call, bool wait, CUresult *result) {
    Event *event = call->event;
    if (!event->native)
        return true;
    if (!device_ready(call, event->device))
        return false;
    if (event->captured)
        return FAIL(call, CAPTURE,
                    "the event was recorded during a graph capture, so it stands for no work; "
                    "record it again outside the capture");
    DEVICE_CALL(*result, event->device,
                wait ? driver.cuEventSynchronize(event->native)
                     : driver.cuEventQuery(event->native));
    return *result == CUDA_ERROR_NOT_READY || driver_ok(call, *result, "wait for the event");
}

bool event_query(Call *call, uint32_t *done) {
    CUresult result = CUDA_SUCCESS;
    bool ok = ask(call, false, &result);
    *done = ok && !result;
    return ok;
}

bool event_wait(Call *call) {
    CUresult result = CUDA_SUCCESS;
    return ask(call, true, &result);
}

bool event_hold_stream(Call *call) {
    Event *event = call->event;
    Stream *stream = call->stream;
    if (!stream->native || !event->native)
        return event_wait(call);
    if (!device_ready(call, event->device))
        return false;
    bool outside = event->recorded && !event->captured && !event->exposed;
    if (call->access == ACCESS_BLOCKED || (call->access == ACCESS_CAPTURED && outside))
        return stream_require_open(call, "a wait for an event from outside it");
    CUresult result;
    DEVICE_CALL(result, stream->device, driver.cuStreamWaitEvent(stream->native, event->native, 0));
    return driver_ok(call, result, "make the stream wait for the event");
}
