/* One attempt to find a block: in the heap, by growing the heap, or straight from a provider. */
#pragma once

#include "core/objects.h"

/* Why there was no memory. */
typedef enum { OOM_MEMORY, OOM_CAPACITY, OOM_LIMIT, OOM_HEADROOM } OomCause;

typedef struct AllocAttempt {
    Arena *arena;
    uint64_t bytes, alignment;
    Origin origin;
    bool on_side_stream; /* a capture forbids enqueueing on the stream */
    CUresult result;     /* why the last try failed */
    OomCause oom_cause;
    bool overshot; /* the provider grew into the headroom, and has not been trimmed yet */
    /* A driver pool that refuses a request is left holding all of the device's free memory. So this
     * notes what a cached pool had reserved before the first refusal. */
    bool refused;
    uint64_t reserved_before;
    bool spill_failed;
    bool sparing; /* it has overshot before, so a heap grows by as little as will do */
} AllocAttempt;

/* Returns a block. Otherwise it has failed the call, or left the reason in the attempt. */
Block *grow_and_lock(Call *call, AllocAttempt *attempt);
