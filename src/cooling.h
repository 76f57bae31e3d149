/* Freed blocks that may be reused only once their own stream has passed the free. Asking the driver
 * costs as much as dozens of allocations, so they wait together, and one answer serves them all. */
#ifndef CUPOOL_COOLING_H
#define CUPOOL_COOLING_H

#include "objects.h"

/* These need the stream's lock. */

/* The block is freed and stamped, and its pool counts it as queued. */
static inline void cooling_add(Stream *stream, Block *block) {
    block->next_cooling = NULL;
    *(stream->cooling.first ? &stream->cooling.last->next_cooling : &stream->cooling.first) = block;
    stream->cooling.last = block;
}

/* Has the stream's cooling blocks seen to, though no heap needs them. */
void cooling_hurry(Stream *stream);

/* Recycles the blocks that the stream has passed. */
void cooling_collect(Call *call, Stream *stream);

/* With no lock: recycles what it can for an arena that is full, on the open stream that the call
 * names. Returns false if nothing is cooling, or the arena had better grow. */
bool cooling_poll(Call *call, Arena *arena, uint64_t bytes);

#endif
