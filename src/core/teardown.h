/* Destroying the devices and streams that nothing needs any more. */
#pragma once

#include "core/objects.h"

/* Sets up a new device's items for the cleanup queue. */
void device_prepare_cleanup(Device *device);

/* Queues every closed device, which no call may ever name again, for a cleanup AT_OPEN. That does
 * what a sync of the device would have done, and destroys it if nothing needs it any more. */
void devices_queue_closed(void);

/* Frees the cached ranges that no pool wants to keep. If there are any, it waits for the GPU. */
void device_evict_ranges(Device *device);

void device_drop_ref(Device *device);

/* Walks the devices that a test accepts, starting from null. The test runs under registry_lock. It
 * moves a ref from each device to the next, so the walk must go on to its end. */
Device *device_next(Device *after, bool (*accepts)(Device *, const void *), const void *argument);

/* Destroys a device that is on no list. */
void device_destroy(Device *device);

/* Drops the ref that stream_schedule took, and ends the stream if nothing needs it any more. */
void stream_end_schedule(Stream *stream);
