/* Whether the driver may still be called. It may not in a forked child, or at exit. */
#pragma once

#include "base/lock.h"

typedef enum { PROCESS_RUNNING, PROCESS_FORKED, PROCESS_EXITING } ProcessState;

/* Leaves PROCESS_RUNNING only once the driver has started, and never goes back. */
extern _Atomic ProcessState process_state;

static inline bool process_is_running(void) {
    return atomic_load_explicit(&process_state, memory_order_relaxed) == PROCESS_RUNNING &&
           !os_is_ending();
}
