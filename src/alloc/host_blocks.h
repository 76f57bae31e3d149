/* Reusing host blocks. The CPU does not follow a stream's order, so a freed block that it can touch
 * may be reused only once the stream has finished the work before the free. Asking the driver costs
 * as much as dozens of allocations, so these blocks wait together, and one answer serves them
 * all. */
#pragma once

#include "core/objects.h"

/* Recycles the pending blocks of the open stream that the call names, for an arena that is
 * full. Returns false if there are none, or if the arena had better grow. */
bool host_blocks_poll(Call *call, Arena *arena, uint64_t bytes);
