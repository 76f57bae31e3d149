/* When to move the GPU's timeline on, and giving back the memory that waited for it. These do
 * nothing on the host device, and need no lock. */
#pragma once

#include "core/objects.h"

/* Asks about the GPU's fence, and recycles what it has passed. */
void settle_poll(Call *call, Device *device);

/* Waits for the whole GPU, which spoils no capture, and recycles all that waited for it. */
CUresult settle_all(Call *call, Device *device);

/* Before an arena of the call's stream grows by that many bytes: gets back what only the GPU's
 * timeline can free. It waits only if much does, or if a capture would otherwise leave a dead
 * graph's memory unused. is_short says that the allocation has run out before. */
void settle_before_growth(Call *call, const Arena *arena, uint64_t bytes, bool is_short);

/* The same before a buffer takes over memory that is no pool's. It also does the slow frees, if
 * many are due. */
void settle_before_wrapping(Call *call);

/* After a sync: gives exports and idle segments a moment to come back. It never waits longer. */
void settle_after_sync(Call *call, bool wants_idle);

/* Waits for each closed device that has memory which only the GPU's timeline can free. */
void settle_closed_devices(Call *call);
