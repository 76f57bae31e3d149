#include "core/event.h"

#include "core/device.h"
#include "core/fence.h"
#include "core/stream.h"

/* cuEventCreate and cuEventDestroy hold up every other thread that is in the driver, and a server
 * makes an event for each copy that it awaits. So a device keeps up to this many for reuse. */
#define MAX_SPARE_EVENTS 256

static Event *take_spare(Device *device) {
    lock_take(&table_lock);
    Event *event = LIST_POP(Event, &device->spare_events);
    device->spare_event_count -= event != NULL;
    lock_drop(&table_lock);
    return event;
}

/* A new event counts as finished. So an old one can stand in for it only if it is known to have
 * finished, and the caller never had its native handle. */
static bool keep_spare(Event *event) {
    Device *device = event->device;
    lock_take(&table_lock);
    bool keeps = (event->has_finished || !event->records_begun) && !event->exposed &&
                 device->spare_event_count < MAX_SPARE_EVENTS;
    if (keeps) {
        list_prepend(&device->spare_events, &event->link);
        device->spare_event_count++;
    }
    lock_drop(&table_lock);
    return keeps;
}

Event *event_add(Call *call, Device *device, CUevent native, bool owned, bool wrapped) {
    if (owned)
        cleanup_run(call, device, AT_NEW_STREAM_OR_EVENT);
    Event *event = call_alloc(call, sizeof *event);
    if (!event)
        return NULL;
    *event =
        (Event){.device = device, .native = native, .exposed = wrapped, .users = 1, .owned = owned};
    lock_take(&registry_lock);
    /* A new event is nobody else's, so only a wrapped one needs a search for another owner. */
    const Event *owner = owned && wrapped ? LIST_FIRST(Event, &device->events) : NULL;
    while (owner && !(owner->owned && owner->native == native))
        owner = LIST_NEXT(Event, owner);
    if (!owner) {
        list_append(&device->events, &event->link);
        device->refs++;
    }
    lock_drop(&registry_lock);
    if (!owner)
        return event;
    os_record_free(event);
    return FAIL_NULL(call, OWNERSHIP,
                     "cupool already owns this event; use cupool_share, or pass CUPOOL_BORROWED");
}

Event *event_create(Call *call, Device *device) {
    Event *spare = take_spare(device);
    CUevent native = spare ? spare->native : NULL;
    os_record_free(spare);
    if (device_is_gpu(device) && !native &&
        !driver_ok(call,
                   DEVICE_CALL(device, driver.cuEventCreate(&native, CU_EVENT_DISABLE_TIMING)),
                   "create an event"))
        return NULL;
    Event *event = event_add(call, device, native, native != NULL, false);
    if (!event && native)
        DEVICE_CALL(device, driver.cuEventDestroy(native));
    return event;
}

static bool destroy_native(Cleanup *item, CleanupRun run) {
    Event *event = CONTAINER_OF(Event, cleanup, item);
    (void)run;
    if (!device_check(event->device))
        DEVICE_CALL(event->device, driver.cuEventDestroy(event->native));
    os_record_free(event);
    return true;
}

void events_destroy_spare(Device *device) {
    for (Event *event; (event = take_spare(device));)
        destroy_native(&event->cleanup, (CleanupRun){0});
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
    event->cleanup = (Cleanup){.run = destroy_native, .device = device, .occasions = AT_ANY};
    if (!event->owned)
        os_record_free(event);
    else if (!keep_spare(event))
        cleanup_add(&event->cleanup);
    device_drop_ref(device);
}

/* Records the event, and notes the stream's milestone in it. If two threads record it at once,
 * nobody knows whose record the driver has kept, so neither notes one. */
