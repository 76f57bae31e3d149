/* Telling the caller that a stream has come to a point. */
#ifndef CUPOOL_NOTIFY_H
#define CUPOOL_NOTIFY_H

#include "call.h"

/* On the ready stream that the call names. */
bool notify_after(Call *call, cupool_notify_callback callback, void *user_data);

#endif
