#include "api/fork.h"

#include "alloc/pressure.h"
#include "base/process.h"
#include "core/device.h"
#include "core/stream.h"
#include "core/tracer.h"
#include "driver/callback.h"
#include "driver/driver.h"

static void before(void) {
    lock_take(&registry_lock);
    for (Stream *stream = stream_records; stream; stream = stream->next_record)
        lock_take(&stream->lock);
    lock_take(&table_lock);
}

static void in_parent(void) {
    lock_drop(&table_lock);
    for (Stream *stream = stream_records; stream; stream = stream->next_record)
        lock_drop(&stream->lock);
    lock_drop(&registry_lock);
}

/* The other threads are gone, and will not finish what they had begun. */
static void in_child(void) {
    if (driver_after_fork())
        process_state = PROCESS_FORKED;
    LIST_FOR_EACH (Device, device, &devices)
        lock_drop(&device->reclaiming);
    for (Stream *stream = stream_records; stream; stream = stream->next_record)
        stream->scheduled = false;
    tracing = false;
    callbacks_after_fork();
    pressure_after_fork();
    in_parent();
}

void fork_watch(void) {
    os_watch_fork(before, in_parent, in_child);
}
