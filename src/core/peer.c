#include "core/peer.h"

#include "core/pool.h"
#include "provider/pages.h"

static bool can_change(const Pool *pool, int32_t ordinal) {
    return (pool->provider.native || (pool_is_paged(pool) && ordinal < MAX_PAGE_USERS)) &&
           ordinal != CUPOOL_HOST && ordinal != pool->device->info.ordinal;
}

static bool has_fixed_access(const Pool *pool, int32_t ordinal) {
    switch (pool->provider.ops->memory) {
    case CUPOOL_MEMORY_DEVICE:
        return ordinal == pool->device->info.ordinal;
    case CUPOOL_MEMORY_HOST:
        return ordinal == CUPOOL_HOST;
    default:
        return true;
    }
}

bool peer_get_access(Call *call, Pool *pool, int32_t ordinal, uint32_t *access) {
    bool granted = has_fixed_access(pool, ordinal);
    if (can_change(pool, ordinal) && pool_is_paged(pool)) {
        granted = pages_get_access(&pool->provider) >> ordinal & 1;
    } else if (can_change(pool, ordinal)) {
        CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
        if (!driver_ok(call,
                       POOL_CALL(pool, driver.cuMemPoolGetAccess(&flags, pool->provider.native,
                                                                 &location)),
                       "read the pool's access"))
            return false;
        granted = flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    *access = granted ? CUPOOL_ACCESS_READ_WRITE : CUPOOL_ACCESS_NONE;
    return true;
}

bool peer_set_access(Call *call, Pool *pool, int32_t ordinal, uint32_t access) {
    Device *device = pool->device;
    bool grant = access == CUPOOL_ACCESS_READ_WRITE;
    if (!can_change(pool, ordinal))
        return grant == has_fixed_access(pool, ordinal) ||
               FAIL(call, NOT_SUPPORTED,
                    "device %d's access to pool \"%s\" is fixed; only another GPU's access to a "
                    "driver pool or an expandable one can change",
                    ordinal, pool->name);
    if (!device_ready(call, device))
        return false;
    CUdevice peer = 0;
    int is_peer = 0;
    CUresult result = driver.cuDeviceGet(&peer, ordinal);
    if (!result)
        result = DEVICE_CALL(device, driver.cuDeviceCanAccessPeer(&is_peer, peer, device->native));
    if (!result && !is_peer)
        return !grant || FAIL(call, NOT_SUPPORTED,
                              "GPU %d is no peer of GPU %d, so it cannot have access to pool "
                              "\"%s\"; copy the blocks across with cupool_copy",
                              ordinal, device->info.ordinal, pool->name);
    CUmemAccessDesc wanted = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                              grant ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                    : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    pool->used_elsewhere = true;
    if (!result)
        result =
            DEVICE_CALL(device, pool_is_paged(pool)
                                    ? pages_set_access(&pool->provider, ordinal, grant)
                                    : driver.cuMemPoolSetAccess(pool->provider.native, &wanted, 1));
    return driver_ok(call, result, "set the pool's access");
}
