/* The state of the process, and the calling thread's number. The driver must not be called in a
 * forked child or at exit. */
#pragma once

#include "base/lock.h"

typedef enum { PROCESS_RUNNING, PROCESS_FORKED, PROCESS_EXITING } ProcessState;

/* Leaves PROCESS_RUNNING only once the driver has started, and never goes back. */
extern _Atomic ProcessState process_state;

static inline bool process_is_running(void) {
    return atomic_load_explicit(&process_state, memory_order_relaxed) == PROCESS_RUNNING &&
           !os_is_ending();
}

/* A number for the calling thread. It is never 0, and no other thread ever has it. */
uint64_t thread_serial(void);
