#include "core/gpu_timeline.h"

#include "base/process.h"
#include "core/stream.h"

#include <stdlib.h>

/* Completes an epoch. It clears is_awaited, and the drains that it schedules set that again if some
 * stream still needs this timeline. */
static void complete(Call *call, Device *device, uint64_t epoch) {
    uint64_t before = device->gpu.completed_epoch;
    while (before < epoch &&
           !atomic_compare_exchange_weak(&device->gpu.completed_epoch, &before, epoch))
        continue;
    device->gpu.is_awaited = false;
    streams_schedule_awaited(call, UINT32_MAX);
}

bool gpu_note_capture(Device *device) {
    if (!device->gpu.announced_captures)
        device->gpu.had_unannounced_capture = true;
    bool announced_here = false;
    lock_take(&table_lock);
    LIST_FOR_EACH (Announcement, announcement, &device->gpu.announcements)
        announced_here |= announcement->thread == thread_serial();
    lock_drop(&table_lock);
    return announced_here;
}

Announcement *announcement_create(Call *call, Device *device) {
    Announcement *announcement = call_alloc(call, sizeof *announcement);
    if (!announcement)
        return NULL;
    *announcement = (Announcement){.device = device, .thread = thread_serial(), .users = 1};
    WITH_LOCK (&registry_lock)
        device->refs++;
    WITH_LOCK (&table_lock)
        list_append(&device->gpu.announcements, &announcement->link);
    mutex_take(&device->gpu.mutex);
    device->gpu.announced_captures++;
    os_mutex_drop(&device->gpu.mutex);
    return announcement;
}

void announcement_drop_user(Announcement *announcement) {
    if (--announcement->users)
        return;
    Device *device = announcement->device;
    WITH_LOCK (&table_lock)
        list_remove(&device->gpu.announcements, &announcement->link);
    device->gpu.announced_captures--;
    os_record_free(announcement);
    device_drop_ref(device);
}

/* Under the mutex. */
static bool may_record(Call *call, Device *device) {
    if (!driver.cuCtxRecordEvent || device->gpu.announced_captures)
        return false;
    bool capturing = device_is_capturing(call, device, true);
    if (capturing)
        gpu_note_capture(device);
    return !capturing;
}

CUresult gpu_record(Call *call, Device *device, CUevent event, bool *recorded) {
    CUresult result = CUDA_SUCCESS;
    mutex_take(&device->gpu.mutex);
    *recorded = may_record(call, device);
    if (*recorded)
        result = DEVICE_CALL(device, driver.cuCtxRecordEvent(device->context, event));
    os_mutex_drop(&device->gpu.mutex);
    return result;
}

/* Under the mutex. */
static bool has_fence(Device *device) {
    CUevent fence = device->gpu.fence;
    if (!fence && !DEVICE_CALL(device, driver.cuEventCreate(&fence, CU_EVENT_DISABLE_TIMING)))
        device->gpu.fence = fence;
    return device->gpu.fence != NULL;
}

bool gpu_fence(Call *call, Device *device) {
    GpuTimeline *gpu = &device->gpu;
    mutex_take(&gpu->mutex);
    bool fenced = gpu_is_fenced(device);
    if (!fenced && !gpu->had_unannounced_capture && may_record(call, device) && has_fence(device)) {
        uint64_t epoch = device_next_epoch(device);
        CUresult result = DEVICE_CALL(device, driver.cuCtxRecordEvent(device->context, gpu->fence));
        fenced = !result;
        if (fenced)
            gpu->fenced_epoch = epoch;
        else if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
            gpu_note_capture(device);
    }
    os_mutex_drop(&gpu->mutex);
    return fenced;
}

/* If another thread records the fence again meanwhile, it still comes after the epoch read here. */
CUresult gpu_advance(Call *call, Device *device, FenceWait wait) {
    uint64_t epoch = device->gpu.fenced_epoch;
    if (epoch <= device->gpu.completed_epoch)
        return CUDA_SUCCESS;
    CUresult result = DEVICE_CALL(device, driver_ask_event(device->gpu.fence, wait));
    if (!result)
        complete(call, device, epoch);
    return result;
}

CUresult gpu_wait(Call *call, Device *device) {
    uint64_t epoch = device_next_epoch(device);
    CUresult result = DEVICE_CALL(device, driver_wait_for_gpu());
    if (!result)
        complete(call, device, epoch);
    return result;
}
