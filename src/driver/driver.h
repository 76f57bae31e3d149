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

/* Loads and initializes the driver, or fails the call. After a failure, a later call tries
 * again. */
bool driver_start(Call *call);

/* Whether code that has no open GPU device may call the driver. A driver that sees no GPU starts,
 * but answers every later call with CUDA_ERROR_NOT_INITIALIZED. */
bool driver_is_usable(void);

/* Runs in a forked child. Returns whether the parent had called cuInit. */
bool driver_after_fork(void);

/* Two CUresults of cupool's own. The first means that there was no host memory for bookkeeping, and
 * the second that the pool is paused. */
#define RESULT_NO_RECORD (-1)
#define RESULT_PAUSED    (-2)

bool driver_error_is_fatal(CUresult result);

/* Whether a free failed in a way that may be temporary. If the driver does not know the address, as
 * with the memory of a graph that never ran, there is nothing left to free. */
static inline bool driver_free_may_be_retried(CUresult result) {
    return result && result != CUDA_ERROR_INVALID_VALUE &&
           result != CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

/* Returns true for CUDA_SUCCESS. Otherwise it fails the call with the status that fits the error.
 * action completes "could not ...". */
bool driver_ok(Call *call, CUresult result, const char *action);

/* Succeeds if a context is still the one that had this id. After a device reset, a context has the
 * same address but a new id. */
CUresult driver_check_context(CUcontext context, unsigned long long context_id);

/* Driver calls are made inside a scope, which prepares the thread and later restores it. It sets
 * relaxed capture mode, since otherwise the calls could invalidate other threads' captures. It also
 * makes a context current, unless that is null. */
typedef struct DriverScope {
    CUstreamCaptureMode mode;
    bool relaxed, pushed;
} DriverScope;

/* Call driver_leave afterwards, even if driver_enter fails. */
CUresult driver_enter(DriverScope *scope, CUcontext context);
void driver_leave(DriverScope *scope);

/* Evaluates an expression inside a scope, and gives its CUresult. If the scope cannot be entered,
 * it gives that error instead. The scope is kept in a thread-local stack, so that the macro can
 * itself be an expression. */
#define DRIVER_CALL(context, expression)                                                           \
    driver_call_end(driver_call_begin(context) ? (expression) : 0)
bool driver_call_begin(CUcontext context);
CUresult driver_call_end(CUresult result);

/* Runs driver calls that need no context. It is for memory and driver pools whose context is
 * gone. */
CUresult driver_without_context(CUresult (*function)(void *), void *argument);

/* Polls a stream for about 200 microseconds. Even on an idle
 * stream, work that has just been enqueued needs a moment to finish. */
CUresult driver_poll_stream_briefly(CUstream stream);

typedef enum { FENCE_QUERY, FENCE_POLL_BRIEFLY, FENCE_WAIT } FenceWait;
CUresult driver_ask_event(CUevent event, FenceWait wait);

/* Waits for all the work that the current context has, on any stream. Unlike cuCtxSynchronize it
 * spoils no capture, but it holds up other threads' launches until it returns. */
CUresult driver_wait_for_gpu(void);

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

/* Makes `to`, a stream of `context`, wait for the work so far on `from`, a stream of the current
 * context. */
CUresult driver_order_streams(CUstream from, CUcontext context, CUstream to);
