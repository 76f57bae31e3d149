#include "pool.h"

#include "stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_QUEUE_SHARE 8

static _Atomic uint64_t last_id;

/* ---- Settings ---- */

static uint64_t amount(uint64_t option, uint64_t by_default) {
    return option == 0 ? by_default : option == CUPOOL_KEEP_NONE ? 0 : option;
}

/* The inverse, so that what is read back can be set again. */
static uint64_t option_for(uint64_t bytes) {
    return bytes ? bytes : CUPOOL_KEEP_NONE;
}

static CUresult set_source(Pool *pool, uint64_t threshold, uint64_t max_idle, uint32_t flags) {
    CUresult result = CUDA_SUCCESS;
    if (pool->store.source->configure)
        POOL_CALL(result, pool,
                  pool->store.source->configure(&pool->store,
                                                threshold < max_idle ? threshold : max_idle,
                                                flags & REUSE_FLAGS));
    return result;
}

static bool apply(Call *call, Pool *pool, const cupool_pool_options *options) {
    uint64_t threshold = amount(options->release_threshold, UINT64_MAX);
    uint64_t max_idle = amount(options->max_idle_bytes, UINT64_MAX);
    CUresult result = set_source(pool, threshold, max_idle, options->flags);
    if (result) {
        set_source(pool, pool->release_threshold, pool->max_idle_bytes, pool->flags);
        return driver_ok(call, result, "configure the pool");
    }
    lock_take(&world);
    pool->flags = options->flags | (pool->direct ? CUPOOL_POOL_DIRECT : 0);
    pool->release_threshold = threshold;
    pool->max_idle_bytes = max_idle;
    pool->max_queued_bytes =
        amount(options->max_queued_bytes, pool->device->info.total_bytes / DEFAULT_QUEUE_SHARE);
    lock_drop(&world);
    return true;
}

/* Under world. */
static void schedule_streams(Call *call, Pool *pool) {
    LIST_FOR_EACH (Arena, arena, &pool->arenas) {
        lock_take(&arena->stream->lock);
        stream_schedule(call, arena->stream);
        lock_drop(&arena->stream->lock);
    }
}

bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options) {
    if ((options->flags & CUPOOL_POOL_DIRECT) && !pool->direct)
        return FAIL(call, INVALID_ARGUMENT,
                    "pool \"%s\" is cached, and its mode cannot change; create a direct pool",
                    pool->name);
    if (options->name && strcmp(options->name, pool->name) != 0)
        return FAIL(call, INVALID_ARGUMENT,
                    "the name of pool \"%s\" cannot change; leave the name null", pool->name);
    if (!apply(call, pool, options))
        return false;
    lock_take(&world);
    schedule_streams(call, pool);
    lock_drop(&world);
    return true;
}

void pool_describe(const Pool *pool, cupool_pool_info *info) {
    info->flags = pool->flags;
    info->id = pool->id;
    info->release_threshold = option_for(pool->release_threshold);
    info->max_idle_bytes = option_for(pool->max_idle_bytes);
    info->max_queued_bytes = option_for(pool->max_queued_bytes);
    info->ordinal = pool->device->info.ordinal;
    info->memory = pool->store.source->memory;
    memcpy(info->name, pool->name, sizeof info->name);
}

/* ---- Opening and closing ---- */

static bool read_direct_setting(Call *call, bool *direct) {
    const char *value = getenv("CUPOOL_DIRECT");
    *direct = value && strcmp(value, "1") == 0;
    if (*direct || !value || !*value || strcmp(value, "0") == 0)
        return true;
    return FAIL(call, INVALID_ARGUMENT, "CUPOOL_DIRECT is \"%.40s\"; set it to 1 or 0, or unset it",
                value);
}

static Pool *new_record(Call *call, Device *device, const cupool_pool_options *options) {
    bool direct;
    if (!(device->info.features & CUPOOL_FEATURE_POOLS)) {
        call_fail(call, CUPOOL_ERROR_NOT_SUPPORTED,
                  "GPU %d (%s) has no stream-ordered memory pools; use another GPU, or CUPOOL_HOST",
                  device->info.ordinal, device->info.name);
        return NULL;
    }
    if (!read_direct_setting(call, &direct))
        return NULL;
    Pool *pool = os_record_alloc(sizeof *pool);
    if (!pool) {
        (void)FAIL_NO_RECORD(call);
        return NULL;
    }
    pool->device = device;
    pool->id = ++last_id;
    pool->users = 1;
    pool->direct = direct || (options->flags & CUPOOL_POOL_DIRECT);
    pool->store.source = device_is_gpu(device) ? &device_source : &host_source;
    pool->max_idle_bytes = UINT64_MAX;
    pool->max_queued_bytes = device->info.total_bytes / DEFAULT_QUEUE_SHARE;
    (void)snprintf(pool->name, sizeof pool->name, "%s", options->name ? options->name : "unnamed");
    return pool;
}

static CUresult destroy_store(void *store) {
    return ((Store *)store)->source->destroy(store);
}

