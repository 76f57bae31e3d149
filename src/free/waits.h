/* What follows a wait, whichever call has made it. The caller has just seen the GPU catch up, which
 * is the moment to give back what the pools should not keep. */
#pragma once

#include "core/objects.h"

/* Call it once a stream has been seen to reach some point. It does not use that stream, which may
 * be gone, and waits for none of the caller's work. */
void wait_has_ended(Call *call, Stream *stream);

/* Waits for the stream that the call names, and does wait_has_ended. On a crowded device it gives
 * free chunks back however small they are beside the device's free memory. It also does the
 * device's slow frees. */
bool wait_for_stream(Call *call);

/* Queries the stream that the call names, and does wait_has_ended if it is idle. Returns whether it
 * is. */
bool query_stream(Call *call);
