/* Marks: the streams and graphs that a block's free must follow. */
#ifndef CUPOOL_FREE_MARK_H
#define CUPOOL_FREE_MARK_H

#include "core/objects.h"

/* These need the lock of the block's stream. */

/* Adds a mark for a stream, or if capture is not null for its graph, unless there is one. Returns
 * null if there is no memory for it. */
Mark *mark_add(Block *block, Stream *stream, Capture *capture);

/* Makes the block's free follow the stream that the call names, or fails the call. */
bool mark_follow(Call *call, Block *block);

/* The same, and makes that stream wait for the allocation. Drops the lock. */
bool mark_use(Call *call, Block *block);

/* Makes the stream that the call names wait for the work so far of the block's own stream and of
 * those that it is marked for. In a capture it cannot, and only says whether there are none. Drops
 * the lock. */
bool mark_wait_for_users(Call *call, Block *block);

/* These need no lock. */

/* Queues the marks of a freed block. */
void marks_queue(Call *call, Mark *marks);

/* Ends queued marks that have been passed, and recycles the blocks that waited only for them. */
void marks_pass(Call *call, List *marks);

/* Ends a mark that is in no list. */
void mark_destroy(Call *call, Mark *mark);

/* Passes the device's marks whose graphs have died. */
void marks_pass_dead(Call *call, Device *device);

/* Moves the device's marks whose graphs have died to a list. */
void marks_take_dead(Device *device, List *dead);

/* Ends marks that were never queued. */
void marks_drop(Call *call, Mark *marks);

#endif
