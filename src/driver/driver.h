/* Loads the CUDA driver at run time, and prepares a thread to call it. */
#pragma once

#include "base/call.h"
#include "base/lock.h"
#include "driver/types.h"

typedef struct Driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are declarators. */
#define X(name, version, parameters) CUresult(*name) parameters;
    DRIVER_ENTRIES(X)
    DRIVER_CALLS(X)
#undef X
    int version;
    int device_count;
} Driver;

/* Written once, before driver_start first succeeds. */
extern Driver driver;

/* A failure is not remembered, so a later call tries again. */
bool driver_start(Call *call);

/* Whether the driver can be called by code that has no GPU in hand. A driver that sees no GPU
 * starts, but answers every later call with CUDA_ERROR_NOT_INITIALIZED. */
bool driver_is_usable(void);

/* Returns whether the parent had started the driver, or was doing so. */
bool driver_after_fork(void);

/* Stands among the driver's results for a lack of host memory for bookkeeping. */
#define RESULT_NO_RECORD (-1)

bool driver_error_is_fatal(CUresult result);

/* An address that the driver does not know is gone for good, like that of a graph that never ran.
 * Any other failure may pass. */
static inline bool driver_free_may_be_retried(CUresult result) {
    return result && result != CUDA_ERROR_INVALID_VALUE &&
           result != CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

/* Fails the call with the status that fits a driver error. action completes "could not ...". */
void driver_fail(Call *call, CUresult result, const char *action);

/* True for 0. Otherwise fails the call; action completes "could not ...". */
bool driver_ok(Call *call, CUresult result, const char *action);

/* 0 if a context is still the one that had this id. A reset keeps the value but changes the id. */
CUresult driver_check_context(CUcontext context, unsigned long long context_id);

/* Driver calls are made inside a scope. It puts the thread in relaxed capture mode, without which
 * they would spoil other threads' captures, and makes a context current unless that is null. */
typedef struct DriverScope {
    CUstreamCaptureMode mode;
    bool relaxed, pushed;
} DriverScope;

/* driver_leave follows, whether this succeeds or not. */
CUresult driver_enter(DriverScope *scope, CUcontext context);
void driver_leave(DriverScope *scope);

/* Evaluates an expression that calls the driver inside a scope, and gives its result, or else the
 * failure to enter the scope. The thread keeps the scope, so that the macro can be an expression.
 */
#define DRIVER_CALL(context, expression)                                                           \
    driver_call_end(driver_call_begin(context) ? (expression) : 0)
bool driver_call_begin(CUcontext context);
CUresult driver_call_end(CUresult result);

/* Runs driver calls that need no context, for memory and pools that have outlived theirs. */
CUresult driver_without_context(CUresult (*function)(void *), void *argument);

/* Queries an event, or else a stream, again and again for a moment. Even on an idle stream, work
 * that has just been enqueued needs that moment to finish. */
CUresult driver_poll_briefly(CUevent event, CUstream stream);

/* What the driver knows of an address. */
typedef struct DriverMemory {
    uint32_t memory; /* a CUPOOL_MEMORY_ value; CUPOOL_MEMORY_HOST if it knows nothing */
    int ordinal;
    CUdeviceptr base;
    size_t bytes;
    CUcontext context;
    CUmemoryPool pool;
} DriverMemory;

CUresult driver_describe(uint64_t address, DriverMemory *out);
