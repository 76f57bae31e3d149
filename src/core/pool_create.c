/* Making and wrapping pools. */
#include "core/pool.h"

#include "base/settings.h"
#include "base/text.h"
#include "core/guard.h"
#include "core/tracer.h"
#include "core/zombie.h"
#include "provider/sanitizer.h"

#include <inttypes.h>
#include <stdlib.h>

atomic_bool prefers_expandable;

static _Atomic uint64_t last_id;

static bool check_expandable(Call *call, const Device *device, const cupool_pool_options *options) {
    const char *other = NULL;
    if ((options->flags & CUPOOL_POOL_SHAREABLE) && !device->can_export_pages)
        return FAIL(
            call, NOT_SUPPORTED,
            "this device cannot export an expandable pool's memory; clear CUPOOL_POOL_SHAREABLE");
    if (options->flags & CUPOOL_POOL_PLAIN)
        other = "CUPOOL_POOL_PLAIN";
    else if (options->flags & CUPOOL_POOL_LOCKED)
        other = "CUPOOL_POOL_LOCKED";
    else if (options->memory > CUPOOL_MEMORY_DEVICE &&
             (device_is_gpu(device) || options->memory != CUPOOL_MEMORY_HOST))
        other = options->memory == CUPOOL_MEMORY_HOST     ? "CUPOOL_MEMORY_HOST"
                : options->memory == CUPOOL_MEMORY_PINNED ? "CUPOOL_MEMORY_PINNED"
                                                          : "CUPOOL_MEMORY_MANAGED";
    if (other)
        return FAIL(
            call, INVALID_ARGUMENT,
            "CUPOOL_POOL_EXPANDABLE cannot go with %s, since an expandable pool maps device "
            "memory of its own; choose one of them",
            other);
    return !device_is_gpu(device) || device->has_virtual_memory ||
           FAIL(call, NOT_SUPPORTED,
                "GPU %d (%s) has no virtual memory management, which an expandable pool needs; "
                "clear CUPOOL_POOL_EXPANDABLE, or for the default pool unset CUPOOL_EXPANDABLE",
                device->info.ordinal, device->info.name);
}

static bool check_kind(Call *call, const Device *device, const cupool_pool_options *options) {
    uint32_t flags = options->flags;
    uint32_t memory = options->memory;
    if (memory > CUPOOL_MEMORY_MANAGED)
        return FAIL(call, INVALID_ARGUMENT,
                    "the kind of memory is %" PRIu32 "; pass a CUPOOL_MEMORY_ value, or 0", memory);
    if ((flags & CUPOOL_POOL_SHAREABLE) && !OS_SHARES_POOLS)
        return FAIL(call, NOT_SUPPORTED,
                    "pools can be shared only on Linux; clear CUPOOL_POOL_SHAREABLE");
    if (flags & CUPOOL_POOL_EXPANDABLE)
        return check_expandable(call, device, options);
    if (memory == CUPOOL_MEMORY_MANAGED && device_is_gpu(device) &&
        !device->has_concurrent_managed_access)
        return FAIL(call, NOT_SUPPORTED,
                    "GPU %d (%s) has no concurrent managed access, so the CPU would crash on a "
                    "managed block while any kernel runs; use a pool of CUPOOL_MEMORY_PINNED, or "
                    "device memory and copies",
                    device->info.ordinal, device->info.name);
    bool on_device = !memory || memory == CUPOOL_MEMORY_DEVICE;
    if ((flags & CUPOOL_POOL_LOCKED) && memory != CUPOOL_MEMORY_HOST &&
        (memory || device_is_gpu(device)))
        return FAIL(call, INVALID_ARGUMENT,
                    "CUPOOL_POOL_LOCKED is for host memory; set memory to CUPOOL_MEMORY_HOST");
    if ((flags & CUPOOL_POOL_PLAIN) && !on_device)
        return FAIL(call, INVALID_ARGUMENT, "CUPOOL_POOL_PLAIN is for device memory; clear it");
    if ((flags & CUPOOL_POOL_SHAREABLE) &&
        (!on_device || (flags & CUPOOL_POOL_PLAIN) || !device_is_gpu(device)))
        return FAIL(
            call, NOT_SUPPORTED,
            "only a GPU's own memory can be shared, and no plain pool; create another kind");
    if (on_device && !(flags & CUPOOL_POOL_PLAIN) &&
        !(device->info.features & CUPOOL_FEATURE_POOLS))
        return FAIL(call, NOT_SUPPORTED,
                    "GPU %d (%s) has no stream-ordered memory pools; create a pool with "
                    "CUPOOL_POOL_PLAIN, which uses plain allocations",
                    device->info.ordinal, device->info.name);
    return true;
}

