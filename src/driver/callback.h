/* The switch that keeps cupool from calling into a runtime that is shutting down. */
#pragma once

#include "driver/driver.h"

/* Whether a callback may run. If so, callback_end follows it. Between them the thread is in relaxed
 * capture mode, so that the callback's own driver calls spoil no capture. */
bool callback_begin(DriverScope *scope);
void callback_end(DriverScope *scope);

/* Returns once no other thread is in a callback, and none can start. */
void callbacks_disable(void);

void callbacks_after_fork(void);
