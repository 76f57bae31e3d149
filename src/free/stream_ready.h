/* The first step of a call that names a stream: finding out what may be done with it. */
#pragma once

#include "base/call.h"

/* Sets call->access for the stream that the call names, and drains it if that is due, or fails the
 * call. */
bool stream_ready(Call *call);

/* Does the same for a call that frees, which succeeds even if the device is lost. */
bool stream_ready_to_free(Call *call);
