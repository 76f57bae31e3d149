/* The sender's holds. Each keeps a buffer's memory allocated, and on the device, for one receiver.
 */
#pragma once

#include "core/objects.h"

typedef struct Hold {
    Link link; /* in its owner's list: the unreceived ones, or a connection's */
    HeldRange range;
    uint64_t id; /* the receiver's name for it */
    cupool_buffer buffer;
    cupool_pool pool_handle;
    Pool *pool; /* null until it is in that pool's list */
    uint64_t block_start;
} Hold;

/* The process is exiting and the driver must not be called, so nothing more is served or released.
 */
extern atomic_bool sending_has_stopped;

/* Takes a hold on a buffer that can be sent, or fails the call. What is left of a failed one is
 * added to ended. */
Hold *hold_take(Call *call, cupool_buffer buffer, List *ended);

/* Ends a hold that is in no owner's list, and adds it to ended. */
void hold_end(Hold *hold, List *ended);

/* Releases what ended holds still have. That may run the program's callbacks, so it comes when no
 * mutex is held. */
void holds_release(List *ended);

/* The next two empty the list and work on a short-lived thread, or else leave the list as it is.
 * The first releases ended holds, where a callback that blocks holds up no receiver. */
void holds_release_later(List *ended);

/* The second ends and releases the holds of a process that has closed its socket, once it is wholly
 * gone. Its kernels may run until then. */
void holds_end_after(List *holds, int process);

/* Gives the releases that are under way on those threads a moment to finish. */
void holds_await_releases(void);
