#include "driver/driver.h"

#include "base/process.h"

#include <stdlib.h>
#include <string.h>

/* poll_briefly gives up only after both this time and this many polls. Without the count, a thread
 * that was preempted would give up after one poll. */
#define BRIEF_POLL_NS 200000
#define BRIEF_POLLS   16

_Alignas(CACHE_LINE) Driver driver;

static OsMutex starting;
static atomic_bool touched, started;

static void set_exiting(void) {
    process_state = PROCESS_EXITING;
}

static bool fail_too_old(Call *call, const char *path, const char *lack) {
    return FAIL(call, DRIVER_TOO_OLD,
                "the driver in %.300s is for CUDA %d.%d and lacks %s; install an NVIDIA driver for "
                "CUDA 12.0 or later",
                path, driver.version / 1000, driver.version % 1000 / 10, lack);
}

static bool find_calls(Call *call, const char *path) {
    static const struct {
        const char *name;
        int version;
        size_t offset;
    } calls[] = {
#define X(name, version, parameters) {#name, version, offsetof(Driver, name)},
        DRIVER_CALLS(X)
#undef X
    };
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        void *function = NULL;
        if (calls[i].version <= driver.version)
            driver.cuGetProcAddress(calls[i].name, &function, calls[i].version,
                                    CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
        if (!function && calls[i].version <= DRIVER_MIN_VERSION)
            return fail_too_old(call, path, calls[i].name);
        memcpy((char *)&driver + calls[i].offset, &function, sizeof function);
    }
    return true;
}

static bool load(Call *call) {
    const char *path = os_setting("CUPOOL_DRIVER");
    if (!path || !*path)
        path = os_driver_name;
    const char *why = "it is not a CUDA driver";
    void *library = os_library_open(path, &why);
    OsFunction get_version = library ? os_library_function(library, "cuDriverGetVersion") : NULL;
    if (!get_version)
        return FAIL(call, NO_DRIVER,
                    "could not load the CUDA driver %.250s (%.300s); install the NVIDIA driver, "
                    "name its library in CUPOOL_DRIVER, or open CUPOOL_HOST",
                    path, why);

    OsFunction get_address = os_library_function(library, "cuGetProcAddress_v2");
    memcpy(&driver.cuDriverGetVersion, &get_version, sizeof get_version);
    memcpy(&driver.cuGetProcAddress, &get_address, sizeof get_address);
    CUresult result = driver.cuDriverGetVersion(&driver.version);
    if (result) {
        call_fail(call, CUPOOL_ERROR_NO_DRIVER,
                  "%.300s gave error %d for its version, as the toolkit's stub does; install the "
                  "NVIDIA driver, or open CUPOOL_HOST",
                  path, result);
        call->driver_error = result;
        return false;
    }
    if (driver.version < DRIVER_MIN_VERSION || !get_address)
        return fail_too_old(call, path, "the stream and context ids that cupool needs");
    OsFunction get_contexts =
        driver.version >= 12050 ? os_library_function(library, "cuStreamGetCtx_v2") : NULL;
    memcpy(&driver.cuStreamGetCtx_v2, &get_contexts, sizeof get_contexts);
    return find_calls(call, path);
}

static const char *error_name(CUresult result) {
    const char *name = NULL;
    driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown error";
}

static bool initialize(Call *call) {
    touched = true;
    CUresult result = driver.cuInit(0);
    if (!result)
        result = driver.cuDeviceGetCount(&driver.device_count);
    /* Exit handlers run in reverse order, so this one runs before those that cuInit registered. */
    if (!result || result == CUDA_ERROR_NO_DEVICE)
        return atexit(set_exiting) == 0 || FAIL_NO_RECORD(call);
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        call_fail(call, CUPOOL_ERROR_FORKED,
                  "the CUDA driver will not start, as in a child forked after CUDA started; spawn "
                  "the child instead");
    else
        call_fail(call, CUPOOL_ERROR_NO_DRIVER,
                  "the CUDA driver failed to start with %s (%d); check that nvidia-smi works, or "
                  "open CUPOOL_HOST",
                  error_name(result), result);
    call->driver_error = result;
    return false;
}

