/* Pinned memory for pageable copies to pass through: at most 64 MiB in the process, in slabs.
 *
 * A slab is our own memory, registered in the context that first needs it and usable from all. It
 * stays so, since unregistering waits for the GPU, and is registered again if that context ends. */
#pragma once

#include "core/objects.h"

#define CHUNK_BYTES (2 * MIB)
#define SLAB_BYTES  (2 * CHUNK_BYTES)

/* A whole slab, or null if none can be had. The GPU has finished with it when it is given back. */
char *staging_acquire(Device *device);
void staging_release(const char *slab);

/* Part of a slab that is shared with others, for copies that outlast their calls. bytes is a
 * multiple of PART_BYTES, up to CHUNK_BYTES. */
#define PART_BYTES (SLAB_BYTES / 64)
char *staging_acquire_part(Device *device, uint64_t bytes);
void staging_release_part(uint64_t address, uint64_t bytes);