static void discard(Pool *pool) {
    Device *device = pool->device;
    CUresult result = CUDA_SUCCESS;
    if (pool->owned && pool->store.source->destroy) {
        result = device_check(device);
        if (!result)
            DEVICE_CALL(result, device, destroy_store(&pool->store));
    }
    if (result && device->lost)
        driver_without_context(destroy_store, &pool->store);
    os_record_free(pool);
}

/* Under world. */
static void enlist(Pool *pool) {
    list_append(&pool->device->pools, &pool->link);
    pool->device->refs++;
}

static Pool *build(Call *call, Device *device, const cupool_pool_options *options) {
    Pool *pool = new_record(call, device, options);
    if (!pool)
        return NULL;
    CUresult result = CUDA_SUCCESS;
    if (pool->store.source->create)
        DEVICE_CALL(result, device, pool->store.source->create(&pool->store, device->info.ordinal));
    pool->owned = !result;
    if (driver_ok(call, result, "create a pool") && apply(call, pool, options))
        return pool;
    discard(pool);
    return NULL;
}

Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options) {
    Pool *pool = build(call, device, options);
    if (pool) {
        lock_take(&world);
        enlist(pool);
        lock_drop(&world);
    }
    return pool;
}

static CUresult inspect(Pool *pool, CUmemAccess_flags *access, CUmemoryPool *driver_default) {
    CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, pool->device->info.ordinal};
    uint64_t threshold = 0;
    uint32_t flags = CUPOOL_POOL_DIRECT;
    CUresult result = driver.cuMemPoolGetAccess(access, pool->store.native, &here);
    if (!result)
        result = driver.cuDeviceGetDefaultMemPool(driver_default, pool->device->native);
    if (!result)
        result = device_source_settings(&pool->store, &threshold, &flags);
    pool->release_threshold = threshold;
    pool->flags = flags;
    return result;
}

/* Under world. */
static bool is_owned(CUmemoryPool native) {
    LIST_FOR_EACH (Device, device, &devices) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->owned && pool->store.native == native)
                return true;
    }
    return false;
}

static bool enlist_wrapped(Call *call, Pool *pool, bool owned) {
    CUmemAccess_flags access = 0;
    CUmemoryPool driver_default = NULL;
    CUresult result;
    DEVICE_CALL(result, pool->device, inspect(pool, &access, &driver_default));
    if (!driver_ok(call, result, "inspect the driver pool"))
        return false;
    if (access != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return FAIL(call, WRONG_DEVICE,
                    "GPU %d cannot use this driver pool's memory; wrap it on its own device",
                    pool->device->info.ordinal);
    if (owned && pool->store.native == driver_default)
        return FAIL(call, OWNERSHIP,
                    "the driver's default pool cannot be destroyed; pass CUPOOL_BORROWED");
    lock_take(&world);
    bool taken = owned && is_owned(pool->store.native);
    if (!taken) {
        pool->owned = owned;
        enlist(pool);
    }
    lock_drop(&world);
    return !taken ||
           FAIL(call, OWNERSHIP,
                "cupool already owns this driver pool; use cupool_share, or pass CUPOOL_BORROWED");
}

Pool *pool_wrap(Call *call, Device *device, CUmemoryPool native, bool owned,
                const cupool_pool_options *options, bool configure) {
    Pool *pool = new_record(call, device, options);
    if (!pool)
        return NULL;
    pool->store.native = native;
    pool->direct = pool->wrapped = true;
    if (!enlist_wrapped(call, pool, owned)) {
        discard(pool);
        return NULL;
    }
    if (!configure || apply(call, pool, options))
        return pool;
    lock_take(&world);
    pool->owned = false;
    lock_drop(&world);
    pool_drop_user(call, pool);
    return NULL;
}

void pool_add_user(Pool *pool) {
    pool->users++;
    pool->closed = false;
}

/* Adds a user to the device's default pool, which fresh becomes if there is none. */
static Pool *join_default(Device *device, Pool *fresh) {
    lock_take(&world);
    if (!device->default_pool) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->is_default)
                pool_add_user(device->default_pool = pool);
    }
    if (!device->default_pool && fresh) {
        fresh->is_default = true;
        enlist(device->default_pool = fresh);
    }
    Pool *pool = device->default_pool;
    if (pool)
        pool_add_user(pool);
    lock_drop(&world);
    return pool;
}

Pool *pool_default(Call *call, Device *device) {
    Pool *pool = join_default(device, NULL);
    if (pool)
        return pool;
    Pool *fresh = build(call, device, &(cupool_pool_options){.name = "default"});
    if (!fresh)
        return NULL;
    pool = join_default(device, fresh);
    if (pool != fresh)
        discard(fresh);
    return pool;
}

/* Drops world. */
static void destroy_if_unused(Pool *pool) {
    Device *device = pool->device;
    bool gone = !pool->users && !pool->refs;
    if (gone)
        list_remove(&device->pools, &pool->link);
    lock_drop(&world);
    if (gone) {
        discard(pool);
        device_drop_ref(device);
    }
}

void pool_drop_user(Call *call, Pool *pool) {
    lock_take(&world);
    if (--pool->users == 0) {
        pool->closed = true;
        schedule_streams(call, pool);
    }
    destroy_if_unused(pool);
}

void pool_drop_ref(Pool *pool) {
    lock_take(&world);
    pool->refs--;
    destroy_if_unused(pool);
}
