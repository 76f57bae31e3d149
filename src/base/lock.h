/* A lock for a few dozen instructions of bookkeeping: one atomic exchange to take and a plain
 * provider to drop, which is half the cost of a mutex. Zero is unlocked. */
#ifndef CUPOOL_BASE_LOCK_H
#define CUPOOL_BASE_LOCK_H

#include "os/os.h"

#include <stdatomic.h>

typedef struct Lock {
    atomic_bool held;
} Lock;

static inline void lock_take(Lock *lock) {
    unsigned tries = 0;
    while (UNLIKELY(atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
        while (atomic_load_explicit(&lock->held, memory_order_relaxed)) {
            /* Its holder has been killed. */
            if (os_is_ending())
                return;
            os_back_off(tries++);
        }
}

static inline void lock_drop(Lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
