#include "device.h"

#include "pool.h"
#include "reclaim.h"
#include "settle.h"
#include "stream.h"

#include <stdio.h>

List devices;

CUresult device_note(Device *device, CUresult result) {
    CUresult none = CUDA_SUCCESS;
    if (result == CUDA_ERROR_DEINITIALIZED)
        process_state = PROCESS_EXITING;
    else if (driver_error_is_fatal(result))
        atomic_compare_exchange_strong(&device->lost, &none, result);
    return result;
}

static CUresult check_context(const Device *device) {
    unsigned long long id;
    CUresult result = driver.cuCtxGetId(device->context, &id);
    return !result && id != device->context_id ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
}

CUresult device_check(Device *device) {
    if (!device_is_gpu(device))
        return CUDA_SUCCESS;
    CUresult result = device->lost;
    if (LIKELY(!result))
        result = check_context(device);
    return result ? device_note(device, result) : CUDA_SUCCESS;
}

bool driver_ok(Call *call, CUresult result, const char *action) {
    if (result)
        driver_fail(call, result, action);
    return !result;
}

bool device_ready(Call *call, Device *device) {
    return driver_ok(call, device_check(device), "use the device");
}

bool device_measure(Call *call, Device *device, uint64_t *free_bytes, uint64_t *total_bytes) {
    if (!device_is_gpu(device)) {
        os_memory_measure(free_bytes, total_bytes);
        return true;
    }
    size_t available = 0;
    size_t total = 0;
    CUresult result;
    DEVICE_CALL(result, device, driver.cuMemGetInfo(&available, &total));
    if (!driver_ok(call, result, "read the device's free memory"))
        return false;
    *free_bytes = available;
    *total_bytes = total;
    return true;
}

bool device_is_capturing(Call *call, Device *device) {
    if (call->stream && call->stream->device == device && call->access == ACCESS_CAPTURED)
        return true;
    /* The legacy stream speaks for every blocking stream, borrowed or not. */
    CUstreamCaptureStatus status;
    CUresult result;
    DEVICE_CALL(result, device, driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status));
    bool capturing = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    lock_take(&world);
    LIST_FOR_EACH (Stream, stream, &device->streams) {
        lock_take(&stream->lock);
        bool exists = stream->owned;
        for (const Arena *arena = stream->arenas; arena; arena = arena->next)
            exists = exists || (stream->promised && !arena->pool->closed);
        lock_drop(&stream->lock);
        capturing = capturing || (exists && stream_is_capturing(stream));
    }
    lock_drop(&world);
    return capturing;
}

/* ---- Closing ---- */

static void destroy_private_streams(Device *device) {
    if (device->service)
        driver.cuStreamDestroy(device->service);
    if (device->shadow)
        driver.cuStreamDestroy(device->shadow);
}

static void destroy(Device *device) {
    if (device_is_gpu(device)) {
        streams_destroy_dead(device);
        bool exists = !check_context(device);
        DriverScope scope;
        driver_enter(&scope, NULL);
        if (exists && !device->lost)
            destroy_private_streams(device);
        if (device->retained)
            driver.cuDevicePrimaryCtxRelease(device->native);
        if (exists && device->owned)
            driver.cuCtxDestroy(device->context);
        driver_leave(&scope);
    }
    os_record_free(device);
}

/* With the context current. Only one that is ours alone may be fenced as a whole. */
static CUresult poll_for_work(Device *device) {
    CUevent event;
    CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result)
        return result;
    result = device->owned && driver.cuCtxRecordEvent
                 ? driver.cuCtxRecordEvent(device->context, event)
                 : driver.cuEventRecord(event, device->shadow);
    if (!result)
        result = driver_poll_briefly(event);
    driver.cuEventDestroy(event);
    return result;
}

/* Ending a context waits for its work, so a busy device goes back on the list for another day. */
static void destroy_unless_busy(Device *device) {
    CUresult result = CUDA_SUCCESS;
    if ((device->owned || device->retained) && !device_check(device))
        DEVICE_CALL(result, device, poll_for_work(device));
    if (result != CUDA_ERROR_NOT_READY) {
        destroy(device);
        return;
    }
    lock_take(&world);
    list_append(&devices, &device->link);
    lock_drop(&world);
}

void device_drop_ref(Device *device) {
    lock_take(&world);
    bool gone = --device->refs == 0 && !device->users;
    if (gone)
        list_remove(&devices, &device->link);
    lock_drop(&world);
    if (gone)
        destroy_unless_busy(device);
}

/* Finishes what releases have had to leave, on devices that no call may ever name again. */
static void finish_closed_devices(Call *call) {
    List unused = {0};
    List slow_frees = {0};
    settle_strays(call, UINT32_MAX);
    lock_take(&world);
    LIST_FOR_EACH (Device, device, &devices) {
        if (device->users || !process_is_running())
            continue;
        if (!device->refs)
            list_move(&devices, &unused, &device->link);
        reclaim_take_slow_frees(device, &slow_frees);
    }
    lock_drop(&world);
    reclaim_free_slowly(call, &slow_frees);
    LIST_FOR_EACH (Device, device, &unused)
        destroy_unless_busy(device);
}

void device_drop_user(Call *call, Device *device) {
    lock_take(&world);
    if (--device->users) {
        lock_drop(&world);
        return;
    }
    Pool *pool = device->default_pool;
    Stream *stream = device->default_stream;
    device->default_pool = NULL;
    device->default_stream = NULL;
    device->refs++;
    lock_drop(&world);

    if (pool)
        pool_drop_user(call, pool);
    if (stream)
        stream_drop_user(call, stream);
    settle_strays(call, UINT32_MAX);
    device_drop_ref(device);
}

/* ---- Opening ---- */

