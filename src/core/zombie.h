/* Zombie pools: driver pools that cupool has finished with, but that still have memory.
 *
 * Destroying such a pool can corrupt the driver, even if every stream that freed into it is idle.
 * It is safe once the pool is empty, or after a wait for the whole GPU, provided that no other
 * thread's sync is still looking at it. Until then the pool waits in the cleanup queue, with a
 * release threshold that returns its memory at any sync. */
#pragma once

#include "core/objects.h"

/* Each zombie holds at least 32 MiB, and twice the card's memory in addresses. With this many, a
 * new pool waits for them to go. */
#define MAX_ZOMBIES 32

extern _Atomic uint32_t zombie_count;

/* Destroys a pool's driver pool, or else makes the pool a zombie and sets kept. It does not wait.
 * The caller is inside a DriverScope for the context, and the pool is on no list. */
CUresult pool_destroy_or_keep(Pool *pool, bool *kept);
