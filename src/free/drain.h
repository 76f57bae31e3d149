/* Draining a stream: doing the driver work that releases have left on it. A drain polls the
 * stream's fences, recycles the blocks that waited for them, frees retired segments, and records a
 * fence for what still waits. Only sync_and_drain waits for the GPU. */
#pragma once

#include "core/arena.h"
#include "free/retire.h"

/* Drains the stream that the call names, as far as call->access allows. */
void drain_named(Call *call, Retire retire);

/* Waits for the open stream that the call names, and drains it, or fails the call. */
bool sync_and_drain(Call *call);

/* Drains a stream that the call holds a ref on but does not name. It enqueues there only if the
 * stream is private, or if may_enqueue allows it and the stream is sure to exist. */
void drain_other(Call *call, Stream *stream, bool may_enqueue);

/* Schedules every stream that no call may ever name again or that something waits for, and
 * completes the uses of dead graphs. */
void drain_schedule_all(Call *call);

/* Drains a few of the streams that something waits for, and fences those that lack a fence. */
void drain_awaited(Call *call, bool may_enqueue);

/* Frees the segments that the call has retired from pools' idle memory. */
void drain_retired(Call *call);

/* Drains what the call has scheduled, and runs the callbacks that fall due. */
void drain_scheduled(Call *call);

/* Frees unpublished segments in the order of the stream that the call names. */
void segments_free_named(Call *call, List *segments);

/* Sets call->access for the stream that the call names, and drains it if that is due, or fails the
 * call. */
bool stream_ready(Call *call);

/* stream_ready for a call that frees, which succeeds even if the device is lost. */
bool stream_ready_to_free(Call *call);
