/* Tending the quarantines of checked pools; see core/guard.h.
 *
 * A release enqueues nothing, so a freed block is poisoned by the next call that names its stream.
 * In an unmarked pool only an allocation poisons it. A framework's program may still be reading the
 * block on another stream, and only has to make the block's own stream wait for that before it next
 * allocates there.
 *
 * The oldest blocks leave once there are too many. Each is examined as it leaves. */
#pragma once

#include "core/guard.h"

/* For an allocation: poisons what the call may, and lets out what is past the bound. Like a growth,
 * it waits only if much lies on streams that cannot be fenced, and neither can the GPU. */
void quarantine_tend(Call *call, Pool *pool);

/* For any other call: poisons and lets out what it may in every pool, and waits for no stream.
 * has_waited says that the call has waited for its own, and it then also examines the blocks that
 * were freed there. */
void quarantines_tend(Call *call, bool has_waited);

/* Lets out every block that needs no wait, and returns whether there was any. */
bool quarantine_give_way(Call *call, Pool *pool);

/* Lets out every block of a pool, and waits for their streams to do so. It also empties the pool's
 * closed rivals, and with all_pools its open ones. Returns whether there was any block. */
bool quarantines_empty(Call *call, Pool *pool, bool all_pools);

/* Does the same for the pools of devices that are closed. */
void quarantines_empty_closed(Call *call);

/* Whether a stream that cupool was not told of may still be reading a freed block. The CPU writes
 * its poison at once, and not in any stream's order, so it must not poison the block until this is
 * false. */
bool quarantine_may_be_read(const Guard *guard);

/* With the checker's mutex: poisons a block in quarantine, in a stream's order. */
void quarantine_poison(Guard *guard, CUstream on);
