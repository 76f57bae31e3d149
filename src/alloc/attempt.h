/* The state of one allocation, and how it takes memory from a provider. */
#pragma once

#include "core/objects.h"

/* Why there was no memory. */
typedef enum { OOM_MEMORY, OOM_CAPACITY, OOM_LIMIT, OOM_HEADROOM, OOM_ADDRESSES } OomCause;

typedef struct AllocAttempt {
    Arena *arena;
    uint64_t bytes, alignment;
    uint64_t address; /* that the block must have, or 0 */
    Origin origin;
    bool on_side_stream; /* a capture forbids enqueueing on the stream */
    CUresult result;     /* why the last try failed */
    OomCause oom_cause;
    bool overshot; /* the provider grew into the headroom, and has not been trimmed yet */
    /* A driver pool that refuses a request is left holding all of the device's free memory. So this
     * notes what a cached pool had reserved before the first refusal. */
    bool refused;
    uint64_t reserved_before;
    bool has_run_out, spill_failed;
    bool sparing; /* it has overshot or been refused before, so a heap grows by as little as will do
                   */
} AllocAttempt;

Provider *attempt_provider(const AllocAttempt *attempt);

/* Gets a range from the provider, or leaves the reason in the attempt. It may raise bytes. */
bool attempt_alloc_range(AllocAttempt *attempt, uint64_t *bytes, uint64_t *base);

/* Frees such a range, which nothing has used. */
void attempt_free_range(const AllocAttempt *attempt, uint64_t base, uint64_t bytes);

/* Gives CUDA_ERROR_OUT_OF_MEMORY if the pool would grow into its headroom by that many bytes. */
CUresult attempt_check_headroom(AllocAttempt *attempt, uint64_t more_bytes);
