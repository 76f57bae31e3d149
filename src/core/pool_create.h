/* Making pools. Each function returns one with a user added, or fails the call. The options have
 * been checked. */
#pragma once

#include "core/objects.h"

/* Whether a default pool that is made from now on is expandable, where its GPU allows that and
 * CUPOOL_EXPANDABLE is not set. */
extern atomic_bool prefers_expandable;

Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options);

/* One of an open device's own pools, which is made on first use. */
Pool *pool_of_device(Call *call, Device *device, OwnPool role);

/* Makes only the record, which has no driver pool yet and is not registered. */
Pool *pool_new_record(Call *call, Device *device, const cupool_pool_options *options);
