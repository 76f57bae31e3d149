/* Tending the quarantines of checked pools; see core/guard.h.
 *
 * A release enqueues nothing, so a freed block is poisoned by the next call that names its stream.
 * In an unmarked pool only an allocation does so. A framework's program may still be reading the
 * block on another stream, and need order that before its own stream only when it next allocates.
 *
 * The oldest blocks leave once there are too many. Each is examined as it does. */
#pragma once

#include "core/guard.h"

/* Poisons what the call may, and lets out what is past the bound. It waits for no stream. */
void quarantine_tend(Call *call, Pool *pool, bool is_allocation);

/* Does that for every pool. After a wait for the call's stream, it also examines the blocks that
 * were freed there. */
void quarantines_tend(Call *call, bool has_waited);

/* Lets out every block that needs no wait, and returns whether there was any. */
bool quarantine_give_way(Call *call, Pool *pool);

/* Waits for the streams concerned, and lets out every block of a pool, and with all_pools of its
 * rivals. Returns whether there was any. */
bool quarantines_empty(Call *call, Pool *pool, bool all_pools);

/* Does the same for the pools of devices that are closed. */
void quarantines_empty_closed(Call *call);

/* Whether a stream that cupool was not told of may still read a freed block. The CPU's poison is in
 * no stream's order, so it has to wait for that. */
bool quarantine_may_be_read(const Guard *guard);

/* With the checker's mutex: poisons a block in quarantine, in a stream's order. */
void quarantine_poison(Guard *guard, CUstream on);
