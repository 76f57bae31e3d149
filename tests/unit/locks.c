/* The spin lock, and the checks that test builds make on it. */
#include "base/lock.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 16
#define ROUNDS  20000

static Lock lock, other;
static uint64_t turns;

static void *take_a_turn(void *unused) {
    lock_take(&lock);
    turns++;
    lock_drop(&lock);
    return unused;
}

static void *take_many_turns(void *unused) {
    for (int i = 0; i < ROUNDS; i++)
        take_a_turn(NULL);
    return unused;
}

Test(locks, one_thread_holds_a_lock_at_a_time) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, take_many_turns, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(turns, THREADS * ROUNDS);
    cr_assert(!lock.held && !lock.claim && !lock.waiters);
}

Test(locks, a_thread_that_has_waited_long_goes_before_one_that_comes_back) {
    for (uint64_t round = 1; round <= 20; round++) {
        pthread_t waiter;
        lock_take(&lock);
        cr_assert_eq(pthread_create(&waiter, NULL, take_a_turn, NULL), 0);
        for (int i = 0; i < 10000 && !lock.claim; i++)
            usleep(1000);
        cr_assert(lock.claim);
        lock_drop(&lock);
        lock_take(&lock);
        cr_assert_eq(turns, round);
        lock_drop(&lock);
        pthread_join(waiter, NULL);
    }
}

/* Whether a thread that takes one lock is stopped by a check on a second. */
static bool is_refused(const Lock *first, const Lock *second, bool taking) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        lock_check_change(first, true);
        if (taking)
            lock_check_change(second, true);
        else
            lock_check_held(second);
        _exit(0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

Test(locks, the_checks_allow_only_one_order) {
    const Lock *order[] = {&registry_lock, &lock, &table_lock};
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            cr_assert_eq(is_refused(order[first], order[second], true), second <= first);
    cr_assert(is_refused(&lock, &other, true));
}

Test(locks, the_checks_know_which_locks_are_held) {
    cr_assert_not(is_refused(&lock, &lock, false));
    cr_assert(is_refused(&lock, &other, false));
    cr_assert(is_refused(&lock, NULL, false));
}
