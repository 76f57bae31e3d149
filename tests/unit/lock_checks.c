/* The checks that a build with CUPOOL_CHECK_LOCKS makes on the rules of base/lock.h. They stop the
 * program, which the library itself never does. */
#include "base/lock.h"

#include <stdio.h>
#include <stdlib.h>

/* The Locks that this thread holds, in the order in which they are taken. */
static _Thread_local const Lock *held[3];

static void require(bool condition, const char *broken_rule) {
    if (!condition) {
        (void)fprintf(stderr, "cupool: %s\n", broken_rule);
        abort();
    }
}

static unsigned rank_of(const Lock *lock) {
    return lock == &registry_lock ? 0 : lock == &table_lock ? 2 : 1;
}

void lock_check_change(const Lock *lock, bool taking) {
    for (unsigned rank = rank_of(lock); taking && rank < 3; rank++)
        require(!held[rank], "a lock is taken out of order");
    if (!taking)
        lock_check_held(lock);
    held[rank_of(lock)] = taking ? lock : NULL;
}

void lock_check_held(const Lock *lock) {
    require(lock || !(held[0] || held[1] || held[2]), "a spin lock is held where it may not be");
    require(!lock || held[rank_of(lock)] == lock, "a lock that should be held is not");
}