bool driver_start(Call *call) {
    if (call_may_use_gpu(call) && !started) {
        mutex_take(&starting);
        if (!started)
            started = load(call) && initialize(call);
        os_mutex_drop(&starting);
    }
    return call->status == CUPOOL_OK;
}

bool driver_is_usable(void) {
    return started && driver.device_count && process_is_running();
}

bool driver_after_fork(void) {
    starting = (OsMutex){0};
    return touched;
}

bool driver_error_is_fatal(CUresult result) {
#define X(name, value) result == (name) ||
    return DRIVER_FATAL_ERRORS(X) false;
#undef X
}

bool driver_ok(Call *call, CUresult result, const char *action) {
    if (!result)
        return true;
    if (result == RESULT_NO_RECORD)
        return FAIL_NO_RECORD(call);
    cupool_status status = CUPOOL_ERROR_DRIVER;
    const char *remedy = "check the native handles and addresses passed, and the GPU's health";
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        status = CUPOOL_ERROR_DEVICE_LOST;
        remedy =
            "the context was reset or destroyed, so release its handles and open the device again";
    } else if (driver_error_is_fatal(result)) {
        status = CUPOOL_ERROR_DEVICE_LOST;
        remedy = "earlier GPU work faulted and the context cannot recover, so release its handles "
                 "and restart the process";
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        status = CUPOOL_ERROR_OUT_OF_MEMORY;
        remedy = "free some GPU memory and retry";
    } else if (result == CUDA_ERROR_NOT_SUPPORTED) {
        status = CUPOOL_ERROR_NOT_SUPPORTED;
        remedy = "this GPU or system lacks the feature, so do without it";
    } else if (result == CUDA_ERROR_DEINITIALIZED) {
        status = CUPOOL_ERROR_EXITING;
        remedy = "finish GPU work before exit";
    } else if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
               result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
        remedy = "end the graph capture first";
    }
    call_fail(call, status, "could not %s: the driver gave %s (%d); %s", action, error_name(result),
              result, remedy);
    call->driver_error = result;
    return false;
}

CUresult driver_check_context(CUcontext context, unsigned long long context_id) {
    unsigned long long id;
    CUresult result = driver.cuCtxGetId(context, &id);
    return !result && id != context_id ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
}

