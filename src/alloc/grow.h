/* One attempt to find memory for a block: in the heap, by growing it, or straight from a provider.
 */
#pragma once

#include "core/objects.h"

/* Why there was no memory. */
typedef enum { OOM_MEMORY, OOM_CAPACITY, OOM_LIMIT, OOM_HEADROOM } OomCause;

typedef struct AllocAttempt {
    Arena *arena;
    uint64_t bytes, alignment;
    Origin origin;
    bool on_side_stream; /* the stream cannot be enqueued on */
    CUresult result;     /* of the last attempt that failed */
    OomCause oom_cause;
    bool overshot; /* the provider grew into the headroom, and has yet to be trimmed */
    bool spill_failed;
    bool sparing; /* it has done so before, so a heap takes as little as will do */
} AllocAttempt;

/* Returns a block with the stream locked. Otherwise it has failed the call, or left the reason in
 * the request. */
Block *grow_and_lock(Call *call, AllocAttempt *attempt);

/* Returns to a provider memory that was just taken, and for which there is no record. */
void grow_undo(Device *device, Provider *provider, uint64_t base, uint64_t bytes, CUstream on);
