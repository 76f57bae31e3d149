/* The switch that keeps cupool from calling into a runtime that is shutting down. */
#ifndef CUPOOL_CALLBACK_H
#define CUPOOL_CALLBACK_H

#include <stdbool.h>

/* Whether a callback may run. If so, callback_end follows it. */
bool callback_begin(void);
void callback_end(void);

/* Returns once no other thread is in a callback, and none can start. */
void callbacks_disable(void);

void callbacks_after_fork(void);

#endif
