/* Receives Python's calls and the package's objects, when the package is imported. */
#include "python.h"

#include <string.h>

Python python;
Package package;
size_t header_bytes;

/* The names of the calls that cupool_python_start needs, in order, with a space after each. */
EXPORT const char *cupool_python_calls(void) {
#define X(name, symbol, result, parameters) #symbol " "
    return PYTHON_CALLS(X);
#undef X
}

EXPORT void cupool_python_start(const Python *calls, size_t header) {
    python = *calls;
    header_bytes = header;
}

/* Keeps one of PACKAGE_OBJECTS for good. The caller holds the GIL. */
EXPORT void cupool_python_provide(const char *wanted, Object *object) {
#define X(name)                                                                                    \
    if (strcmp(wanted, #name) == 0)                                                                \
        package.name = hold(object);
    PACKAGE_OBJECTS(X)
#undef X
}
