/* The cleanup queue: work that a release may not do, because the driver could block it.
 *
 * The driver frees some memory only after waiting for the whole GPU, and destroying a stream or an
 * event stalls behind any other thread's pageable copy. A release leaves such work here, for a
 * later call that is allowed to block. Each item is part of the record that it cleans up, so
 * adding one cannot fail. */
#pragma once

#include "base/call.h"

/* The calls that run the queue. */
typedef enum {
    AT_NEW_STREAM_OR_EVENT = 1,
    AT_NEW_POOL = 2,
    AT_TEARDOWN = 4, /* a device is being destroyed */
    /* These three may wait for the GPU. */
    AT_OPEN = 8, /* a device has been opened, and others may never be named again */
    AT_SYNC = 16,
    AT_RECLAIM = 32, /* the caller is short of memory, so any wait is worth it */
    AT_ANY = 63,
} Occasion;

/* One run of the queue. */
typedef struct CleanupRun {
    Call *call;                 /* null AT_TEARDOWN */
    const struct Device *named; /* null AT_OPEN */
    Occasion occasion;
} CleanupRun;

typedef struct Cleanup {
    Link link;
    /* Does the work, with no lock held. It returns false to stay in the queue. */
    bool (*run)(struct Cleanup *item, CleanupRun run);
    /* Only a call that names this device runs the item, which keeps the device alive meanwhile.
     * With null, any call does. */
    struct Device *device;
    unsigned occasions;
    /* The item holds GPU memory. While one thread is running it, another thread's run AT_RECLAIM
     * waits, since that memory is about to come back. */
    bool holds_memory;
    atomic_bool queued;
} Cleanup;

/* Adds an item, unless it is queued already. */
void cleanup_add(Cleanup *item);

/* Runs the items that are due. */
void cleanup_run(Call *call, const struct Device *named, Occasion occasion);
