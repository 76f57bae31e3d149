/* When to move the GPU's timeline on, and giving back the memory that waited for it. These do
 * nothing on the host device, and need no lock. */
#pragma once

#include "core/objects.h"

/* Asks about the GPU's fence, and recycles what it has passed. */
void settle_poll(Call *call, Device *device);

/* Waits for the whole GPU, which spoils no capture, and recycles all that waited for it. */
CUresult settle_all(Call *call, Device *device);

/* Waits for the GPU's fence if one is in flight, which holds up no other thread, and otherwise does
 * settle_all. */
CUresult settle_some(Call *call, Device *device);

/* The bytes of a pool's holes that wait for the whole GPU. Of those, the second lie on streams that
 * are out of reach, and the third on streams that are gone. */
typedef struct Stranded {
    uint64_t gpu_bytes, unreachable_bytes, dead_bytes;
} Stranded;

/* Before a pool grows by that many bytes: fences the GPU, if that could free anything. It waits
 * only if much is stranded and no fence may be recorded, or if a capture would otherwise leave a
 * dead graph's memory unused. is_short says that the allocation has found no room before. Returns
 * whether the timeline has moved on. */
bool settle_before_growth(Call *call, Pool *pool, uint64_t bytes, Stranded stranded, bool is_short);

/* The same before a buffer takes over memory that is no pool's. It also does the slow frees, if
 * many are due. */
void settle_before_wrapping(Call *call);

/* After a sync: gives exports and idle segments a moment to come back. It never waits longer. */
void settle_after_sync(Call *call, bool wants_idle);

/* Waits for each closed device that has memory which only the GPU's timeline can free. */
void settle_closed_devices(Call *call);
