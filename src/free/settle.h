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

/* Free memory that no other stream can have until the whole GPU has passed it. gpu_bytes is all of
 * that. unreachable_bytes is the part on streams that are STREAM_OUT_OF_REACH, and dead_bytes the
 * part on streams that are abandoned. */
typedef struct Stranded {
    uint64_t gpu_bytes, unreachable_bytes, dead_bytes;
} Stranded;

/* Call this before a pool grows by that many bytes. It fences the GPU, if that could bring memory
 * back. It waits in only two cases: much is stranded and no fence may be recorded, or a capture
 * would otherwise leave a dead graph's memory unused. is_short says that the allocation has already
 * found no room. Returns whether the GPU's timeline has moved on. */
bool settle_before_growth(Call *call, Pool *pool, uint64_t bytes, Stranded stranded, bool is_short);

/* Call this before a buffer takes over memory that is no pool's. If exported blocks are waiting, it
 * fences the GPU, or waits if it cannot and they are many. It also does the slow frees, if many are
 * due. */
void settle_before_wrapping(Call *call);

/* Call this after a sync. If exported blocks are waiting, or with wants_idle, it fences the GPU and
 * polls that fence briefly. It never waits longer. */
void settle_after_sync(Call *call, bool wants_idle);

/* Waits for each closed device that has memory which only the GPU's timeline can free. */
void settle_closed_devices(Call *call);
