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

/* Takes a hold on a buffer that can be sent, or fails the call. What is left of a failed one is
 * added to ended. */
Hold *hold_take(Call *call, cupool_buffer buffer, List *ended);

/* Ends a hold that is in no owner's list, and adds it to ended. */
void hold_end(Hold *hold, List *ended);

/* Releases what ended holds still have. That may run the program's callbacks, so it comes when no
 * mutex is held. */
void holds_release(List *ended);
