#include "base/cleanup.h"

#include "base/process.h"

/* Under table_lock. A thread takes items out of the queue to run them. */
static List queue;

/* The items of no device that are out of the queue. They are mostly pools that hold memory. */
static _Atomic uint32_t shared_items_out;

void cleanup_add(Cleanup *item) {
    WITH_LOCK (&table_lock)
        if (!atomic_exchange(&item->queued, true))
            list_append(&queue, &item->link);
}

void cleanup_run(Call *call, const struct Device *named, Occasion occasion) {
    List due = {0};
    lock_take(&table_lock);
    /* A thread that is short of memory must not miss what another thread is about to give back. */
    for (unsigned tries = 0; occasion == AT_RECLAIM && shared_items_out && process_is_running();
         tries++) {
        lock_drop(&table_lock);
        os_back_off(tries);
        lock_take(&table_lock);
    }
    LIST_FOR_EACH (Cleanup, item, &queue) {
        if (!(item->occasions & occasion) || (item->device && item->device != named))
            continue;
        /* Shared items go first, so that they are not kept out during one device's waits. */
        list_remove(&queue, &item->link);
        (item->device ? list_append : list_prepend)(&due, &item->link);
        shared_items_out += !item->device;
    }
    lock_drop(&table_lock);

    LIST_FOR_EACH (Cleanup, item, &due) {
        bool shared = !item->device;
        item->queued = false;
        if (!item->run(item, (CleanupRun){call, named, occasion}))
            cleanup_add(item);
        shared_items_out -= shared;
    }
}
