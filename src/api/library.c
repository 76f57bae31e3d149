/* Entry points that concern the library as a whole. */
#include "core/tracer.h"
#include "driver/callback.h"
#include "feature/leaks.h"

uint32_t cupool_version(void) {
    return CUPOOL_VERSION_MAJOR * 1000000U + CUPOOL_VERSION_MINOR * 1000U + CUPOOL_VERSION_PATCH;
}

cupool_status cupool_callbacks_disable(void) {
    callbacks_disable();
    tracer_exit();
    leaks_print();
    return CUPOOL_OK;
}

#define ERROR_NAME(name) [CUPOOL_ERROR_##name] = "CUPOOL_ERROR_" #name

const char *cupool_status_name(cupool_status status) {
    static const char *const names[] = {
        [CUPOOL_OK] = "CUPOOL_OK",
        ERROR_NAME(INVALID_ARGUMENT),
        ERROR_NAME(NULL_ARGUMENT),
        ERROR_NAME(UNKNOWN_FLAG),
        ERROR_NAME(INVALID_HANDLE),
        ERROR_NAME(STALE_HANDLE),
        ERROR_NAME(WRONG_HANDLE_KIND),
        ERROR_NAME(INVALID_POINTER),
        ERROR_NAME(OWNERSHIP),
        ERROR_NAME(OVERFLOW),
        ERROR_NAME(OUT_OF_BOUNDS),
        ERROR_NAME(WRONG_DEVICE),
        ERROR_NAME(OUT_OF_MEMORY),
        ERROR_NAME(OUT_OF_RESOURCES),
        ERROR_NAME(CAPTURE),
        ERROR_NAME(NO_DRIVER),
        ERROR_NAME(DRIVER_TOO_OLD),
        ERROR_NAME(NO_DEVICE),
        ERROR_NAME(NOT_SUPPORTED),
        ERROR_NAME(DEVICE_LOST),
        ERROR_NAME(FORKED),
        ERROR_NAME(EXITING),
        ERROR_NAME(DRIVER),
        ERROR_NAME(BAD_DESCRIPTOR),
        ERROR_NAME(PAUSED),
        ERROR_NAME(CORRUPTED),
    };
    return (uint32_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
