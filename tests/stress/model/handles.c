/* Handles of every kind: sharing and releasing them. */
#include "model.h"

bool has_room(Kind kind) {
    return model.handles[kind].count < model.room[kind];
}

Handle *handle_add(Kind kind, cupool_handle value, void *object) {
    CHECK(value);
    EACH (Handle, other, model.handles[kind])
        CHECK(other->value != value);
    Handle *handle = record_new(sizeof *handle);
    *handle = (Handle){.value = value, .kind = kind, .object = object};
    set_add(&model.handles[kind], handle);
    hold(&handle->pins);
    if (kind == STREAM)
        handle->stream->handles++;
    else if (kind == BUFFER)
        handle->block->holders++;
    else if (kind == SCOPE)
        handle->scope->handles++;
    else if (kind == HOOK)
        handle->hook->handles++;
    return handle;
}

Handle *handle_pick(Kind kind, Test *test, const void *argument) {
    Handle *handle = set_pick(&model.handles[kind], test, argument);
    if (handle)
        hold(&handle->pins);
    return handle;
}

static bool names(const void *handle, const void *object) {
    return !object || ((const Handle *)handle)->object == object;
}

Handle *handle_to(Kind kind, const void *object) {
    return handle_pick(kind, names, object);
}

Handle *handle_any(void) {
    return handle_to(below(KINDS), NULL);
}

bool handle_may_go(const void *item, const void *unused) {
    const Handle *handle = item;
    (void)unused;
    if (handle->pins)
        return false;
    if (handle->kind == BUFFER)
        return !handle->block->claimed && (handle->block->holders > 1 || !handle->block->pins);
    return handle->kind != SCOPE || scope_may_go(handle->scope);
}

void handle_forget(Handle *handle) {
    set_remove(&model.handles[handle->kind], handle);
    if (handle->kind == STREAM)
        stream_drop_handle(handle->stream);
    else if (handle->kind == BUFFER)
        buffer_drop_holder(handle->block);
    else if (handle->kind == SCOPE)
        scope_drop_handle(handle->scope);
    else if (handle->kind == HOOK)
        handle->hook->promise.due = --handle->hook->handles == 0;
}

void handle_release(Handle *handle) {
    handle_forget(handle);
    OK(cupool_release, handle->value);
    model.stale[handle->kind] = handle->value;
}

/* Otherwise most programs would have too few streams and pools to get anywhere. */
void act_release(void) {
    Kind kind = below(KINDS);
    if (kind == BUFFER || (kind != SCOPE && has_room(kind) && !one_in(4)))
        kind = SCOPE;
    Handle *handle = set_pick(&model.handles[kind], handle_may_go, NULL);
    if (handle)
        handle_release(handle);
}

void act_share(void) {
    const Handle *handle = handle_any();
    cupool_handle second;
    if (!handle || !has_room(handle->kind))
        return;
    OK(cupool_share, handle->value, &second);
    Handle *shared = handle_add(handle->kind, second, handle->object);
    shared->offset = handle->offset;
    shared->bytes = handle->bytes;
}

static Device *device_of(const Handle *handle) {
    switch (handle->kind) {
    case DEVICE:
        return handle->device;
    case POOL:
        return handle->pool->device;
    case STREAM:
        return handle->stream->device;
    case EVENT:
        return handle->event->device;
    case BUFFER:
        return handle->block->home->device;
    case SCOPE:
        return handle->scope->stream->device;
    default:
        return NULL;
    }
}

static void check_device(cupool_device found, const Device *wanted) {
    void *context;
    OK(cupool_device_get_native, found, &context);
    CHECK(context == wanted->context);
}

void act_get_device(void) {
    const Handle *handle = handle_any();
    cupool_device found;
    if (!handle || !has_room(DEVICE))
        return;
    Device *device = device_of(handle);
    WANT(device ? CUPOOL_OK : CUPOOL_ERROR_WRONG_HANDLE_KIND, cupool_get_device, handle->value,
         &found);
    if (device)
        check_device(handle_add(DEVICE, found, device)->value, device);
}

/* Uses a handle without pinning it, so that another thread may release it meanwhile. */
void act_race_release(void) {
    const Handle *handle = set_pick(&model.handles[below(HOOK)], NULL, NULL);
    if (!handle)
        return;
    const Device *device = device_of(handle);
    for (uint32_t tries = 1 + below(4); tries; tries--) {
        cupool_device found;
        cupool_status status = CALL(cupool_get_device, handle->value, &found);
        bool live = false;
        EACH (Handle, other, model.handles[handle->kind])
            live = live || other == handle;
        STATUS(status, live || !status ? CUPOOL_OK : CUPOOL_ERROR_STALE_HANDLE);
        if (!status)
            check_device(found, device);
        OK(cupool_release, found);
    }
}
