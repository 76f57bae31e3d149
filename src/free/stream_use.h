/* Marks: the streams and graphs that a block's free must follow. */
#pragma once

#include "core/objects.h"

/* These need the lock of the block's stream. */

/* Adds a use for a stream, or if capture is not null for its graph, unless there is one. Returns
 * null if there is no memory for it. */
StreamUse *stream_use_add(Block *block, Stream *stream, Capture *capture);

/* Makes the block's free follow the stream that the call names, or fails the call. */
bool stream_use_record(Call *call, Block *block);

/* The same, and makes that stream wait for the allocation. Drops the lock. */
bool stream_use_order_and_unlock(Call *call, Block *block);

/* Makes the stream that the call names wait for the work so far of the block's own stream and of
 * those that it is marked for. In a capture it cannot, and only says whether there are none. Drops
 * the lock. */
bool stream_uses_follow_and_unlock(Call *call, Block *block);

/* These need no lock. */

/* Queues the uses of a freed block. */
void stream_uses_queue(Call *call, StreamUse *uses);

/* Ends queued uses that have been passed, and recycles the blocks that waited only for them. */
void stream_uses_complete(Call *call, List *uses);

/* Ends a use that is in no list. */
void stream_use_destroy(Call *call, StreamUse *use);

/* Passes the device's uses whose graphs have died. */
void graph_uses_complete(Call *call, Device *device);

/* Moves the device's uses whose graphs have died to a list. */
void graph_uses_take_dead(Device *device, List *dead);

/* Ends uses that were never queued. */
void stream_uses_drop(Call *call, StreamUse *uses);
