#include "api/device_open.h"

#include "base/process.h"
#include "core/device.h"
#include "core/fence.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/quarantine.h"
#include "free/settle.h"
#include "provider/unmaps.h"

#include <stdio.h>

/* Reads a GPU's properties, and creates the device's own streams. Its context is current. */
static CUresult start_gpu(Device *device) {
    cupool_device_info *info = &device->info;
    int pools = 0;
    int virtual_memory = 0;
    int exports_files = 0;
    int concurrent_managed_access = 0;
    int registered_address = 0;
    int max_pitch = 0;
    size_t total = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &info->compute_major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &info->compute_minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &pools},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &virtual_memory},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, &exports_files},
        {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, &concurrent_managed_access},
        {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, &registered_address},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, &max_pitch},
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
        result = driver.cuDeviceGetUuid(&device->uuid, device->native);
    if (!result)
        result = driver.cuStreamCreate(&device->free_stream, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = driver.cuStreamCreate(&device->legacy_proxy, CU_STREAM_DEFAULT);
    device->max_pitch = (uint64_t)max_pitch;
    info->ordinal = device->native;
    device->free_bytes = info->total_bytes = total;
    info->features = pools ? CUPOOL_FEATURE_POOLS : 0;
    device->has_virtual_memory = virtual_memory;
    device->can_export_pages = OS_SHARES_POOLS && exports_files;
    device->has_concurrent_managed_access = concurrent_managed_access;
    device->can_use_registered_address = registered_address;
    info->driver_version = driver.version;
    return result;
}

static void start_host(Device *device) {
    cupool_device_info *info = &device->info;
    info->total_bytes = device->host_bytes;
    device->gpu.completed_epoch = UINT64_MAX;
    info->ordinal = CUPOOL_HOST;
    info->features = CUPOOL_FEATURE_POOLS;
    info->multiprocessors = os_processor_count();
    (void)snprintf(info->name, sizeof info->name, "host");
}

static Device *create(Call *call, CUcontext context, unsigned long long id) {
    Device *device = call_alloc(call, sizeof *device);
    if (!device)
        return NULL;
    device->context = context;
    device->context_id = id;
    device->info.alignment = HEAP_UNIT;
    device->epoch = device->gpu.completed_epoch = 1;
    device_prepare_cleanup(device);
    uint64_t free_bytes;
    os_memory_measure(&free_bytes, &device->host_bytes);
    lock_count_processors();
    if (!context)
        start_host(device);
    if (!context || driver_ok(call, DRIVER_CALL(context, start_gpu(device)), "open the device"))
        return device;
    device_destroy(device);
    return NULL;
}

/* Adds a user to a context's device. If it has none, this registers and uses fresh, which may be
 * null. */
static Device *find_or_register(CUcontext context, unsigned long long id, Device *fresh) {
    Device *found = NULL;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, device, &devices)
        if (device->context == context && device->context_id == id && !device->lost)
            found = device;
    if (!found && fresh) {
        found = fresh;
        list_append(&devices, &fresh->link);
    }
    if (found)
        found->users++;
    lock_drop(&registry_lock);
    return found;
}

Device *device_finish_opening(Call *call, Device *device) {
    if (stream_open_default(call, device))
        return device;
    device_drop_user(call, device);
    return NULL;
}

static Device *open_context(Call *call, CUcontext context) {
    unsigned long long id = 0;
    if (context && !driver_ok(call, driver.cuCtxGetId(context, &id), "identify the context"))
        return NULL;
    Device *device = find_or_register(context, id, NULL);
    Device *fresh = device ? NULL : create(call, context, id);
    if (fresh && (device = find_or_register(context, id, fresh)) != fresh)
        device_destroy(fresh);
    if (!device || !device_finish_opening(call, device))
        return NULL;
    fences_stock(device);
    /* Releases may have left work on closed devices, which no call will ever name again. */
    drain_schedule_all(call);
    drain_scheduled(call);
    settle_closed_devices(call);
    quarantines_empty_closed(call);
    drain_scheduled(call);
    settle_closed_devices(call);
    if (process_is_running()) {
        devices_queue_closed();
        cleanup_run(call, NULL, AT_OPEN);
        unmaps_finish();
    }
    return device;
}

bool device_check_ordinal(Call *call, int32_t ordinal) {
    if (ordinal == CUPOOL_HOST)
        return true;
    if (ordinal < 0)
        return FAIL(call, NO_DEVICE,
                    "there is no device %d; pass a GPU's ordinal, from 0, or CUPOOL_HOST", ordinal);
    return driver_start(call) &&
           (ordinal < driver.device_count ||
            FAIL(call, NO_DEVICE,
                 "there is no GPU %d, since the driver sees %d; check CUDA_VISIBLE_DEVICES, or "
                 "open CUPOOL_HOST",
                 ordinal, driver.device_count));
}

Device *device_open(Call *call, int32_t ordinal) {
    if (ordinal == CUPOOL_HOST)
        return open_context(call, NULL);
    if (!device_check_ordinal(call, ordinal))
        return NULL;
    CUdevice native;
    CUcontext context = NULL;
    CUresult result = driver.cuDeviceGet(&native, ordinal);
    if (!result)
        result = driver.cuDevicePrimaryCtxRetain(&context, native);
    if (!driver_ok(call, result, "start the device's primary context"))
        return NULL;
    Device *device = open_context(call, context);
    /* A device retains the primary context only once, however often it is opened. */
    if (!device || atomic_exchange(&device->retained, true))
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
    if (atomic_exchange(&device->owned, true))
        return FAIL(call, OWNERSHIP,
                    "cupool already owns this context; use cupool_share, or pass CUPOOL_BORROWED");
    return true;
}

Device *device_wrap(Call *call, CUcontext context, bool owned) {
    Device *device = device_check_ordinal(call, 0) ? open_context(call, context) : NULL;
    if (!device || !owned || take_ownership(call, device))
        return device;
    device_drop_user(call, device);
    return NULL;
}

void device_drop_user(Call *call, Device *device) {
    lock_take(&registry_lock);
    if (--device->users) {
        lock_drop(&registry_lock);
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
    lock_drop(&registry_lock);

    for (OwnPool role = 0; role < OWN_POOLS; role++)
        if (pools[role])
            pool_drop_holder(call, pools[role]);
    if (stream)
        stream_drop_user(call, stream);
    drain_schedule_all(call);
    device_drop_ref(device);
}
