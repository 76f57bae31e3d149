/* Brackets calls to the user's callbacks, so that they can be turned off before the user's runtime
 * shuts down. */
#pragma once

#include "driver/driver.h"

/* Returns whether a callback may run. If so, call callback_end after it. In between, the thread is
 * in relaxed capture mode, so that the callback's own driver calls cannot invalidate a capture. */
bool callback_begin(DriverScope *scope);
void callback_end(DriverScope *scope);

/* Returns once no other thread is in a callback, and none can start. */
void callbacks_disable(void);

void callbacks_after_fork(void);
