#include "core/device.h"

#include "base/process.h"
#include "core/event.h"
#include "core/fence.h"

List devices;

CUresult device_check_result(Device *device, CUresult result) {
    CUresult none = CUDA_SUCCESS;
    if (result == CUDA_ERROR_DEINITIALIZED)
        process_state = PROCESS_EXITING;
    else if (driver_error_is_fatal(result))
        atomic_compare_exchange_strong(&device->lost, &none, result);
    return result;
}

CUresult device_check(Device *device) {
    if (!device_is_gpu(device) || device->lost)
        return device->lost;
    return device_check_result(device, driver_check_context(device->context, device->context_id));
}

bool device_ready(Call *call, Device *device) {
    return driver_ok(call, device_check(device), "use the device");
}

CUresult device_measure(Device *device, bool host_memory, uint64_t *free_bytes,
                        uint64_t *total_bytes) {
    if (!host_memory)
        return DEVICE_CALL(device, driver.cuMemGetInfo(free_bytes, total_bytes));
    os_memory_measure(free_bytes, total_bytes);
    return CUDA_SUCCESS;
}

bool device_is_crowded(Device *device) {
    uint64_t now = os_now_ns();
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    if (now - device->measured_at > MEASURE_LASTS_NS &&
        !device_measure(device, false, &free_bytes, &total_bytes)) {
        device->free_bytes = free_bytes;
        device->measured_at = now;
    }
    return device_was_crowded(device);
}

Device *device_find(int32_t ordinal) {
    lock_take(&registry_lock);
    Device *device = LIST_FIRST(Device, &devices);
    while (device && (device->info.ordinal != ordinal || device_check(device)))
        device = LIST_NEXT(Device, device);
    if (device)
        device->refs++;
    lock_drop(&registry_lock);
    return device;
}

/* ---- Closing ---- */

void device_destroy(Device *device) {
    if (device_is_gpu(device)) {
        cleanup_run(NULL, device, AT_TEARDOWN);
        fences_destroy(device, false);
        events_destroy_spare(device);
        bool exists = !driver_check_context(device->context, device->context_id);
        DriverScope scope;
        driver_enter(&scope, NULL);
        if (exists && !device->lost && device->free_stream)
            driver.cuStreamDestroy(device->free_stream);
        if (exists && !device->lost && device->legacy_proxy)
            driver.cuStreamDestroy(device->legacy_proxy);
        if (exists && !device->lost && device->gpu.fence)
            driver.cuEventDestroy(device->gpu.fence);
        if (device->retained)
            driver.cuDevicePrimaryCtxRelease(device->native);
        if (exists && device->owned)
            driver.cuCtxDestroy(device->context);
        driver_leave(&scope);
        /* Zombie pools outlive a context, and can go once it has. */
        cleanup_run(NULL, device, AT_TEARDOWN);
    }
    os_record_free(device);
}

/* Polls briefly for the end of the context's work. cuCtxRecordEvent covers every stream but spoils
 * every capture, so it is used only in a context that cupool owns. In any other, this follows only
 * the legacy stream. */
static CUresult poll_for_work(Device *device, CUevent event) {
    CUresult result = device->owned && driver.cuCtxRecordEvent
                          ? driver.cuCtxRecordEvent(device->context, event)
                          : driver.cuEventRecord(event, device->legacy_proxy);
    return result ? result : driver_ask_event(event, FENCE_POLL_BRIEFLY);
}

/* Destroying a device can wait for the GPU in two ways: ending its context waits for the work
 * there, and so does freeing its cached allocations. A release must not wait. So in either case the
 * device goes back on the list, and the cleanup queue tries again at a later open. It goes to the
 * front, so that a walk of the list which has just left it does not come to it again. */
static void destroy_unless_busy(Device *device) {
    /* The device has no streams left, so all of its fences are unused. */
    const Fence *fence = LIST_FIRST(Fence, &device->unused_fences);
    bool busy =
        !device_check(device) &&
        ((!device->owned && allocation_cache_has_any(&device->allocation_cache)) ||
         ((device->owned || device->retained) && fence &&
          DEVICE_CALL(device, poll_for_work(device, fence->event)) == CUDA_ERROR_NOT_READY));
    if (!busy)
        device_destroy(device);
    else
        WITH_LOCK (&registry_lock)
            list_prepend(&devices, &device->link);
}

void device_drop_ref(Device *device) {
    lock_take(&registry_lock);
    bool gone = --device->refs == 0 && !device->users;
    if (gone)
        list_remove(&devices, &device->link);
    lock_drop(&registry_lock);
    if (gone)
        destroy_unless_busy(device);
}

Device *device_next(Device *after, bool (*accepts)(Device *, const void *), const void *argument) {
    lock_take(&registry_lock);
    Device *device = after ? LIST_NEXT(Device, after) : LIST_FIRST(Device, &devices);
    while (device && !accepts(device, argument))
        device = LIST_NEXT(Device, device);
    if (device)
        device->refs++;
    lock_drop(&registry_lock);
    if (after)
        device_drop_ref(after);
    return device;
}

static bool finish_closed_device(Cleanup *item, CleanupRun run) {
    Device *device = CONTAINER_OF(Device, cleanup, item);
    cleanup_run(run.call, device, AT_SYNC);
    device_drop_ref(device);
    return true;
}

void device_evict_allocations(Device *device) {
    if (!device_check(device))
        DEVICE_CALL(device, allocation_cache_evict(&device->allocation_cache));
}

static bool clean_allocation_cache(Cleanup *item, CleanupRun run) {
    Device *device = item->device;
    if (run.occasion == AT_TEARDOWN)
        allocation_cache_forget(&device->allocation_cache);
    else
        device_evict_allocations(device);
    return !allocation_cache_has_any(&device->allocation_cache);
}

void device_prepare_cleanup(Device *device) {
    device->cleanup = (Cleanup){.run = finish_closed_device, .occasions = AT_OPEN};
    device->allocation_cache.lost = &device->lost;
    device->allocation_cache.cleanup = (Cleanup){
        .run = clean_allocation_cache, .device = device, .occasions = AT_TEARDOWN | AT_SYNC};
}

void devices_queue_closed(void) {
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, device, &devices) {
        if (!device->users && !device->cleanup.queued) {
            device->refs++;
            cleanup_add(&device->cleanup);
        }
    }
    lock_drop(&registry_lock);
}