CUresult driver_enter(DriverScope *scope, CUcontext context) {
    *scope = (DriverScope){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current = context;
    CUresult result = context ? driver.cuCtxGetCurrent(&current) : CUDA_SUCCESS;
    if (result || current != context) {
        result = driver.cuCtxPushCurrent(context);
        scope->pushed = !result;
    }
    if (!result)
        result = driver.cuThreadExchangeStreamCaptureMode(&scope->mode);
    scope->relaxed = !result && scope->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return result;
}

void driver_leave(DriverScope *scope) {
    CUcontext popped;
    if (scope->relaxed)
        driver.cuThreadExchangeStreamCaptureMode(&scope->mode);
    if (scope->pushed)
        driver.cuCtxPopCurrent(&popped);
}

typedef struct OpenCall {
    DriverScope scope;
    CUresult failure; /* from entering the scope, in which case the expression is skipped */
} OpenCall;

/* This thread's DRIVER_CALLs. The deepest nesting is three, in a copy between GPUs. */
static _Thread_local struct {
    OpenCall stack[8];
    unsigned depth;
} calls_here;

bool driver_call_begin(CUcontext context) {
    ASSERT_NO_LOCKS();
    OpenCall *call = &calls_here.stack[calls_here.depth++];
    call->failure = driver_enter(&call->scope, context);
    return !call->failure;
}

CUresult driver_call_end(CUresult result) {
    OpenCall *call = &calls_here.stack[--calls_here.depth];
    result = call->failure ? call->failure : result;
    driver_leave(&call->scope);
    return result;
}

typedef struct ContextlessCall {
    CUresult (*function)(void *);
    void *argument;
    CUresult result;
    atomic_bool running;
} ContextlessCall;

static void *run_contextless(void *argument) {
    ContextlessCall *call = argument;
    call->result = DRIVER_CALL(NULL, call->function(call->argument));
    call->running = false;
    return NULL;
}

/* The driver refuses every call from a thread whose current context has been destroyed. Popping
 * that context would change the caller's state, since it cannot be pushed again. So the calls are
 * retried on a new thread, which has no context. */
CUresult driver_without_context(CUresult (*function)(void *), void *argument) {
    ContextlessCall call = {.function = function, .argument = argument};
    run_contextless(&call);
    call.running = true;
    if (call.result == CUDA_ERROR_CONTEXT_IS_DESTROYED && os_thread_start(run_contextless, &call))
        for (unsigned tries = 0; call.running; tries++)
            os_back_off(tries);
    return call.result;
}

static CUresult query_event(void *event) {
    return driver.cuEventQuery(event);
}

static CUresult query_stream(void *stream) {
    return driver.cuStreamQuery(stream);
}

static CUresult poll_briefly(CUresult (*query)(void *), void *object) {
    uint64_t deadline = os_now_ns() + BRIEF_POLL_NS;
    for (unsigned polls = 0;; polls++) {
        CUresult result = query(object);
        if (result != CUDA_ERROR_NOT_READY || (polls >= BRIEF_POLLS && os_now_ns() > deadline))
            return result;
    }
}

CUresult driver_poll_stream_briefly(CUstream stream) {
    return poll_briefly(query_stream, stream);
}

CUresult driver_ask_event(CUevent event, FenceWait wait) {
    return wait == FENCE_WAIT           ? driver.cuEventSynchronize(event)
           : wait == FENCE_POLL_BRIEFLY ? poll_briefly(query_event, event)
                                        : driver.cuEventQuery(event);
}

static CUresult free_token(CUdeviceptr on_device, void *pinned) {
    return pinned ? driver.cuMemFreeHost(pinned) : driver.cuMemFree(on_device);
}

/* cuMemFree waits for the whole GPU before it frees, so this allocates one byte and frees it. If
 * the device is full, it uses cuMemFreeHost instead, which also waits but takes ten times as
 * long. */
CUresult driver_wait_for_gpu(void) {
    CUdeviceptr on_device = 0;
    void *pinned = NULL;
    CUresult result = driver.cuMemAlloc(&on_device, 1);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = driver.cuMemHostAlloc(&pinned, 1, 0);
    if (result)
        return result;
    result = free_token(on_device, pinned);
    return driver_free_may_be_retried(result) ? free_token(on_device, pinned) : result;
}

CUresult driver_describe(uint64_t address, DriverMemory *out) {
    unsigned type = 0;
    unsigned managed = 0;
    *out = (DriverMemory){0};
    CUpointer_attribute wanted[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    void *values[] = {&type,
                      &managed,
                      &out->ordinal,
                      &out->base,
                      &out->bytes,
                      (void *)&out->context,
                      (void *)&out->pool};
    /* Each attribute costs time, so ask for the memory type first. Pageable memory has no
     * others. */
    CUresult result = driver.cuPointerGetAttributes(1, wanted, values, address);
    if (!result && type)
        result = driver.cuPointerGetAttributes(sizeof wanted / sizeof *wanted - 1, wanted + 1,
                                               values + 1, address);
    if (managed)
        out->memory = CUPOOL_MEMORY_MANAGED;
    else if (type == CU_MEMORYTYPE_DEVICE)
        out->memory = CUPOOL_MEMORY_DEVICE;
    else
        out->memory = type == CU_MEMORYTYPE_HOST ? CUPOOL_MEMORY_PINNED : CUPOOL_MEMORY_HOST;
    return result;
}

CUresult driver_order_streams(CUstream from, CUcontext context, CUstream to) {
    CUevent event;
    CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result)
        return result;
    result = driver.cuEventRecord(event, from);
    if (!result)
        result = DRIVER_CALL(context, driver.cuStreamWaitEvent(to, event, 0));
    driver.cuEventDestroy(event);
    return result;
}
