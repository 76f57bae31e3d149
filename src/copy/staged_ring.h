/* Large blocking copies between pageable memory and a GPU, through a ring of pinned bursts.
 *
 * Each burst is moved twice: by the CPU between the caller's memory and the ring, and by the GPU
 * between the ring and its own memory. Workers share the CPU's part. Only the calling thread talks
 * to the driver, since threads that each drive their own bursts spend their time on its lock. */
#pragma once

#include "core/objects.h"

typedef struct StagedCopy {
    Stream *stream;
    bool upload;
    char *host;
    uint64_t device, bytes;
    /* If the GPU's side is scattered, this has the address of each BURST_BYTES of it. */
    const uint64_t *scattered;
} StagedCopy;

/* Enqueues the GPU's part for the bytes at an offset of the copy, which staged holds. */
CUresult staged_enqueue(const StagedCopy *copy, char *staged, uint64_t offset, uint64_t bytes);

/* Makes the copy on an idle stream, and waits for it. Returns false, with nothing copied, if there
 * is no staging memory. Otherwise call->status tells whether it succeeded. */
bool staged_ring_copy(Call *call, StagedCopy copy);
