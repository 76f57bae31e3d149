/* The tests' own way to the driver that the library uses, whether real or simulated. */
#ifndef CUPOOL_NATIVE_H
#define CUPOOL_NATIVE_H

#include "native_types.h"

#include <stdbool.h>

typedef struct Native {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are declarators. */
#define X(name, version, parameters) CUresult(*name) parameters;
    ALL_CALLS(X)
#undef X
    const SimControls *sim; /* null on a real GPU */
} Native;

extern Native cu;

/* Finds the calls without starting the driver. False if there is no driver. */
bool native_load(void);

/* Also starts it. False if there is no GPU. */
bool native_start(void);

#endif
