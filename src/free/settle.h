/* Does the driver work that releases have left on a stream. Only settle_wait waits for the GPU. */
#ifndef CUPOOL_FREE_SETTLE_H
#define CUPOOL_FREE_SETTLE_H

#include "core/arena.h"

/* Settles the stream that the call names, as far as call->access allows. */
void settle_named(Call *call, Retire retire);

/* Waits for the open stream that the call names, and settles it, or fails the call. */
bool settle_wait(Call *call);

/* Settles a stream that the call does not name, and holds a ref on. It enqueues there only if the
 * stream is private, or if the caller says that it exists and may be used. */
void settle_other(Call *call, Stream *stream, bool may_enqueue);

/* Schedules, among a number of each device's streams, those that no call may ever name again or
 * that have something queued, and lets go of what dead graphs held. */
void settle_strays(Call *call, uint32_t visits);

void settle_work_off(Call *call);

/* Settles what the call has scheduled, and runs the callbacks that fall due. */
static inline void settle_scheduled(Call *call) {
    if (UNLIKELY(call->untidy || call->callbacks.first))
        settle_work_off(call);
}

/* Frees hidden segments in the order of the stream that the call names. */
void settle_free_named(Call *call, List *segments);

#endif
