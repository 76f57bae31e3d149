/* The callbacks that a pool runs when it is short of memory. */
#pragma once

#include "core/objects.h"

/* A hook names its pool by id, so neither keeps the other alive. */
typedef struct Hook {
    uint64_t pool_id, serial;
    cupool_pressure_options options;
    /* Under registry_lock. */
    Link link; /* while it has users */
    uint32_t users;
    bool running;
} Hook;

/* How far one allocation has got with its pool's callbacks. It starts as zero.
 *
 * Threads that are short of memory queue on the pool, and only the first runs callbacks. It keeps
 * its place until it has its block or gives up. Otherwise the others could take what each of its
 * rounds frees, and it would fail in a pool that is full of garbage. */
typedef struct Pressure {
    Link link; /* in the pool's pressure_queue */
    uint32_t rounds, fruitless;
    uint64_t queued_at;
} Pressure;

/* Returns a hook with one user, or fails the call. */
Hook *hook_create(Call *call, const Pool *pool, const cupool_pressure_options *options);
void hook_drop_user(Hook *hook);

/* Runs a round of callbacks, or waits while another thread does. Returns whether to try again. Call
 * pressure_end after the last try, when a stream may be locked. */
bool pressure_relieve(Pool *pool, uint64_t bytes, Pressure *pressure);
void pressure_end(Pool *pool, Pressure *pressure);
