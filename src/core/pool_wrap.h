/* Wrapping a driver pool that exists already: the caller's, or another process's. Each function
 * returns a pool with a user added, or fails the call. */
#pragma once

#include "core/objects.h"

Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure);

/* One thread calls this at a time. */
Pool *pool_import(Call *call, Device *device, uint64_t token, uint64_t os_handle);
