/* The list of live blocks. */
#pragma once

#include "core/objects.h"

/* The CUPOOL_POINTER_ bits of a live block, whose stream is locked. */
uint32_t live_flags(const Block *block);

/* Calls visit for each live block of a pool, or of the process if pool is null, in order of
 * address. visit runs with a stream locked. A block that is allocated or freed meanwhile may be
 * left out. */
void live_visit(const Pool *pool, void (*visit)(void *argument, const cupool_live_block *block),
                void *argument);
