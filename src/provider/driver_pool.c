/* GPU memory, from a driver pool. */
#include "driver/driver.h"
#include "provider/provider.h"

static const struct {
    CUmemPool_attribute attribute;
    uint32_t off_flag;
} policies[] = {
    {CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, CUPOOL_POOL_NO_EVENT_REUSE},
    {CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE},
    {CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, CUPOOL_POOL_NO_INTERNAL_REUSE},
};

#define POLICIES (sizeof policies / sizeof *policies)

static CUresult get(Provider *provider, CUmemPool_attribute attribute, void *value) {
    return driver.cuMemPoolGetAttribute(provider->native, attribute, value);
}

CUresult driver_pool_get_access(Provider *provider, int ordinal, bool *granted) {
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    CUresult result = driver.cuMemPoolGetAccess(&flags, provider->native, &location);
    *granted = flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return result;
}

CUresult driver_pool_set_access(Provider *provider, int ordinal, bool granted) {
    CUmemAccessDesc wanted = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                              granted ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                      : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return driver.cuMemPoolSetAccess(provider->native, &wanted, 1);
}

CUresult driver_pool_withdraw_grants(Provider *provider) {
    CUresult result = CUDA_SUCCESS;
    for (int peer = 0; peer < driver.device_count; peer++) {
        bool granted = false;
        if (peer != provider->ordinal && !driver_pool_get_access(provider, peer, &granted) &&
            granted)
            result = driver_pool_set_access(provider, peer, false);
    }
    return result;
}

static CUresult create(Provider *provider, int ordinal) {
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    if (provider->shareable)
        props.handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUresult result = driver.cuMemPoolCreate(&provider->native, &props);
    if (!result)
        driver_pool_withdraw_grants(provider);
    return result;
}

CUresult driver_pool_destroy(Provider *provider) {
    driver_pool_withdraw_grants(provider);
    return driver.cuMemPoolDestroy(provider->native);
}

static CUresult configure(Provider *provider, uint64_t threshold, uint32_t reuse_flags) {
    CUresult result = driver.cuMemPoolSetAttribute(provider->native,
                                                   CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    for (size_t i = 0; i < POLICIES && !result; i++) {
        int on = !(reuse_flags & policies[i].off_flag);
        result = driver.cuMemPoolSetAttribute(provider->native, policies[i].attribute, &on);
    }
    return result;
}

CUresult driver_pool_settings(Provider *provider, uint64_t *threshold, uint32_t *reuse_flags) {
    CUresult result = get(provider, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold);
    for (size_t i = 0; i < POLICIES && !result; i++) {
        int on = 1;
        result = get(provider, policies[i].attribute, &on);
        *reuse_flags |= on ? 0 : policies[i].off_flag;
    }
    return result;
}

static CUresult alloc_memory(Provider *provider, uint64_t *bytes, CUstream stream,
                             uint64_t *address) {
    CUdeviceptr ptr = 0;
    if (!provider->has_had_memory)
        provider->has_had_memory = true;
    CUresult result = driver.cuMemAllocFromPoolAsync(&ptr, *bytes, provider->native, stream);
    *address = ptr;
    return result;
}

/* Without a stream this uses cuMemFree, which needs no context. That is the last resort, since the
 * driver pool then goes on counting the memory as used. */
static CUresult free_memory(Provider *provider, uint64_t address, uint64_t bytes, CUstream stream) {
    (void)provider;
    (void)bytes;
    return stream ? driver.cuMemFreeAsync(address, stream) : driver.cuMemFree(address);
}

static CUresult trim(Provider *provider, uint64_t keep_bytes) {
    return driver.cuMemPoolTrimTo(provider->native, keep_bytes);
}

static CUresult measure(Provider *provider, ProviderUsage *usage) {
    CUresult result = get(provider, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &usage->reserved);
    if (!result)
        result = get(provider, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &usage->peak);
    if (!result)
        result = get(provider, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &usage->used);
    usage->peak = max_u64(usage->peak, usage->reserved);
    return result;
}

static CUresult reset_peak(Provider *provider) {
    uint64_t zero = 0;
    return driver.cuMemPoolSetAttribute(provider->native, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &zero);
}

const ProviderOps driver_pool_ops = {.memory = CUPOOL_MEMORY_DEVICE,
                                     .remaps = true,
                                     .stream_ordered = true,
                                     .create = create,
                                     .destroy = driver_pool_destroy,
                                     .configure = configure,
                                     .alloc = alloc_memory,
                                     .free = free_memory,
                                     .trim = trim,
                                     .measure = measure,
                                     .reset_peak = reset_peak,
                                     .get_access = driver_pool_get_access,
                                     .set_access = driver_pool_set_access};
