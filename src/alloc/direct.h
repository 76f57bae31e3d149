/* The short paths of a direct pool, which make its driver call with little else around it.
 *
 * Each takes the stream's lock held and returns with it held, but drops it for the driver. Either
 * may decline, and leaves the block and the stream as they were. */
#pragma once

#include "core/objects.h"

/* Allocates a block, after doing the arena's frees that are queued on the stream. */
Block *direct_try_alloc(Call *call, Arena *arena, uint64_t bytes, BlockState state);

/* Frees, in its own stream's order, a raw block that no other stream has used. */
bool direct_try_free(Call *call, Segment *segment);