/* With the context current. */
static CUresult start_gpu(Device *device) {
    cupool_device_info *info = &device->info;
    int pools = 0;
    size_t total = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &info->compute_major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &info->compute_minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &pools},
    };
    CUresult result = driver.cuCtxGetDevice(&device->native);
    for (size_t i = 0; i < sizeof attributes / sizeof *attributes && !result; i++)
        result = driver.cuDeviceGetAttribute(attributes[i].value, attributes[i].attribute,
                                             device->native);
    if (!result)
        result = driver.cuDeviceGetName(info->name, sizeof info->name - 1, device->native);
    if (!result)
        result = driver.cuDeviceTotalMem(&total, device->native);
    if (!result)
        result = driver.cuStreamCreate(&device->service, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = driver.cuStreamCreate(&device->shadow, CU_STREAM_DEFAULT);
    info->ordinal = device->native;
    info->total_bytes = total;
    info->features = pools ? CUPOOL_FEATURE_POOLS : 0;
    info->driver_version = driver.version;
    return result;
}

static void start_host(cupool_device_info *info) {
    uint64_t free_bytes;
    os_memory_measure(&free_bytes, &info->total_bytes);
    info->ordinal = CUPOOL_HOST;
    info->features = CUPOOL_FEATURE_POOLS;
    info->multiprocessors = os_processor_count();
    (void)snprintf(info->name, sizeof info->name, "host");
}

static Device *create(Call *call, CUcontext context, unsigned long long id) {
    Device *device = os_record_alloc(sizeof *device);
    if (!device) {
        (void)FAIL_NO_RECORD(call);
        return NULL;
    }
    device->context = context;
    device->context_id = id;
    device->info.alignment = HEAP_UNIT;
    CUresult result = CUDA_SUCCESS;
    if (context)
        DRIVER_CALL(result, context, start_gpu(device));
    else
        start_host(&device->info);
    if (driver_ok(call, result, "open the device"))
        return device;
    destroy(device);
    return NULL;
}

/* Adds a user to the device of a context, or else to fresh, if that is not null. */
static Device *join(CUcontext context, unsigned long long id, Device *fresh) {
    Device *found = NULL;
    lock_take(&world);
    LIST_FOR_EACH (Device, device, &devices)
        if (device->context == context && device->context_id == id && !device->lost)
            found = device;
    if (!found && fresh) {
        found = fresh;
        list_append(&devices, &fresh->link);
    }
    if (found)
        found->users++;
    lock_drop(&world);
    return found;
}

static Device *open_context(Call *call, CUcontext context) {
    unsigned long long id = 0;
    if (context && !driver_ok(call, driver.cuCtxGetId(context, &id), "identify the context"))
        return NULL;
    Device *device = join(context, id, NULL);
    if (!device) {
        Device *fresh = create(call, context, id);
        if (!fresh)
            return NULL;
        device = join(context, id, fresh);
        if (device != fresh)
            destroy(fresh);
    }

    if (!stream_open_default(call, device)) {
        device_drop_user(call, device);
        return NULL;
    }
    finish_closed_devices(call);
    return device;
}

/* Sets a flag of the device, and returns what it was. */
static bool claim(bool *flag) {
    lock_take(&world);
    bool was = *flag;
    *flag = true;
    lock_drop(&world);
    return was;
}

Device *device_open(Call *call, int32_t ordinal) {
    if (ordinal == CUPOOL_HOST)
        return open_context(call, NULL);
    if (ordinal < 0) {
        call_fail(call, CUPOOL_ERROR_NO_DEVICE,
                  "there is no device %d; pass a GPU's ordinal, from 0, or CUPOOL_HOST", ordinal);
        return NULL;
    }
    if (!driver_start(call))
        return NULL;
    if (ordinal >= driver.device_count) {
        call_fail(call, CUPOOL_ERROR_NO_DEVICE,
                  "there is no GPU %d, since the driver sees %d; check CUDA_VISIBLE_DEVICES, or "
                  "open CUPOOL_HOST",
                  ordinal, driver.device_count);
        return NULL;
    }
    CUdevice native;
    CUcontext context = NULL;
    CUresult result = driver.cuDeviceGet(&native, ordinal);
    if (!result)
        result = driver.cuDevicePrimaryCtxRetain(&context, native);
    if (!driver_ok(call, result, "start the device's primary context"))
        return NULL;
    Device *device = open_context(call, context);
    if (!device || claim(&device->retained))
        driver.cuDevicePrimaryCtxRelease(native);
    return device;
}

static CUresult is_primary(const Device *device, bool *primary) {
    unsigned flags;
    int active = 0;
    CUcontext context = NULL;
    CUresult result = driver.cuDevicePrimaryCtxGetState(device->native, &flags, &active);
    if (!result && active) {
        result = driver.cuDevicePrimaryCtxRetain(&context, device->native);
        if (!result)
            driver.cuDevicePrimaryCtxRelease(device->native);
    }
    *primary = context == device->context;
    return result;
}

static bool take_ownership(Call *call, Device *device) {
    bool primary;
    if (!driver_ok(call, is_primary(device, &primary), "identify the context"))
        return false;
    if (primary)
        return FAIL(call, OWNERSHIP,
                    "a primary context is shared and cannot be owned; pass CUPOOL_BORROWED, or use "
                    "cupool_device_open");
    if (claim(&device->owned))
        return FAIL(call, OWNERSHIP,
                    "cupool already owns this context; use cupool_share, or pass CUPOOL_BORROWED");
    return true;
}

Device *device_wrap(Call *call, CUcontext context, bool owned) {
    Device *device = driver_start(call) ? open_context(call, context) : NULL;
    if (device && owned && !take_ownership(call, device)) {
        device_drop_user(call, device);
        return NULL;
    }
    return device;
}
