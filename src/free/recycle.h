/* The end of a block's life: its memory goes back to where it came from. These need the lock of
 * the block's stream, but for the last two. */
#pragma once

#include "core/objects.h"

/* Moves a freed block's epoch up to the present one, as if it had only just been freed. */
void block_restamp(Block *block);

/* Recycles a freed block whose uses have all completed. If it was exported, it first waits for the
 * whole GPU. If the CPU can touch it or it is a retired hole, and its own stream is not known to
 * have finished with it, it becomes a pending block instead. */
void block_end_wait(Call *call, Block *block);

/* Recycles a freed block that has nothing to wait for. */
void block_recycle(Call *call, Block *block);

/* Recycles the pending blocks that the stream has finished with. */
void pending_blocks_collect(Call *call, Stream *stream);

/* Recycles the blocks and frees the segments that the whole GPU has finished with. */
void gpu_queue_collect(Call *call, Device *device);

/* Gets back a pool's oldest exported blocks on the open stream that the call names, before the
 * whole GPU has passed them. It makes that stream wait, on the GPU, for all the work that may use
 * them, and recycles them. Returns whether it did. */
bool gpu_queue_overtake(Call *call, const Pool *pool);
