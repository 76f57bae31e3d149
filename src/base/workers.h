/* A few threads that help with one piece of work. They start on first need and end when idle, so a
 * process that is not copying has none. A forked child never offers them work. */
#pragma once

#include <stdint.h>

#define MAX_WORKERS 11

void workers_set_limit(uint32_t count);
uint32_t workers_limit(void);

/* Runs a function on this thread, and on as many of count workers as are free and wake before it
 * returns here. It has returned on all of them when this does. */
void workers_run(uint32_t count, void (*function)(void *argument), void *argument);
