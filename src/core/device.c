#include "core/device.h"

#include "base/process.h"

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
        device->crowded = free_bytes < total_bytes / 2;
        device->measured_at = now;
    }
    return device->crowded;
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
