/* Driver pools that cupool has finished with, but that still have memory.
 *
 * Destroying such a pool can corrupt the driver, even if every stream that freed into it is idle.
 * It is safe once the pool is empty, or after a wait for the whole GPU. Until then the pool is
 * kept, with a threshold that returns its memory at any sync. */
#pragma once

#include "core/objects.h"

/* Which zombie pools are worth a wait for the whole GPU. A shareable one never empties by itself.
 */
typedef enum { AWAIT_NONE, AWAIT_SHAREABLE, AWAIT_ALL } Awaited;

/* Inside a DriverScope, with the context current. It does not wait. If it sets kept, it has taken
 * over the record, which must be on no list. */
CUresult pool_destroy_or_keep(Pool *pool, bool *kept);

/* Destroys those that can go. It waits only for those of a device's GPU, or with null for those
 * whose device is closed. */
void zombies_destroy(const Device *device, Awaited awaited);
