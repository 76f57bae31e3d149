/* Gives the names in native_api.h their meaning. */
#ifndef CUPOOL_NATIVE_TYPES_H
#define CUPOOL_NATIVE_TYPES_H

#include "driver/types.h"
#include "native_api.h"

#include <stdbool.h>

#define X(name) typedef struct name##Object *name; /* NOLINT(bugprone-macro-parentheses) */
NATIVE_OBJECTS(X)
#undef X

#define X(name) typedef int32_t name;
NATIVE_ENUMS(X)
#undef X

#define X(name, value) name = (value),
enum { NATIVE_CONSTANTS(X) };
#undef X

/* Only the driver reads one, so it just has to be large enough. */
typedef struct CUdevResource {
    uint64_t opaque[64];
} CUdevResource;

#define ALL_CALLS(X) DRIVER_ENTRIES(X) DRIVER_CALLS(X) NATIVE_CALLS(X)

/* What only the simulated driver exports. */
typedef struct SimControls {
    /* Makes a call fail with a result once, after letting it succeed skip times. A null name
     * stands for every call that can fail for want of resources. */
    void (*fail)(const char *name, unsigned skip, CUresult result);
    /* Whether that failure is still to come. It is then called off. */
    int (*cancel_failure)(void);
    /* How often a call has been made, or with a null name, all of them. */
    uint64_t (*calls)(const char *name);
    /* Lists the contexts, streams, events, pools, graphs and allocations that are alive. */
    const char *(*leaks)(void);
    /* The host memory that is pinned or registered. */
    uint64_t (*pinned_bytes)(void);
    /* Runs a function once, as the next call of that name begins, on its thread and with the
     * simulator unlocked. */
    void (*before)(const char *name, void (*function)(void));
    /* While this is on, user objects die a little late and on another thread, as on a real GPU. */
    void (*delay_deaths)(bool late);
    /* A number for the allocation at an address, which no other has had, or 0 if there is none. */
    uint64_t (*serial_at)(uint64_t address);
    /* Makes a null stream a misuse from now on. cupool never means the legacy stream by null, and
     * such a slip would otherwise show only while a blocking stream captures. */
    void (*refuse_null_streams)(void);
} SimControls;

#endif
