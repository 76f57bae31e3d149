/* Stealing: serving a request from other streams' holes.
 *
 * A hole stays with the stream that freed it, which may reuse it at once and with no shared lock.
 * Its stamp says when another stream may have it. A stream that has no fit of its own leases from
 * the pool's idle memory, and refills that by asking the donors, which are the arenas that may have
 * holes. Each call asks only a few of them, going round the list. */
#pragma once

#include "alloc/attempt.h"

/* The donors that a call has asked, and whose holes it could not have yet. */
typedef struct Donors {
    struct Donor {
        Arena *arena;   /* holds a ref */
        uint64_t calls; /* how many allocations and frees it had made when it was asked */
        bool is_fenced; /* by this call */
    } all[MAX_ASKED];
    uint32_t count, unasked;
    bool is_short; /* there is no other room */
} Donors;

/* An arena that has no holes is usually starting work that another stream has just finished. If it
 * leased from the idle memory while that stream's holes were missing from it, its blocks would
 * scatter. So this first steals the holes of the donor that last took memory. */
void steal_from_predecessor(Call *call, const Attempt *attempt);

/* Steals the holes that other streams have finished with, and fences the streams that may not have.
 * Returns whether the pool now has a hole that fits. donors starts as zero. */
bool steal_finished(Call *call, Attempt *attempt, Donors *donors);

/* If more than max_queued_bytes of freed memory is waiting for streams, this gives the arena the
 * oldest of it, and makes the call's stream wait on the GPU until that is safe to use. For memory
 * that the CPU can touch, the host waits instead. */
void steal_queued(Call *call, const Attempt *attempt, Donors *donors);

void donors_release(Call *call, Donors *donors);

/* Moves to the pool's idle memory every hole that its streams have finished with. Returns whether
 * others wait for the whole GPU. */
bool steal_all_finished(Call *call, Pool *pool);
