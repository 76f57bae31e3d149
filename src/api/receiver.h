/* The receiver's side of api/wire.h. */
#pragma once

#include "feature/descriptor.h"

/* stream is the handle of the call's stream, which has been checked. */
void receiver_receive(Call *call, const Descriptor *descriptor, cupool_stream stream,
                      cupool_buffer *out);
