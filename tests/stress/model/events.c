/* Events. The model trusts what they say, so a false word shows as wrong contents. */
#include "model.h"

void act_make_event(void) {
    const Handle *device = handle_to(DEVICE, NULL);
    if (!device || !has_room(EVENT))
        return;
    Event *event = record_new(sizeof *event);
    CUevent made = NULL;
    cupool_event value;
    void *native;
    event->device = device->device;
    if (event->device->context && one_in(2)) {
        NATIVE(event->device, cuEventCreate(&made, CU_EVENT_DISABLE_TIMING));
        event->borrowed = one_in(2) ? made : NULL;
        OK(cupool_event_wrap, device->value, made, event->borrowed ? CUPOOL_BORROWED : CUPOOL_OWNED,
           &value);
        OK(cupool_event_get_native, value, &native);
        CHECK(native == made);
    } else {
        OK(cupool_event_create, device->value, 0, &value);
    }
    set_add(&model.events, event);
    handle_add(EVENT, value, event);
}

static const Handle *claim_event(void) {
    const Handle *handle = handle_to(EVENT, NULL);
    if (!handle || handle->event->claimed)
        return NULL;
    hold(&handle->event->claimed);
    return handle;
}

void act_record_event(void) {
    const Handle *handle = claim_event();
    const Handle *stream = handle ? stream_pick(one_in(8) ? NULL : handle->event->device) : NULL;
    if (!stream)
        return;
    Moment moment = moment_now(stream->stream);
    bool together = stream->stream->device == handle->event->device;
    WANT(together ? CUPOOL_OK : CUPOOL_ERROR_WRONG_DEVICE, cupool_event_record, handle->value,
         stream->value);
    if (together)
        handle->event->recorded = moment;
}

void act_await_event(void) {
    const Handle *handle = claim_event();
    const Handle *stream = one_in(2) ? stream_pick(NULL) : NULL;
    uint32_t done = 1;
    if (!handle)
        return;
    if (stream)
        OK(cupool_stream_wait_event, stream->value, handle->value);
    else if (one_in(2))
        OK(cupool_event_query, handle->value, &done);
    else
        OK(cupool_event_synchronize, handle->value);
    CHECK(done || handle->event->recorded.stream);
    if (done)
        moment_followed(handle->event->recorded, stream ? stream->stream : NULL);
}
