/* Worker threads that share a large copy. They start when first needed and exit when idle, so a
 * process that is not copying has none. A forked child never uses them. */
#pragma once

#include <stdint.h>

#define MAX_WORKERS 11

void workers_set_limit(uint32_t count);
uint32_t workers_limit(void);

/* Runs lead on this thread, and help on up to count workers at once. A worker that is busy, or that
 * wakes only after lead has returned, is left out. So the functions must take their work from a
 * shared counter, and lead must be able to do all of it. Returns once every run has returned. */
void workers_run(uint32_t count, void (*lead)(void *), void (*help)(void *), void *argument);
