/* The state of one allocation. Each of its steps returns a block with the stream locked, or null. A
 * step that has only found no memory leaves the call as it is, and one that has met any other
 * trouble fails it. */
#pragma once

#include "alloc/pressure.h"

/* Why there was no memory. */
typedef enum {
    OOM_MEMORY,
    OOM_CAPACITY,
    OOM_LIMIT,
    OOM_HEADROOM,
    OOM_MAX_RESERVED,
    OOM_ADDRESSES
} OomCause;

/* What an allocation that has found no room does next; see alloc/shortage.h. */
typedef enum {
    TAKE_FINISHED,
    TRIM_RIVALS,
    WAIT_FOR_OLDEST,
    WAIT_FOR_GPU,
    RECLAIM_ALL,
    RUN_CALLBACKS
} Remedy;

typedef struct Attempt {
    Arena *arena;
    uint64_t asked_bytes; /* what the caller asked for, which the statistics and limits count */
    uint64_t bytes;       /* what to allocate: more, if the block gets red zones */
    uint64_t alignment;
    uint64_t address; /* that the block must have, or 0 */
    Fit fit;          /* for ORIGIN_HEAP */
    Origin origin;
    bool on_side_stream;     /* a capture forbids enqueueing on the stream */
    uint64_t stranded_bytes; /* about how much is free, but behind other streams' work */

    OomCause oom_cause;
    bool is_short;        /* it has found no room, so the pool grows by as little as will do */
    uint64_t short_epoch; /* the epoch that began when it found no room */
    Remedy remedy;
    Pressure pressure;
    /* A driver pool that refuses a request is left holding all of the device's free memory. So this
     * notes what a cached pool had reserved before the first refusal. */
    bool refused;
    uint64_t reserved_before;
    bool spill_failed;
} Attempt;
