/* The end of a block's life: its memory goes back to where it came from. These need the lock of
 * the block's stream. */
#pragma once

#include "core/objects.h"

/* Recycles a freed block whose last use has been passed, or leaves it to cool first. */
void block_end_wait(Call *call, Block *block);

/* The same for a block that has nothing to wait for. */
void block_recycle(Call *call, Block *block);

/* Recycles the blocks that the stream has passed. */
void host_blocks_collect(Call *call, Stream *stream);
