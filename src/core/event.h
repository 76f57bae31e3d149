/* The caller's events. */
#pragma once

#include "core/objects.h"

/* These return an event with a user added, or fail the call. */
Event *event_create(Call *call, Device *device);
/* wrapped says that the native event is the caller's. */
Event *event_add(Call *call, Device *device, CUevent native, bool owned, bool wrapped);

void event_drop_user(Event *event);

/* These work on the event, and the ready stream, that the call names. */
bool event_record(Call *call);
bool event_hold_stream(Call *call);

/* Queries or waits for an event. Returns false if the event has not finished,
 * and also if this fails the call. */
bool event_is_done(Call *call, Event *event, bool wait);

/* A finished event shows how far the stream that recorded it has come. Read event_milestone before
 * calling event_is_done, and if that returns true, pass the milestone to event_complete. This
 * advances the stream's timeline, and returns the stream with a ref added. It returns null if the
 * event may have been recorded again meanwhile, or if the stream has ended. */
Milestone event_milestone(Event *event);
Stream *event_complete(Event *event, Milestone milestone);

/* Destroys the native events that a device has kept for reuse. */
void events_destroy_spare(Device *device);
