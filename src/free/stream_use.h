/* A block's uses: the streams and graphs, other than its own stream, that its free must follow. */
#pragma once

#include "core/objects.h"

/* ---- For a live block, under the lock of its stream ---- */

/* Adds a use on a timeline, unless the block has one. Returns null if there is no memory for it. */
StreamUse *stream_use_add(Block *block, Timeline *timeline);

/* Makes the block's free follow the stream that the call names, or fails the call. */
bool stream_use_record(Call *call, Block *block);

/* Does stream_use_record, and also makes that stream wait for the block's allocation. */
bool stream_use_order_and_unlock(Call *call, Block *block);

/* Makes the stream that the call names wait for the work so far of the block's own stream and of
 * the streams that use it. In a capture it cannot, and returns true only if there are none. */
bool stream_uses_follow_and_unlock(Call *call, Block *block);

/* ---- With no lock held ---- */

/* Puts each use of a freed block in its timeline's queue. */
void stream_uses_queue(Call *call, StreamUse *uses);

/* Ends uses that have completed, and recycles the blocks that waited only for them. */
void stream_uses_complete(Call *call, List *uses);

/* Gets back a pool's freed blocks on the open stream that the call names, while other streams still
 * use them. It picks the stream that has held such blocks up the longest, makes the named stream
 * wait for it on the GPU, and ends those uses. Returns whether it did. */
bool stream_uses_overtake(Call *call, const Pool *pool);

/* stream_use_release drops a ref on a use that is in no queue, and stream_uses_release does so for
 * a block's whole list. Neither recycles the block. */
void stream_use_release(Call *call, StreamUse *use);
void stream_uses_release(Call *call, StreamUse *uses);

/* Completes the uses of every graph that has died, and has the call drain the streams of its heap.
 * If the device is lost, all of its graphs count as dead. */
void graph_uses_complete(Call *call, const Device *device);

/* If a capture has used a graph heap's block on another stream, the block cannot be reused within
 * that capture, so it has a use on the graph's timeline. Once the capture has ended, that use is
 * needless: the heap keeps the memory for the graph anyway, and the heap's graphs never run
 * together. So this ends such uses of the arena's blocks, for every capture except the one under
 * way on the call's stream. That stream is the arena's. */
void graph_uses_end_in_heap(Call *call, const Arena *arena);

/* Under table_lock: moves one use from a graph's queue to a list. */
void graph_use_take(Capture *capture, StreamUse *use, List *taken);
