#include "device.h"

#include "pool.h"
#include "reclaim.h"
#include "remnant.h"
#include "settle.h"
#include "stream.h"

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

Device *device_find(int32_t ordinal) {
    lock_take(&world);
    Device *device = LIST_FIRST(Device, &devices);
    while (device && (device->info.ordinal != ordinal || device_check(device)))
        device = LIST_NEXT(Device, device);
    if (device)
        device->refs++;
    lock_drop(&world);
    return device;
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
        bool exists = stream_is_sure_to_exist(stream);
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

void device_destroy(Device *device) {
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
        /* Pools outlive a context. */
        remnants_finish(NULL, AWAIT_NONE);
    }
    spares_forget(&device->spares);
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

/* Ending a context waits for its work, and so does freeing spares in one that goes on. So such a
 * device goes back on the list until a later open. */
static void destroy_unless_busy(Device *device) {
    CUresult result = CUDA_SUCCESS;
    bool sound = !device_check(device);
    if (sound && !device->owned && spares_exist(&device->spares))
        result = CUDA_ERROR_NOT_READY;
    else if (sound && (device->owned || device->retained))
        DEVICE_CALL(result, device, poll_for_work(device));
    if (result != CUDA_ERROR_NOT_READY) {
        device_destroy(device);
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

/* Adds a ref to the next closed device, by address. */
static Device *next_closed(uintptr_t after) {
    Device *next = NULL;
    lock_take(&world);
    LIST_FOR_EACH (Device, device, &devices)
        if (!device->users && (uintptr_t)device > after &&
            (!next || (uintptr_t)device < (uintptr_t)next))
            next = device;
    if (next)
        next->refs++;
    lock_drop(&world);
    return next;
}

void devices_finish_closed(Call *call) {
    settle_strays(call, UINT32_MAX);
    settle_scheduled(call);
    uintptr_t after = 0;
    for (Device *device; process_is_running() && (device = next_closed(after));) {
        after = (uintptr_t)device;
        reclaim_slow_frees(call, device);
        device_drop_ref(device);
    }
    remnants_finish(NULL, AWAIT_SHAREABLE);
}

void device_drop_user(Call *call, Device *device) {
    lock_take(&world);
    if (--device->users) {
        lock_drop(&world);
        return;
    }
    Pool *pools[OWN_POOLS];
    for (OwnPool role = 0; role < OWN_POOLS; role++) {
        pools[role] = device->own_pools[role];
        device->own_pools[role] = NULL;
    }
    Stream *stream = device->default_stream;
    device->default_stream = NULL;
    device->refs++;
    lock_drop(&world);

    for (OwnPool role = 0; role < OWN_POOLS; role++)
        if (pools[role])
            pool_drop_user(call, pools[role]);
    if (stream)
        stream_drop_user(call, stream);
    settle_strays(call, UINT32_MAX);
    device_drop_ref(device);
}
