/* What the examples share. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <cupool.h>

#include <stdio.h>
#include <stdlib.h>

#define MIB ((uint64_t)1 << 20)

static inline void check(cupool_status status) {
    if (status != CUPOOL_OK) {
        (void)fprintf(stderr, "%s\n", cupool_last_error());
        exit(1);
    }
}

static inline cupool_device open_device(void) {
    cupool_device device;
    cupool_status status = cupool_device_open(0, &device);
    if (status == CUPOOL_ERROR_NO_DRIVER || status == CUPOOL_ERROR_DRIVER_TOO_OLD ||
        status == CUPOOL_ERROR_NO_DEVICE) {
        printf("C: no GPU, so using the host device (%s)\n", cupool_last_error());
        status = cupool_device_open(CUPOOL_HOST, &device);
    }
    check(status);
    return device;
}

static inline void expect(int condition, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "expected %s\n", what);
        exit(1);
    }
}

#endif
