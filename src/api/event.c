/* Entry points for events. */
#include "core/event.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "free/waits.h"

cupool_status cupool_event_create(cupool_device device, uint32_t flags, cupool_event *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && check_flags(call, flags, 0) && use_ready_device(call, device))
        UNTIL_IT_FITS (call, call->device)
            issue_handle(call, KIND_EVENT, event_create(call, call->device), out);
    return call_end(call);
}

cupool_status cupool_event_wrap(cupool_device device, void *native, uint32_t ownership,
                                cupool_event *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && check_ownership(call, ownership) && use_device(call, device) &&
        check_native(call, native, "event") && device_ready(call, call->device))
        issue_handle(call, KIND_EVENT,
                     event_add(call, call->device, native, ownership == CUPOOL_OWNED, true), out);
    return call_end(call);
}

cupool_status cupool_event_get_native(cupool_event event, void **native) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, native) && use_event(call, event) && device_ready(call, call->event->device)) {
        call->event->exposed = true;
        *native = call->event->native;
    }
    return call_end(call);
}

cupool_status cupool_event_record(cupool_event event, cupool_stream stream) {
    BEGIN_CALL(call, __func__);
    if (use_event(call, event) && use_ready_stream(call, stream))
        UNTIL_IT_FITS (call, call->stream->device)
            event_record(call);
    return call_end(call);
}

static bool see_done(Call *call, bool wait) {
    Milestone milestone = event_milestone(call->event);
    if (!event_is_done(call, call->event, wait))
        return false;
    Stream *stream = event_complete(call->event, milestone);
    if (stream) {
        wait_has_ended(call, stream);
        stream_release(call, stream);
    }
    return true;
}

cupool_status cupool_event_query(cupool_event event, uint32_t *done) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, done) && use_event(call, event))
        *done = see_done(call, false);
    return call_end(call);
}

cupool_status cupool_event_synchronize(cupool_event event) {
    BEGIN_CALL(call, __func__);
    if (use_event(call, event))
        see_done(call, true);
    return call_end(call);
}
