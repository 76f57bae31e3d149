/* The sender's side of api/wire.h. Its socket and its thread start with the first buffer that
 * is sent, and last as long as the process. */
#pragma once

#include "feature/descriptor.h"

typedef struct Sending {
    bool is_reusable;
    int channel;          /* the file that the descriptor is tied to, or OS_NO_FILE */
    cupool_stream writer; /* the stream that the receiver waits for, or 0 */
} Sending;

void sender_send(Call *call, cupool_buffer buffer, Sending how, void *out);

/* If this process wrote the descriptor, gives the buffer itself or fails the call, and returns
 * true. */
bool sender_take_back(Call *call, const Descriptor *descriptor, cupool_buffer *out);

/* Serves what receivers have asked so far, so that a hold which was dropped before now has ended.
 */
void sender_catch_up(void);

void sender_after_fork(void);
