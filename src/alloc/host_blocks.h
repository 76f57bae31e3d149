/* Freed blocks that may be reused only once their own stream has passed the free. Asking the driver
 * costs as much as dozens of allocations, so they wait together, and one answer serves them all. */
#pragma once

#include "core/objects.h"

/* With no lock: recycles what it can for an arena that is full, on the open stream that the call
 * names. Returns false if nothing is cooling, or the arena had better grow. */
bool host_blocks_poll(Call *call, Arena *arena, uint64_t bytes);
