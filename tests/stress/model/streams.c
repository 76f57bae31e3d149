/* Streams of every kind. */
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

Stream *stream_make(const Handle *handle, StreamKind kind) {
    Device *device = handle->device;
    Stream *stream = device->standard;
    bool blocking = one_in(3);
    cupool_stream value;
    void *native;
    if (kind == STREAM_DEFAULT) {
        if (one_in(2))
            OK(cupool_device_default_stream, handle->value, &value);
        else
            OK(cupool_stream_wrap, handle->value, NULL, CUPOOL_BORROWED, 0, &value);
        handle_add(STREAM, value, stream);
    } else if (kind == STREAM_OWNED && (!device->context || !one_in(4))) {
        OK(cupool_stream_create, handle->value, blocking ? 0 : CUPOOL_STREAM_NON_BLOCKING, &value);
        OK(cupool_stream_get_native, value, &native);
        stream = stream_new(device, kind, native, blocking);
        handle_add(STREAM, value, stream);
    } else {
        CUstream made;
        NATIVE(device, cuStreamCreate(&made, blocking ? 0 : CU_STREAM_NON_BLOCKING));
        stream = stream_new(device, kind, made, blocking);
        wrap(handle, stream, kind == STREAM_OWNED ? CUPOOL_OWNED : CUPOOL_BORROWED);
    }
    return stream;
}

void act_make_stream(void) {
    const Handle *handle = handle_to(DEVICE, NULL);
    if (handle && has_room(STREAM))
        stream_make(handle, below(handle->device->context ? 4 : 2));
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
    stream->kind = STREAM_OWNED + below(3);
    SAY("    stream %" PRIu32 " becomes of kind %d", stream->serial, stream->kind);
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

static bool has_kept_its_promise(const void *item, const void *living_pools) {
    const Stream *stream = item;
    if (stream->kind != STREAM_PROMISED || !stream_is_open(stream) ||
        (stream->pools & *(const uint64_t *)living_pools))
        return false;
    EACH (Block, block, model.blocks)
        if (block->home == stream && block->owner != OWNER_NONE)
            return false;
    return true;
}

void act_end_promise(void) {
    if (!be_alone())
        return;
    uint64_t living_pools = pools_alive();
    Stream *stream = set_pick(&model.streams, has_kept_its_promise, &living_pools);
    if (stream)
        destroy(stream);
}

void streams_destroy_borrowed(void) {
    EACH (Stream, stream, model.streams)
        if (stream->kind >= STREAM_BORROWED && !stream->destroyed && !stream->device->lost)
            destroy(stream);
}

void streams_end(void) {
    EACH (Stream, stream, model.streams)
        if (stream->tail && !stream->device->lost)
            NATIVE(stream->device, cuEventDestroy(stream->tail));
    EACH (Event, event, model.events)
        if (event->borrowed && !event->device->lost)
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
