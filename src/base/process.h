/* What the whole process shares: whether the driver may still be called, and two locks. */
#ifndef CUPOOL_BASE_PROCESS_H
#define CUPOOL_BASE_PROCESS_H

#include "base/lock.h"

typedef enum { PROCESS_RUNNING, PROCESS_FORKED, PROCESS_EXITING } ProcessState;

/* Leaves PROCESS_RUNNING only once the driver has started, and never goes back. */
extern _Atomic ProcessState process_state;

/* The lock order is registry_lock, then one stream's lock, then table_lock. None of them is held
 * during a callback, or a driver call that enqueues, allocates or waits: that is why a release
 * never waits.
 *
 * registry_lock    the lists of devices, pools, streams, events and hooks, and most counts
 * table_lock   the handle table, the address address map, late frees, spares, imports and staging
 * memory */
extern Lock registry_lock, table_lock;

static inline bool process_is_running(void) {
    return atomic_load_explicit(&process_state, memory_order_relaxed) == PROCESS_RUNNING &&
           !os_is_ending();
}

#endif