static CUresult record(Event *event, Stream *stream, Access access) {
    lock_take(&table_lock);
    for (unsigned tries = 0; event->completions; tries++) {
        lock_drop(&table_lock);
        os_back_off(tries);
        lock_take(&table_lock);
    }
    bool is_alone = event->records_begun == event->records_ended;
    uint32_t number = ++event->records_begun;
    event->milestone = (Milestone){0};
    event->has_finished = false;
    lock_drop(&table_lock);
    Milestone milestone = {stream, stream->serial, device_next_epoch(stream->device)};
    CUresult result =
        DEVICE_CALL(event->device, driver.cuEventRecord(event->native, stream->native));
    lock_take(&table_lock);
    event->records_ended++;
    if (!result && access == ACCESS_OPEN && is_alone && number == event->records_begun)
        event->milestone = milestone;
    lock_drop(&table_lock);
    return result;
}

bool event_record(Call *call) {
    Event *event = call->event;
    if (event->device != call->stream->device)
        return FAIL(call, WRONG_DEVICE,
                    "the event and the stream belong to different devices or contexts; create the "
                    "event on the stream's");
    if (call->access == ACCESS_BLOCKED)
        return stream_require_open(call, "an event");
    CUresult result = event->native ? record(event, call->stream, call->access) : CUDA_SUCCESS;
    if (!result) {
        event->captured = call->access == ACCESS_CAPTURED;
        event->recorded = true;
    }
    return driver_ok(call, result, "record the event");
}

Milestone event_milestone(Event *event) {
    lock_take(&table_lock);
    Milestone milestone = event->milestone;
    lock_drop(&table_lock);
    return milestone;
}

/* No stream ends while registry_lock is held, and no record of one is ever freed. */
static Stream *reach_milestone(const Event *event, Milestone milestone) {
    Stream *stream = milestone.stream;
    lock_take(&registry_lock);
    lock_take(&stream->lock);
    bool is_there = stream->serial == milestone.serial && !timeline_has_ended(&stream->timeline);
    bool needs_sync = is_there && stream_has_unsynced_frees(stream);
    if (is_there) {
        stream->refs++;
        stream_complete_locked(stream, milestone.epoch, false);
    }
    lock_drop(&stream->lock);
    lock_drop(&registry_lock);
    /* The event has finished, so this does not wait, but the driver counts it as a sync. */
    if (needs_sync && !DEVICE_CALL(event->device, driver.cuEventSynchronize(event->native)))
        stream_complete(stream, milestone.epoch, true);
    return is_there ? stream : NULL;
}

Stream *event_complete(Event *event, Milestone milestone) {
    lock_take(&table_lock);
    bool holds = milestone.stream && !event->exposed && event->milestone.epoch == milestone.epoch;
    event->completions += holds;
    event->has_finished |= holds;
    lock_drop(&table_lock);
    if (!holds)
        return NULL;
    Stream *stream = reach_milestone(event, milestone);
    WITH_LOCK (&table_lock)
        event->completions--;
    return stream;
}

bool event_is_done(Call *call, Event *event, bool wait) {
    if (!event->native)
        return true;
    if (!device_ready(call, event->device))
        return false;
    if (!event->recorded && !event->exposed)
        return true;
    if (event->captured)
        return FAIL(call, CAPTURE,
                    "the event was recorded during a graph capture, so it stands for no work; "
                    "record it again outside the capture");
    CUresult result = DEVICE_CALL(
        event->device, (wait ? driver.cuEventSynchronize : driver.cuEventQuery)(event->native));
    return result != CUDA_ERROR_NOT_READY && driver_ok(call, result, "wait for the event");
}

bool event_hold_stream(Call *call) {
    Event *event = call->event;
    Stream *stream = call->stream;
    if (!stream->native || !event->native)
        return event_is_done(call, call->event, true);
    if (!device_ready(call, event->device))
        return false;
    bool outside = event->recorded && !event->captured && !event->exposed;
    if (call->access == ACCESS_BLOCKED || (call->access == ACCESS_CAPTURED && outside))
        return stream_require_open(call, "a wait for an event from outside it");
    if (!event->recorded && !event->exposed)
        return true;
    return driver_ok(
        call,
        DEVICE_CALL(stream->device, driver.cuStreamWaitEvent(stream->native, event->native, 0)),
        "make the stream wait for the event");
}
