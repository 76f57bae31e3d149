/* GPU memory, from a driver pool. */
#include "driver/driver.h"
#include "provider/source.h"

static const struct {
    CUmemPool_attribute attribute;
    uint32_t off_flag;
} policies[] = {
    {CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, CUPOOL_POOL_NO_EVENT_REUSE},
    {CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE},
    {CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, CUPOOL_POOL_NO_INTERNAL_REUSE},
};

#define POLICIES (sizeof policies / sizeof *policies)

static CUresult get(Store *store, CUmemPool_attribute attribute, void *value) {
    return driver.cuMemPoolGetAttribute(store->native, attribute, value);
}

static CUresult create(Store *store, int ordinal) {
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    if (store->shareable)
        props.handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return driver.cuMemPoolCreate(&store->native, &props);
}

static CUresult destroy(Store *store) {
    return driver.cuMemPoolDestroy(store->native);
}

static CUresult configure(Store *store, uint64_t threshold, uint32_t reuse_flags) {
    CUresult result =
        driver.cuMemPoolSetAttribute(store->native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    for (size_t i = 0; i < POLICIES && !result; i++) {
        int on = !(reuse_flags & policies[i].off_flag);
        result = driver.cuMemPoolSetAttribute(store->native, policies[i].attribute, &on);
    }
    return result;
}

CUresult device_source_settings(Store *store, uint64_t *threshold, uint32_t *reuse_flags) {
    CUresult result = get(store, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold);
    for (size_t i = 0; i < POLICIES && !result; i++) {
        int on = 1;
        result = get(store, policies[i].attribute, &on);
        *reuse_flags |= on ? 0 : policies[i].off_flag;
    }
    return result;
}

static CUresult take(Store *store, uint64_t *bytes, CUstream stream, uint64_t *address) {
    CUdeviceptr ptr = 0;
    CUresult result = driver.cuMemAllocFromPoolAsync(&ptr, *bytes, store->native, stream);
    *address = ptr;
    return result;
}

/* cuMemFree needs no context, but the driver goes on counting the memory as used. */
static CUresult give(Store *store, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)store;
    (void)bytes;
    return stream ? driver.cuMemFreeAsync(address, stream) : driver.cuMemFree(address);
}

static CUresult trim(Store *store, uint64_t keep_bytes) {
    return driver.cuMemPoolTrimTo(store->native, keep_bytes);
}

static CUresult measure(Store *store, StoreUsage *usage) {
    CUresult result = get(store, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &usage->reserved);
    if (!result)
        result = get(store, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &usage->peak);
    if (!result)
        result = get(store, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &usage->used);
    if (usage->peak < usage->reserved)
        usage->peak = usage->reserved;
    return result;
}

static CUresult reset_peak(Store *store) {
    uint64_t zero = 0;
    return driver.cuMemPoolSetAttribute(store->native, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &zero);
}

const Source device_source = {.memory = CUPOOL_MEMORY_DEVICE,
                              .create = create,
                              .destroy = destroy,
                              .configure = configure,
                              .take = take,
                              .give = give,
                              .trim = trim,
                              .measure = measure,
                              .reset_peak = reset_peak};
