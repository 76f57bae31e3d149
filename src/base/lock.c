/* Waiting for a Lock.
 *
 * Handing a lock over in strict order is slow when there are more threads than processors, since
 * the next in line is often not running. So any running thread may take a free lock. To keep that
 * from starving anyone, a thread that has waited for long claims the lock. From then on only
 * threads that have waited longer still may take the lock before it. */
#include "base/lock.h"

#define CLAIM_AFTER_NS 1000000
#define MAX_PAUSES     64 /* between two tries */
/* The tries before a waiter sleeps. It tries for longer while some processor has no waiter on it,
 * since the holder is then likely to be running. */
#define FEW_TRIES  10
#define MANY_TRIES 40
/* Dropping a lock has no memory barrier, so it can miss a thread that is just falling asleep. That
 * thread then wakes by itself after this long. */
#define MAX_SLEEP_MS 1

_Alignas(CACHE_LINE) Lock registry_lock;
_Alignas(CACHE_LINE) Lock table_lock;

static _Atomic uint32_t processors;

void lock_count_processors(void) {
    processors = os_processors_available();
}

static bool is_free_for(Lock *lock, uint64_t since) {
    uint64_t claim = lock->claim;
    return (!claim || claim >= since) && !lock->held;
}

static bool spin(Lock *lock, uint64_t since, unsigned tries) {
    for (uint64_t pauses = 1; tries--; pauses = min_u64(2 * pauses, MAX_PAUSES)) {
        if (is_free_for(lock, since) && !atomic_exchange(&lock->held, true))
            return true;
        for (uint64_t i = 0; i < pauses; i++)
            processor_pause();
    }
    /* If Windows is ending the process, it has killed the holder and no other thread runs. So carry
     * on as if the lock had been taken. */
    return os_is_ending();
}

NOINLINE void lock_wait(Lock *lock) {
    uint64_t since = os_now_ns();
    bool slept = false;
    lock->waiters++;
    while (!spin(lock, since, lock->waiters < processors ? MANY_TRIES : FEW_TRIES)) {
        uint64_t claim = lock->claim;
        if (os_now_ns() - since > CLAIM_AFTER_NS && (!claim || claim > since))
            atomic_compare_exchange_strong(&lock->claim, &claim, since);
        lock->has_sleepers = slept = true;
        if (!is_free_for(lock, since))
            os_sleep_on(&lock->has_sleepers, true, MAX_SLEEP_MS);
    }
    if (lock->claim == since)
        atomic_compare_exchange_strong(&lock->claim, &since, 0);
    /* lock_wake cleared has_sleepers but woke only this thread. Set it again, so that dropping the
     * lock wakes the next sleeper. */
    if (--lock->waiters && slept)
        lock->has_sleepers = true;
}

/* There is no telling which sleeper has the claim, so a claim wakes them all. */
NOINLINE void lock_wake(Lock *lock) {
    if (atomic_exchange(&lock->has_sleepers, false))
        os_wake(&lock->has_sleepers, lock->claim != 0);
}
