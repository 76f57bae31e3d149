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

/* How far one allocation has got. It starts as zero. */
typedef struct Pressure {
    uint32_t rounds, fruitless;
    uint64_t patience_ends;
} Pressure;

/* Returns a hook with one user, or fails the call. */
Hook *hook_create(Call *call, const Pool *pool, const cupool_pressure_options *options);
void hook_drop_user(Hook *hook);

/* Runs a round of callbacks, or lets another thread's run. Returns whether to try again. */
bool pressure_relieve(Pool *pool, uint64_t bytes, Pressure *pressure);
