/* The two kinds of lock, and the rules for holding them.
 *
 * A Lock is a spin lock for bookkeeping, which is brief except where a trim or a listing walks a
 * heap. It takes one atomic exchange to take and a plain store to drop, which is half the cost of a
 * mutex. It is never held across a callback, a write to a file, or a driver call that enqueues,
 * allocates or waits. That is why a release never waits. Anything that is held across those is an
 * OsMutex.
 *
 * Locks are taken in this order: the mutexes, then registry_lock, then one stream's lock, and then
 * table_lock. docs/internals.md lists what each guards.
 *
 * A function returns with the locks that it was called with, unless its name says otherwise: with
 * `lock` in its name it returns its result locked, and with `_and_unlock` it drops the lock that
 * its caller took. Both kinds of lock are unlocked when they are zero. */
#pragma once

#include "os/os.h"

typedef struct Lock {
    atomic_bool held;
    _Atomic uint16_t waiters;
    _Atomic uint32_t has_sleepers; /* waiters sleep on this word */
    /* A thread that has waited for long claims the lock; see lock.c. This is the time at which that
     * thread began to wait, or 0 if there is no claim. */
    _Atomic uint64_t claim;
} Lock;

extern Lock registry_lock, table_lock;

/* Test builds define CUPOOL_CHECK_LOCKS and link tests/unit/lock_checks.c, so that a broken rule
 * stops the program. lock_check_held with null asserts that the thread holds no Lock at all. */
void lock_check_change(const Lock *lock, bool taking);
void lock_check_held(const Lock *lock);

#ifdef CUPOOL_CHECK_LOCKS
#define LOCK_CHECK(check) check
#else
#define LOCK_CHECK(check) ((void)0)
#endif
#define ASSERT_LOCKED(lock) LOCK_CHECK(lock_check_held(lock))
#define ASSERT_NO_LOCKS()   ASSERT_LOCKED(NULL)

/* Tells waiters how many processors they share, which decides how long they spin. Counting them may
 * read a file, so it is done when a device is opened and never in a wait. */
void lock_count_processors(void);

void lock_wait(Lock *lock);
void lock_wake(Lock *lock);

/* Only a fork, which holds every stream's lock at once, skips the checks. */
static inline void lock_take_unchecked(Lock *lock) {
    if (UNLIKELY(atomic_load_explicit(&lock->claim, memory_order_relaxed) ||
                 atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
        lock_wait(lock);
}

static inline void lock_drop_unchecked(Lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
    if (UNLIKELY(atomic_load_explicit(&lock->has_sleepers, memory_order_relaxed)))
        lock_wake(lock);
}

static inline void lock_take(Lock *lock) {
    LOCK_CHECK(lock_check_change(lock, true));
    lock_take_unchecked(lock);
}

static inline void lock_drop(Lock *lock) {
    LOCK_CHECK(lock_check_change(lock, false));
    lock_drop_unchecked(lock);
}

/* Holds a lock for the one statement that follows, which must not jump out. */
#define WITH_LOCK(lock)                                                                            \
    for (Lock *held_ = (lock_take(lock), lock); held_; lock_drop(held_), held_ = NULL)

static inline void mutex_take(OsMutex *mutex) {
    ASSERT_NO_LOCKS();
    os_mutex_take(mutex);
}
