/* Driver pools that cupool has finished with, but whose frees the GPU may not have.
 *
 * Destroying such a pool corrupts the driver. So it is kept, with a threshold that returns its
 * memory at any sync, until it has none left or its context has ended. */
#ifndef CUPOOL_REMNANT_H
#define CUPOOL_REMNANT_H

#include "objects.h"

/* Inside a DriverScope, with the context current. settled says that the only frees that may be
 * unfinished are on the service stream. */
CUresult remnant_destroy_or_keep(const Device *device, CUmemoryPool native, bool settled);

/* Destroys those that can now go. It does not wait. */
void remnants_finish(void);

#endif
