#include "core/pool_wrap.h"

#include "core/pool.h"
#include "core/pool_create.h"
#include "core/pool_settings.h"

#include <inttypes.h>

static CUresult inspect(Pool *pool, CUmemAccess_flags *access, CUmemoryPool *driver_default) {
    CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, pool->device->info.ordinal};
    uint64_t threshold = 0;
    uint32_t flags = CUPOOL_POOL_DIRECT;
    CUresult result = driver.cuMemPoolGetAccess(access, pool->provider.native, &here);
    if (!result)
        result = driver.cuDeviceGetDefaultMemPool(driver_default, pool->device->native);
    if (!result)
        result = driver_pool_settings(&pool->provider, &threshold, &flags);
    pool->release_threshold = threshold;
    pool->flags = flags;
    return result;
}

/* Under registry_lock. */
static bool is_owned(CUmemoryPool native) {
    LIST_FOR_EACH (Device, device, &devices) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->owned && pool->provider.native == native)
                return true;
    }
    return false;
}

static bool register_wrapped(Call *call, Pool *pool, bool owned) {
    CUmemAccess_flags access = 0;
    CUmemoryPool driver_default = NULL;
    if (!driver_ok(call, DEVICE_CALL(pool->device, inspect(pool, &access, &driver_default)),
                   "inspect the driver pool"))
        return false;
    if (access != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return FAIL(call, WRONG_DEVICE,
                    "GPU %d cannot use this driver pool's memory; wrap it on its own device",
                    pool->device->info.ordinal);
    if (owned && pool->provider.native == driver_default)
        return FAIL(call, OWNERSHIP,
                    "the driver's default pool cannot be destroyed; pass CUPOOL_BORROWED");
    lock_take(&registry_lock);
    bool taken = owned && is_owned(pool->provider.native);
    if (!taken) {
        pool->owned = owned;
        pool_register(pool);
    }
    lock_drop(&registry_lock);
    return !taken ||
           FAIL(call, OWNERSHIP,
                "cupool already owns this driver pool; use cupool_share, or pass CUPOOL_BORROWED");
}

Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure) {
    if ((options->flags & FIXED_FLAGS) || options->memory > CUPOOL_MEMORY_DEVICE)
        return FAIL_NULL(
            call, INVALID_ARGUMENT,
            "a driver pool's kind of memory was fixed when it was made; leave that out of the "
            "options");
    Pool *pool = pool_new_record(call, device, options);
    if (!pool)
        return NULL;
    pool->provider.native = native;
    pool->provider.has_had_memory = true;
    pool->direct = pool->wrapped = true;
    if (!register_wrapped(call, pool, owned)) {
        pool_discard(pool);
        return NULL;
    }
    if (!configure || pool_apply(call, pool, options))
        return pool;
    WITH_LOCK (&registry_lock)
        pool->owned = false;
    pool_drop_user(call, pool);
    return NULL;
}

/* The driver gives one value for all imports of a pool, so a process may have only one. */
static Pool *join_imported(Call *call, const Device *device, uint64_t token) {
    Pool *found = NULL;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, other, &devices) {
        LIST_FOR_EACH (Pool, pool, &other->pools)
            if (pool->provider.ops == &imported_ops && pool->token == token)
                found = pool;
    }
    if (found && found->device == device)
        pool_add_user(found);
    else if (found)
        call_fail(call, CUPOOL_ERROR_WRONG_DEVICE,
                  "this pool is already imported in another context; release it there first");
    lock_drop(&registry_lock);
    return call->status ? NULL : found;
}

Pool *pool_import(Call *call, Device *device, uint64_t token, uint64_t os_handle) {
    Pool *pool = join_imported(call, device, token);
    if (pool || call->status)
        return pool;
    for (unsigned tries = 0; closing_imports; tries++)
        os_back_off(tries);
    pool = pool_new_record(
        call, device, &(cupool_pool_options){.flags = CUPOOL_POOL_IMPORTED, .name = "imported"});
    if (!pool)
        return NULL;
    CUresult result = DEVICE_CALL(device, driver.cuMemPoolImportFromShareableHandle(
                                              &pool->provider.native, (void *)(uintptr_t)os_handle,
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    lock_take(&registry_lock);
    /* The file descriptor may be that of a pool which is already imported under another token. */
    bool mismatched = !result && is_owned(pool->provider.native);
    pool->owned = !result && !mismatched;
    pool->token = token;
    if (pool->owned)
        pool_register(pool);
    lock_drop(&registry_lock);
    if (!result && !mismatched) {
        DEVICE_CALL(device, driver_pool_withdraw_grants(&pool->provider));
        return pool;
    }
    pool_discard(pool);
    if (!driver_ok(call, result, "import the pool") && call->status != CUPOOL_ERROR_DRIVER)
        return NULL;
    call_fail(call, CUPOOL_ERROR_BAD_DESCRIPTOR,
              "file descriptor %" PRIu64 " is not this pool's; pass on the exporter's own by "
              "inheritance or over a Unix socket, since its number alone means nothing here",
              os_handle);
    call->driver_error = result;
    return NULL;
}
