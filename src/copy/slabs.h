/* The staging slabs: pinned memory for pageable copies to pass through, at most 64 MiB for the
 * whole process.
 *
 * A slab is host memory that cupool maps. It is registered in the first context that needs it, and
 * any context can then use it. It stays registered, since cuMemHostUnregister waits for the GPU. If
 * that context ends, the slab is registered again in another. */
#pragma once

#include "core/objects.h"

/* A burst is the part of a staged copy that one call to the driver moves. */
#define BURST_BYTES (2 * MIB)
#define SLAB_BYTES  (2 * BURST_BYTES)

/* Acquires a whole slab, or returns null. Release it only when the GPU has finished with it. */
char *staging_acquire(Device *device);
void staging_release(const char *slab);

/* Acquires part of a shared slab, or returns null. Parts are for copies that outlast their calls.
 * bytes is a multiple of PART_BYTES, up to BURST_BYTES. */
#define PART_BYTES (SLAB_BYTES / 64)
char *staging_acquire_part(Device *device, uint64_t bytes);
void staging_release_part(uint64_t address, uint64_t bytes);
