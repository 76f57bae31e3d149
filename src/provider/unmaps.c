#include "provider/unmaps.h"

#include "base/process.h"
#include "driver/driver.h"

#include <stdlib.h>

typedef struct Unmap {
    Link link;
    uint64_t address, bytes;
    bool is_page;
} Unmap;

/* Under table_lock. An item stays in the list until it is done. */
static List due;
static bool has_thread;

/* Held by the thread that is doing the items. */
static OsMutex working;
static bool stopped;

static Unmap *first_due(void) {
    lock_take(&table_lock);
    Unmap *item = LIST_FIRST(Unmap, &due);
    lock_drop(&table_lock);
    return item;
}

bool unmaps_are_due(void) {
    return first_due() != NULL;
}

CUresult unmaps_finish(void) {
    CUresult result = CUDA_SUCCESS;
    if (!process_is_running() || !unmaps_are_due())
        return result;
    mutex_take(&working);
    for (Unmap *item; !stopped && !result && (item = first_due());) {
        result =
            DRIVER_CALL(NULL, item->is_page ? driver.cuMemUnmap(item->address, item->bytes)
                                            : driver.cuMemAddressFree(item->address, item->bytes));
        /* After a fault on the GPU, no later try would do better. */
        if (driver_free_may_be_retried(result) &&
            (!driver_error_is_fatal(result) || result == CUDA_ERROR_CONTEXT_IS_DESTROYED))
            break;
        result = CUDA_SUCCESS;
        WITH_LOCK (&table_lock)
            list_remove(&due, &item->link);
        free(item);
    }
    os_mutex_drop(&working);
    return result;
}

/* The driver shuts down in an exit handler that runs after this one. */
static void stop_at_exit(void) {
    if (process_state == PROCESS_FORKED || os_is_ending())
        return;
    mutex_take(&working);
    stopped = true;
    os_mutex_drop(&working);
}

static void *work(void *unused) {
    for (bool more = true; more;) {
        CUresult result = unmaps_finish();
        mutex_take(&working);
        WITH_LOCK (&table_lock)
            more = has_thread = due.first && !result && !stopped && process_is_running();
        os_mutex_drop(&working);
    }
    return unused;
}

/* If no thread can be started, the items wait for the next call to unmaps_finish. */
static bool add(Unmap described) {
    static atomic_bool watches_exit;
    Unmap *item = malloc(sizeof *item);
    if (!item)
        return false;
    *item = described;
    lock_take(&table_lock);
    list_append(&due, &item->link);
    bool starts = !has_thread;
    has_thread = true;
    lock_drop(&table_lock);
    if (starts && !atomic_exchange(&watches_exit, true))
        (void)atexit(stop_at_exit);
    if (starts && !os_thread_start(work, NULL))
        WITH_LOCK (&table_lock)
            has_thread = false;
    return true;
}

bool unmaps_add_page(uint64_t address, uint64_t bytes) {
    return add((Unmap){.address = address, .bytes = bytes, .is_page = true});
}

bool unmaps_add_addresses(uint64_t address, uint64_t bytes) {
    return add((Unmap){.address = address, .bytes = bytes});
}
