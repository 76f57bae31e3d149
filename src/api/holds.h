/* The sender's holds. Each keeps a buffer's memory allocated, and on the device, for one receiver.
 */
#pragma once

#include "core/objects.h"

typedef struct Hold {
    Link link; /* in its owner's list: a connection's, or one of api/unreceived.c's */
    HeldRange range;
    uint64_t id; /* the receiver's name for it */
    cupool_buffer buffer;
    cupool_event written; /* what the receiver must wait for, or 0 */
    cupool_pool pool_handle;
    Pool *pool; /* null until it is in that pool's list */
    uint64_t block_start;
} Hold;

/* The process is exiting and the driver must not be called, so nothing more is served or released.
 */
extern atomic_bool sending_has_stopped;

/* Takes a hold on a buffer that can be sent, or fails the call. After a failure the partly made
 * hold is in `ended`, for holds_release. */
Hold *hold_take(Call *call, cupool_buffer buffer, List *ended);

/* Ends a hold that is in no owner's list, and adds it to ended. */
void hold_end(Hold *hold, List *ended);

/* Releases the handles of ended holds, and frees them. That may run the program's callbacks, so the
 * caller must hold no mutex. */
void holds_release(List *ended);

/* The next two hand the list to a short-lived thread, and leave it empty. If no thread can be
 * started, they leave the list as it is.
 *
 * This one does holds_release there, so that a callback that blocks holds up no receiver. */
void holds_release_later(List *ended);

/* A receiver that is dying closes its socket while its kernels may still be running. So this waits
 * until that process has exited, and only then ends and releases its holds. */
void holds_end_after(List *holds, int process);

/* Gives the releases that are under way on those threads a moment to finish. */
void holds_await_releases(void);
