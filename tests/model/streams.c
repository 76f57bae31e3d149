/* Streams of every kind, and events. */
#include "model.h"

Stream *stream_new(Device *device, StreamKind kind, CUstream native, bool blocking) {
    Stream *stream = record_new(sizeof *stream);
    *stream = (Stream){.serial = ++model.serials,
                       .device = device,
                       .kind = kind,
                       .native = native,
                       .blocking = blocking};
    set_add(&model.streams, stream);
    SAY("    stream %" PRIu32 " is %p on device %" PRId32 ", of kind %d, %sblocking",
        stream->serial, (void *)native, device->ordinal, kind, blocking ? "" : "non-");
    return stream;
}

bool stream_is_open(const Stream *stream) {
    return !stream->destroyed && !stream->capturing &&
           !(stream->kind == STREAM_DEFAULT && stream->device->blocking_captures);
}

static bool is_open_on(const void *item, const void *device) {
    const Stream *stream = ((const Handle *)item)->stream;
    return stream_is_open(stream) && (!device || stream->device == device);
}

static bool is_open_on_a_gpu(const void *item, const void *unused) {
    return is_open_on(item, unused) && ((const Handle *)item)->stream->native;
}

static Handle *pinned(Handle *handle) {
    if (handle)
        hold(&handle->stream->pins);
    return handle;
}

Handle *stream_pick(const Device *device) {
    return pinned(handle_pick(STREAM, is_open_on, device));
}

Handle *stream_pick_for(const Block *block) {
    const Stream *home = block->home;
    Handle *handle = home && stream_is_open(home) && one_in(2) ? handle_to(STREAM, home) : NULL;
    if (!handle && !one_in(4))
        handle = handle_pick(STREAM, is_open_on, home ? home->device : block->device);
    return pinned(handle ? handle : handle_pick(STREAM, is_open_on_a_gpu, NULL));
}

void stream_drop_handle(Stream *stream) {
    if (--stream->handles == 0 && stream->kind == STREAM_OWNED)
        stream_seal(stream);
}

static void wrap(const Handle *device, Stream *stream, uint32_t ownership) {
    uint32_t flags = stream->kind == STREAM_PROMISED ? CUPOOL_STREAM_OUTLIVES_POOL : 0;
    cupool_stream value;
    hold(&stream->pins);
    OK(cupool_stream_wrap, device->value, stream->native, ownership, flags, &value);
    handle_add(STREAM, value, stream);
}

void act_make_stream(void) {
    const Handle *handle = handle_to(DEVICE, NULL);
    if (!handle || !has_room(STREAM))
        return;
    Device *device = handle->device;
    StreamKind kind = below(device->context ? 4 : 2);
    bool blocking = one_in(3);
    cupool_stream value;
    void *native;
    if (kind == STREAM_DEFAULT) {
        if (one_in(2))
            OK(cupool_device_default_stream, handle->value, &value);
        else
            OK(cupool_stream_wrap, handle->value, NULL, CUPOOL_BORROWED, 0, &value);
        handle_add(STREAM, value, device->standard);
    } else if (kind == STREAM_OWNED && (!device->context || !one_in(4))) {
        OK(cupool_stream_create, handle->value, blocking ? 0 : CUPOOL_STREAM_NON_BLOCKING, &value);
        OK(cupool_stream_get_native, value, &native);
        handle_add(STREAM, value, stream_new(device, kind, native, blocking));
    } else {
        CUstream made;
        NATIVE(device, cuStreamCreate(&made, blocking ? 0 : CU_STREAM_NON_BLOCKING));
        wrap(handle, stream_new(device, kind, made, blocking),
             kind == STREAM_OWNED ? CUPOOL_OWNED : CUPOOL_BORROWED);
    }
}

static bool is_borrowed(const void *item, const void *device) {
    const Stream *stream = item;
    return stream->kind >= STREAM_BORROWED && stream_is_open(stream) && stream->device == device;
}

/* The latest wrap decides on the promise. */
void act_wrap_stream_again(void) {
    const Handle *device = has_room(STREAM) && be_alone() ? handle_to(DEVICE, NULL) : NULL;
    Stream *stream = device ? set_pick(&model.streams, is_borrowed, device->device) : NULL;
    if (!stream)
        return;
    stream->kind = STREAM_BORROWED + below(3);
    SAY("    stream %" PRIu32 " becomes of kind %d", stream->serial,
        stream->kind > STREAM_PROMISED ? STREAM_OWNED : stream->kind);
    if (stream->kind > STREAM_PROMISED)
        stream->kind = STREAM_OWNED;
    wrap(device, stream, stream->kind == STREAM_OWNED ? CUPOOL_OWNED : CUPOOL_BORROWED);
}

static void destroy(Stream *stream) {
    SAY("    stream %" PRIu32 " is destroyed", stream->serial);
    stream_seal(stream);
    NATIVE(stream->device, cuStreamDestroy(stream->native));
    stream->destroyed = true;
}

static bool may_be_destroyed(const void *item, const void *unused) {
    const Stream *stream = item;
    (void)unused;
    return stream->kind == STREAM_BORROWED && stream_is_open(stream) && !stream->pins;
}

void act_destroy_stream(void) {
    Stream *stream = set_pick(&model.streams, may_be_destroyed, NULL);
    if (stream && (!stream->handles || one_in(3)))
        destroy(stream);
}

void streams_destroy_borrowed(void) {
    EACH(Stream, stream, model.streams)
    if (stream->kind >= STREAM_BORROWED && !stream->destroyed)
        destroy(stream);
}

void streams_end(void) {
    EACH(Stream, stream, model.streams)
    if (stream->tail)
        NATIVE(stream->device, cuEventDestroy(stream->tail));
    EACH(Event, event, model.events)
    if (event->borrowed)
        NATIVE(event->device, cuEventDestroy(event->borrowed));
}

void act_synchronize(void) {
    const Handle *handle = stream_pick(NULL);
    if (!handle)
        return;
    Moment moment = moment_now(handle->stream);
    SAY("    stream %" PRIu32, handle->stream->serial);
    OK(cupool_stream_synchronize, handle->value);
    moment_passed(moment);
}

void act_flush(void) {
    const Handle *handle = stream_pick(NULL);
    if (handle)
        OK(cupool_stream_flush, handle->value);
}

void act_query(void) {
    const Handle *handle = stream_pick(NULL);
    uint32_t done;
    if (!handle)
        return;
    Moment moment = moment_now(handle->stream);
    OK(cupool_stream_query, handle->value, &done);
    CHECK(done == 1 || (done == 0 && handle->stream->native));
    if (done)
        moment_passed(moment);
}

/* ---- Events. The model trusts what they say, so a false word shows as wrong contents. ---- */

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
