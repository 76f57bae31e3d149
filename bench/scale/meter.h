/* Counts the host memory that the library has taken from malloc, by the linker's --wrap. */
#ifndef CUPOOL_METER_H
#define CUPOOL_METER_H

#include <stdint.h>

int64_t meter_bytes(void);

#endif