static const ProviderOps *ops_for(const Device *device, const cupool_pool_options *options,
                                  bool direct) {
    if (options->flags & CUPOOL_POOL_IMPORTED)
        return &imported_ops;
    if (!device_is_gpu(device) || options->memory == CUPOOL_MEMORY_HOST)
        return options->flags & CUPOOL_POOL_LOCKED ? &locked_ops : &host_ops;
    if (options->memory == CUPOOL_MEMORY_PINNED)
        return &pinned_ops;
    if (options->memory == CUPOOL_MEMORY_MANAGED)
        return &managed_ops;
    /* A direct pool is meant to show compute-sanitizer each block's bounds. With pages it would see
     * only the bounds of a page, so a direct pool uses none. */
    if ((options->flags & CUPOOL_POOL_EXPANDABLE) && !direct)
        return &pages_ops;
    bool plain =
        (options->flags & CUPOOL_POOL_PLAIN) || !(device->info.features & CUPOOL_FEATURE_POOLS);
    return plain ? &plain_ops : &driver_pool_ops;
}

/* Makes only the record, which has no driver pool yet and is not registered. */
static Pool *pool_new_record(Call *call, Device *device, const cupool_pool_options *options) {
    bool direct = false;
    if (!check_kind(call, device, options) || !setting_read_switch(call, "CUPOOL_DIRECT", &direct))
        return NULL;
    tracer_start();
    Pool *pool = call_alloc(call, sizeof *pool);
    if (!pool)
        return NULL;
    bool gpu = device_is_gpu(device);
    bool shares_driver_pool =
        (options->flags & CUPOOL_POOL_SHAREABLE) && !(options->flags & CUPOOL_POOL_EXPANDABLE);
    direct = direct || shares_driver_pool ||
             (options->flags & (CUPOOL_POOL_DIRECT | CUPOOL_POOL_IMPORTED));
    const ProviderOps *ops = ops_for(device, options, direct);
    pool->device = device;
    pool->id = ++last_id;
    pool->token = os_now_ns() ^ os_process_id() << 42 ^ pool->id << 30;
    pool->users = 1;
    pool->role = OWN_POOLS;
    pool->has_no_fast_path = pool->direct = direct;
    pool->fixed_flags = options->flags & FIXED_FLAGS & ~(gpu ? 0 : CUPOOL_POOL_PLAIN);
    pool->provider.ops = ops;
    pool->provider.ordinal = device->info.ordinal;
    pool->provider.shareable = (options->flags & CUPOOL_POOL_SHAREABLE) && ops == &driver_pool_ops;
    pool->provider.exports_pages = ops == &pages_ops && device->can_export_pages;
    pool->provider.host_visible =
        gpu && (ops->memory != CUPOOL_MEMORY_DEVICE || pool_is_imported(pool));
    pool->spill.ops = gpu ? &pinned_ops : &host_ops;
    pool->provider.allocation_cache = pool->spill.allocation_cache = &device->allocation_cache;
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++)
        bins_init(&pool->idle[size_class]);
    pool_set_defaults(pool);
    text_copy(pool->name, sizeof pool->name, options->name ? options->name : "unnamed");
    return pool;
}

/* Each driver pool reserves twice the GPU's memory in addresses, so zombie pools could use them all
 * up. This waits for the zombies to go if there are many, or if cuMemPoolCreate has run out. */
static CUresult create_provider(Call *call, Pool *pool) {
    Device *device = pool->device;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    for (int tries = 0; tries < 2 && result == CUDA_ERROR_OUT_OF_MEMORY; tries++) {
        cleanup_run(call, device,
                    AT_NEW_POOL | (tries || zombie_count >= MAX_ZOMBIES ? AT_RECLAIM : 0));
        result =
            DEVICE_CALL(device, pool->provider.ops->create(&pool->provider, device->info.ordinal));
    }
    return result;
}

/* Makes the pool a checked one. Under compute-sanitizer it also makes the pool a cached one of
 * plain memory, since NVTX can describe blocks only inside memory from cuMemAlloc. */
