/* The short paths of a direct pool, which make its driver call with little else around it.
 *
 * Each takes the stream's lock held and returns with it held, but drops it for the driver. Either
 * may decline, and leaves the block and the stream as they were. */
#pragma once

#include "core/objects.h"

/* Also does the direct frees that are queued on the stream. */
Block *direct_try_alloc(Call *call, Arena *arena, uint64_t bytes, BlockState state);

/* Frees a raw block with no uses on its own stream. */
bool direct_try_free(Call *call, Segment *segment);
