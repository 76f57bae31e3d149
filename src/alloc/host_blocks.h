/* Reusing host blocks. The CPU does not follow a stream's order, so a freed block that it can touch
 * may be reused only once the stream has finished the work before the free. Asking the driver costs
 * as much as dozens of allocations, so these blocks wait together, and one answer serves them
 * all. */
#pragma once

#include "core/objects.h"

/* Carves a block from an arena of the open stream that the call names. If the arena is full, it
 * first recycles the stream's pending blocks. Returns null if that is not enough, or if the arena
 * had better grow. */
Block *host_blocks_carve_and_lock(Call *call, Arena *arena, uint64_t bytes, uint64_t alignment);
