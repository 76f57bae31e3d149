/* The holds whose descriptors have not been received yet. The sender's mutex guards them.
 *
 * A descriptor is plain bytes, so nothing tells the sender when it has been lost, as when its
 * receiver dies before reading it. But the program can name the channel that carries it, which is a
 * pipe or a socket. Once nobody can read that, the descriptor is withdrawn. */
#pragma once

#include "api/holds.h"

/* Keeps a hold for its receiver, or fails the call. channel is the program's file, or OS_NO_FILE.
 */
void unreceived_add(Call *call, Hold *hold, int channel);

/* Removes the hold whose descriptor names a handle, or fails the call. */
Hold *unreceived_take(Call *call, cupool_buffer handle);

/* Ends the holds whose channels have broken, and adds them to ended. While there are channels, it
 * must be called every now and then. */
void unreceived_check_channels(List *ended);
bool unreceived_have_channels(void);

void unreceived_after_fork(void);