static bool add_checker(Call *call, Pool *pool) {
    Provider *provider = &pool->provider;
    Checker *checker = pool->checker = calloc(1, sizeof *checker);
    if (!checker)
        return FAIL_NO_RECORD(call);
    checker->scratch.ops = &pinned_ops;
    checker->scratch.host_visible = true;
    checker->scratch.allocation_cache = provider->allocation_cache;
    checker->leaves_it_to_tool = device_is_gpu(pool->device) && !provider->host_visible &&
                                 !(pool->fixed_flags & CUPOOL_POOL_SHAREABLE) &&
                                 sanitizer_is_attached();
    if (checker->leaves_it_to_tool) {
        provider->ops = &plain_ops;
        provider->exports_pages = pool->direct = false;
    }
    pool->fixed_flags |= CUPOOL_POOL_CHECKED;
    pool->has_no_fast_path = true;
    any_pool_is_checked = true;
    return true;
}

static Pool *build(Call *call, Device *device, const cupool_pool_options *options, OwnPool role) {
    bool is_checked = false;
    if (role != OWN_STAGING && !setting_read_switch(call, "CUPOOL_CHECK", &is_checked))
        return NULL;
    Pool *pool = pool_new_record(call, device, options);
    if (!pool)
        return NULL;
    if ((is_checked || (options->flags & CUPOOL_POOL_CHECKED)) && !add_checker(call, pool)) {
        pool_discard(pool);
        return NULL;
    }
    CUresult result = pool->provider.ops->create ? create_provider(call, pool) : CUDA_SUCCESS;
    pool->owned = !result;
    if (driver_ok(call, result, "create a pool") && pool_apply(call, pool, options))
        return pool;
    pool_discard(pool);
    return NULL;
}

Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options) {
    Pool *pool = build(call, device, options, OWN_POOLS);
    if (pool)
        WITH_LOCK (&registry_lock)
            pool_register(pool);
    return pool;
}

/* Adds a user to the device's own pool for a role. If there is none, fresh becomes that pool. */
static Pool *join_own(Device *device, OwnPool role, Pool *fresh) {
    Pool **own = &device->own_pools[role];
    lock_take(&registry_lock);
    bool had_none = !*own;
    if (had_none) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->role == role)
                pool_add_user(*own = pool);
    }
    if (!*own && fresh)
        pool_register(*own = fresh);
    Pool *pool = *own;
    if (pool) {
        pool->holders += had_none;
        pool_add_user(pool);
    }
    lock_drop(&registry_lock);
    return pool;
}

static Pool *build_own(Call *call, Device *device, OwnPool role) {
    static const cupool_pool_options by_role[] = {
        [OWN_DEFAULT] = {.name = "default"},
        [OWN_PINNED] = {.name = "pinned", .memory = CUPOOL_MEMORY_PINNED},
        [OWN_STAGING] = {.name = "staging", .memory = CUPOOL_MEMORY_PINNED}};
    cupool_pool_options options = by_role[role];
    bool expandable = role == OWN_DEFAULT && prefers_expandable && device->has_virtual_memory;
    if (role == OWN_DEFAULT && !setting_read_switch(call, "CUPOOL_EXPANDABLE", &expandable))
        return NULL;
    options.flags = expandable ? CUPOOL_POOL_EXPANDABLE : 0;
    return build(call, device, &options, role);
}

Pool *pool_of_device(Call *call, Device *device, OwnPool role) {
    Pool *pool = join_own(device, role, NULL);
    Pool *fresh = pool ? NULL : build_own(call, device, role);
    if (!fresh)
        return pool;
    fresh->role = role;
    /* The CPU touches a staging block only in a host function, which follows the stream's order. */
    if (role == OWN_STAGING)
        fresh->provider.host_visible = fresh->has_no_fast_path = fresh->direct = false;
    pool = join_own(device, role, fresh);
    if (pool != fresh)
        pool_discard(fresh);
    return pool;
}

/* ---- Wrapping a driver pool that exists already ---- */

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
            "a driver pool's kind of memory was fixed when it was made, and it cannot be checked; "
            "leave that out of the options");
    Pool *pool = pool_new_record(call, device, options);
    if (!pool)
        return NULL;
    pool->provider.native = native;
    pool->provider.has_had_memory = true;
    pool->has_no_fast_path = pool->direct = pool->wrapped = true;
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
            if (pool_is_imported(pool) && pool->token == token)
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
