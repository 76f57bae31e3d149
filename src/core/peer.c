#include "core/peer.h"

#include "core/pool.h"

static bool can_change(const Pool *pool, int32_t ordinal) {
    return pool->provider.ops->set_access && ordinal != CUPOOL_HOST &&
           ordinal != pool->device->info.ordinal;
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
    Provider *provider = &pool->provider;
    if (can_change(pool, ordinal) &&
        !driver_ok(call, POOL_CALL(pool, provider->ops->get_access(provider, ordinal, &granted)),
                   "read the pool's access"))
        return false;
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
    pool->used_elsewhere = true;
    if (!result)
        result =
            DEVICE_CALL(device, pool->provider.ops->set_access(&pool->provider, ordinal, grant));
    return driver_ok(call, result, "set the pool's access");
}
