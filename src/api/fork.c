#include "api/fork.h"

#include "api/mirrors.h"
#include "api/sender.h"
#include "base/process.h"
#include "core/guard.h"
#include "core/stream.h"
#include "core/tracer.h"
#include "driver/callback.h"
#include "provider/recall.h"

static void for_each_lock(void (*action)(Lock *)) {
    for (Stream *stream = stream_records; stream; stream = stream->next_record)
        action(&stream->lock);
    action(&table_lock);
}

/* Holding every spin lock across the fork means that the child inherits no half-made change. */
static void before(void) {
    lock_take_unchecked(&registry_lock);
    for_each_lock(lock_take_unchecked);
}

static void in_parent(void) {
    for_each_lock(lock_drop_unchecked);
    lock_drop_unchecked(&registry_lock);
}

static void reset(Lock *lock) {
    *lock = (Lock){0};
}

/* Only the forking thread exists in the child. Clear what the others had under way, and their
 * claims on locks, since they will never finish. */
static void in_child(void) {
    if (driver_after_fork())
        process_state = PROCESS_FORKED;
    LIST_FOR_EACH (Device, device, &devices) {
        device->reclaiming = device->gpu.mutex = (OsMutex){0};
        LIST_FOR_EACH (Pool, pool, &device->pools) {
            pool->pressure_queue = (List){0};
            if (pool->checker)
                pool->checker->mutex = (OsMutex){0};
        }
    }
    for (Stream *stream = stream_records; stream; stream = stream->next_record)
        stream->scheduled = false;
    tracer_after_fork();
    callbacks_after_fork();
    sender_after_fork();
    peers_after_fork();
    mirrors_after_fork();
    recall_after_fork();
    for_each_lock(reset);
    reset(&registry_lock);
}

void fork_watch(void) {
    os_watch_fork(before, in_parent, in_child);
}
