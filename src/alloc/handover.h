/* Passing idle segments from a pool's streams to the one that has to grow. */
#pragma once

#include "core/objects.h"

/* Frees the idle segments that should go back to the provider before an arena of the call's stream
 * grows: its own, and those of other streams that have finished with them.
 *
 * If a driver pool would still have to take new memory, this fences the streams whose idle segments
 * may be in use, so that a later growth finds those finished. If too many bytes lie behind such
 * streams, it waits for some. usage is the driver pool's, or zero for any other provider. */
void handover_idle_segments(Call *call, Arena *arena, Growth growth, ProviderUsage usage);

/* The same for a paged pool. Other streams that are mostly empty retire their idle pages, and this
 * unmaps those that the streams have passed. */
void handover_pages(Call *call, Arena *arena, uint64_t bytes);
