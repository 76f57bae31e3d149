#include "base/cleanup.h"

#include "base/process.h"

/* Under table_lock. A thread takes items out of the queue to run them. */
static List queue;

/* The items that hold memory and are out of the queue. */
static _Atomic uint32_t memory_items_out;

void cleanup_add(Cleanup *item) {
    WITH_LOCK (&table_lock)
        if (!atomic_exchange(&item->queued, true))
            list_append(&queue, &item->link);
}

void cleanup_run(Call *call, const struct Device *named, Occasion occasion) {
    List due = {0};
    lock_take(&table_lock);
    /* A thread that is short of memory must not miss what another thread is about to give back. */
    for (unsigned tries = 0; (occasion & AT_RECLAIM) && memory_items_out && process_is_running();
         tries++) {
        lock_drop(&table_lock);
        os_back_off(tries);
        lock_take(&table_lock);
    }
    LIST_FOR_EACH (Cleanup, item, &queue) {
        if (!(item->occasions & occasion) || (item->device && item->device != named))
            continue;
        /* Items that hold memory go first, so that they are not kept out during the other items'
         * waits. */
        list_remove(&queue, &item->link);
        (item->holds_memory ? list_prepend : list_append)(&due, &item->link);
        memory_items_out += item->holds_memory;
    }
    lock_drop(&table_lock);

    LIST_FOR_EACH (Cleanup, item, &due) {
        bool held_memory = item->holds_memory;
        item->queued = false;
        if (!item->run(item, (CleanupRun){call, named, occasion}))
            cleanup_add(item);
        memory_items_out -= held_memory;
    }
}
