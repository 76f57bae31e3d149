/* Parking a stream that has no handle left, but whose blocks live on.
 *
 * A server that makes a stream for each request, and keeps a result of each, would otherwise hold
 * thousands of native streams, and the driver makes each new one ten times as slowly. So once many
 * such streams have finished, each further one is parked: its native stream is destroyed, and the
 * device's free stream stands in. */
#pragma once

#include "core/objects.h"

static inline bool stream_is_parked(const Stream *stream) {
    return stream->is_created && stream->native == stream->device->free_stream;
}

/* Parks a stream if it can be. The caller has a ref on it, and holds no lock. */
void stream_park(Stream *stream);

/* Gives a parked stream that has a user again a new native stream, or fails the call. */
bool stream_unpark(Call *call, Stream *stream);
