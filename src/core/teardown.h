/* Destroying the devices and streams that nothing needs any more. */
#pragma once

#include "core/objects.h"

void device_drop_ref(Device *device);

/* Destroys a device that is on no list. */
void device_destroy(Device *device);

/* Drops the ref that stream_schedule took, and ends the stream if nothing needs it any more. */
void stream_end_schedule(Stream *stream);
