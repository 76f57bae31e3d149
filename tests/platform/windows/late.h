#ifndef CUPOOL_LATE_H
#define CUPOOL_LATE_H

#include <stdint.h>

/* Leaves live objects, and a thread that is busy with them. It returns 0 for success. */
int late_start(int32_t ordinal);

#endif
