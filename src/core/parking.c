#include "core/parking.h"

#include "core/stream.h"

#include <stdlib.h>

typedef struct Discard {
    Cleanup cleanup;
    CUstream native;
    bool has_freed;
} Discard;

/* The stream is idle, but the driver trims the memory that it freed only after a sync. */
static bool destroy(Cleanup *item, CleanupRun run) {
    Discard *discard = CONTAINER_OF(Discard, cleanup, item);
    (void)run;
    if (discard->has_freed && !device_check(item->device))
        DEVICE_CALL(item->device, driver.cuStreamSynchronize(discard->native));
    if (!device_check(item->device))
        DEVICE_CALL(item->device, driver.cuStreamDestroy(discard->native));
    free(discard);
    return true;
}

/* Under its lock. */
static bool may_park(const Stream *stream) {
    const Device *device = stream->device;
    return device->findable_count > device->stream_count + MAX_CLOSED_STREAMS &&
           stream->is_created && stream_is_spent(stream) && !stream_is_parked(stream) &&
           !stream->native_users && !stream->capture && !stream->unattached && !device->lost;
}

void stream_park(Stream *stream) {
    Device *device = stream->device;
    lock_take(&stream->lock);
    bool parks = may_park(stream);
    lock_drop(&stream->lock);
    Discard *discard = parks ? malloc(sizeof *discard) : NULL;
    if (!discard)
        return;
    lock_take(&registry_lock);
    lock_take(&stream->lock);
    *discard = (Discard){
        {.run = destroy, .device = device, .occasions = AT_ANY}, stream->native, stream->has_freed};
    if ((parks = may_park(stream))) {
        stream_set_native(stream, device->free_stream, false);
        stream->exposed = false;
    }
    lock_drop(&stream->lock);
    lock_drop(&registry_lock);
    if (parks)
        cleanup_add(&discard->cleanup);
    else
        free(discard);
}

/* While the stream is parked, other calls may be enqueueing on the free stream in its place. Their
 * work would not be ordered with the new native stream's, so this waits until they have
 * finished. */
bool stream_unpark(Call *call, Stream *stream) {
    Device *device = stream->device;
    CUstream native = NULL;
    if (!stream_is_parked(stream) || device_check(device))
        return true;
    if (!driver_ok(call, DEVICE_CALL(device, driver.cuStreamCreate(&native, stream->flags)),
                   "create a stream"))
        return false;
    for (unsigned tries = 0; stream_is_parked(stream); os_back_off(tries++)) {
        lock_take(&registry_lock);
        lock_take(&stream->lock);
        bool takes = stream_is_parked(stream) && !stream->native_users;
        if (takes)
            stream_set_native(stream, native, true);
        lock_drop(&stream->lock);
        lock_drop(&registry_lock);
        if (takes)
            return true;
    }
    DEVICE_CALL(device, driver.cuStreamDestroy(native));
    return true;
}
