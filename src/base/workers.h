/* Worker threads that share a large copy. They start when first needed and exit when idle, so a
 * process that is not copying has none. A forked child never uses them. */
#pragma once

#include <stdint.h>

#define MAX_WORKERS 11

void workers_set_limit(uint32_t count);
uint32_t workers_limit(void);

/* Runs a function on this thread and on up to count workers at once. A worker that is busy, or that
 * wakes only after this thread has finished, is left out, so the function must take its work from a
 * shared counter. Returns once every run of the function has returned. */
void workers_run(uint32_t count, void (*function)(void *argument), void *argument);
