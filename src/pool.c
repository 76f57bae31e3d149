#include "pool.h"

#include "remnant.h"
#include "settings.h"
#include "stream.h"
#include "tracer.h"

#include <inttypes.h>
#include <stdio.h>

_Atomic uint32_t closing_imports;

static _Atomic uint64_t last_id;

static bool check_kind(Call *call, const Device *device, const cupool_pool_options *options) {
    uint32_t flags = options->flags;
    uint32_t memory = options->memory;
    if (memory > CUPOOL_MEMORY_MANAGED)
        return FAIL(call, INVALID_ARGUMENT,
                    "the kind of memory is %" PRIu32 "; pass a CUPOOL_MEMORY_ value, or 0", memory);
    bool on_device = !memory || memory == CUPOOL_MEMORY_DEVICE;
    if ((flags & CUPOOL_POOL_LOCKED) && memory != CUPOOL_MEMORY_HOST &&
        (memory || device_is_gpu(device)))
        return FAIL(call, INVALID_ARGUMENT,
                    "CUPOOL_POOL_LOCKED is for host memory; set memory to CUPOOL_MEMORY_HOST");
    if ((flags & CUPOOL_POOL_PLAIN) && !on_device)
        return FAIL(call, INVALID_ARGUMENT, "CUPOOL_POOL_PLAIN is for device memory; clear it");
    if ((flags & CUPOOL_POOL_SHAREABLE) &&
        (!on_device || (flags & CUPOOL_POOL_PLAIN) || !device_is_gpu(device)))
        return FAIL(call, NOT_SUPPORTED,
                    "only a driver pool of a GPU's own memory can be shared; create one of those");
    if ((flags & CUPOOL_POOL_SHAREABLE) && !OS_SHARES_POOLS)
        return FAIL(call, NOT_SUPPORTED,
                    "pools can be shared only on Linux; clear CUPOOL_POOL_SHAREABLE");
    if (on_device && !(flags & CUPOOL_POOL_PLAIN) &&
        !(device->info.features & CUPOOL_FEATURE_POOLS))
        return FAIL(call, NOT_SUPPORTED,
                    "GPU %d (%s) has no stream-ordered memory pools; create a pool with "
                    "CUPOOL_POOL_PLAIN, which uses plain allocations",
                    device->info.ordinal, device->info.name);
    return true;
}

static const Source *source_for(const Device *device, const cupool_pool_options *options) {
    if (options->flags & CUPOOL_POOL_IMPORTED)
        return &imported_source;
    if (!device_is_gpu(device) || options->memory == CUPOOL_MEMORY_HOST)
        return options->flags & CUPOOL_POOL_LOCKED ? &locked_source : &host_source;
    if (options->memory == CUPOOL_MEMORY_PINNED)
        return &pinned_source;
    if (options->memory == CUPOOL_MEMORY_MANAGED)
        return &managed_source;
    return options->flags & CUPOOL_POOL_PLAIN ? &plain_source : &device_source;
}

Pool *pool_new_record(Call *call, Device *device, const cupool_pool_options *options) {
    bool direct;
    if (!check_kind(call, device, options) || !setting_read_switch(call, "CUPOOL_DIRECT", &direct))
        return NULL;
    tracer_start();
    Pool *pool = os_record_alloc(sizeof *pool);
    if (!pool) {
        (void)FAIL_NO_RECORD(call);
        return NULL;
    }
    bool gpu = device_is_gpu(device);
    const Source *source = source_for(device, options);
    pool->device = device;
    pool->id = ++last_id;
    pool->token = os_now_ns() ^ os_process_id() << 42 ^ pool->id << 30;
    pool->users = 1;
    pool->role = OWN_POOLS;
    pool->direct = direct || (options->flags &
                              (CUPOOL_POOL_DIRECT | CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_IMPORTED));
    pool->fixed_flags = options->flags & FIXED_FLAGS & ~(gpu ? 0 : CUPOOL_POOL_PLAIN);
    pool->store.source = source;
    pool->store.shareable = options->flags & CUPOOL_POOL_SHAREABLE;
    pool->store.cools =
        gpu && (source->memory != CUPOOL_MEMORY_DEVICE || source == &imported_source);
    pool->spill.source = gpu ? &pinned_source : &host_source;
    pool->store.spares = pool->spill.spares = &device->spares;
    pool_set_defaults(pool);
    (void)snprintf(pool->name, sizeof pool->name, "%s", options->name ? options->name : "unnamed");
    return pool;
}

static CUresult destroy_store(void *store) {
    return ((Store *)store)->source->destroy(store);
}

void pool_discard(Pool *pool) {
    Device *device = pool->device;
    CUresult result = CUDA_SUCCESS;
    bool kept = false;
    if (pool->spill.source->destroy)
        destroy_store(&pool->spill);
    if (tracer_is_on())
        tracer_reserved(pool, 0);
    if (pool->store.source->mortal) {
        destroy_store(&pool->store);
    } else if (pool->owned && pool->store.source->destroy) {
        result = device_check(device);
        if (!result)
            DEVICE_CALL(result, device,
                        pool->store.source == &device_source ? remnant_destroy_or_keep(pool, &kept)
                                                             : destroy_store(&pool->store));
    }
    if (result && device->lost)
        driver_without_context(destroy_store, &pool->store);
    if (!kept)
        os_record_free(pool);
}

void pool_enlist(Pool *pool) {
    list_append(&pool->device->pools, &pool->link);
    pool->device->refs++;
}

/* Each driver pool takes twice the card in addresses, so remnants could use them up. */
static CUresult create_store(Pool *pool) {
    Device *device = pool->device;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    for (int tries = 0; tries < 2 && result == CUDA_ERROR_OUT_OF_MEMORY; tries++) {
        remnants_finish(device, tries ? AWAIT_ALL : AWAIT_NONE);
        DEVICE_CALL(result, device, pool->store.source->create(&pool->store, device->info.ordinal));
    }
    return result;
}

static Pool *build(Call *call, Device *device, const cupool_pool_options *options) {
    Pool *pool = pool_new_record(call, device, options);
    if (!pool)
        return NULL;
    CUresult result = pool->store.source->create ? create_store(pool) : CUDA_SUCCESS;
    pool->owned = !result;
    if (driver_ok(call, result, "create a pool") && pool_apply(call, pool, options))
        return pool;
    pool_discard(pool);
    return NULL;
}

Pool *pool_create(Call *call, Device *device, const cupool_pool_options *options) {
    Pool *pool = build(call, device, options);
    if (pool) {
        lock_take(&world);
        pool_enlist(pool);
        lock_drop(&world);
    }
    return pool;
}

Pool *pool_next_rival(Pool *of, uint64_t after) {
    Pool *next = NULL;
    lock_take(&world);
    LIST_FOR_EACH (Device, device, &devices) {
        if (device_is_gpu(device) && !process_is_running())
            continue;
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->owned && pool->store.source->take && pools_are_rivals(pool, of) &&
                pool->id > after && (!next || pool->id < next->id))
                next = pool;
    }
    if (next)
        next->refs++;
    lock_drop(&world);
    return next;
}

void pool_add_user(Pool *pool) {
    pool->users++;
    pool->closed = false;
}

/* Adds a user to one of the device's own pools, which fresh becomes if there is none. */
static Pool *join_own(Device *device, OwnPool role, Pool *fresh) {
    Pool **own = &device->own_pools[role];
    lock_take(&world);
    if (!*own) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            if (pool->role == role)
                pool_add_user(*own = pool);
    }
    if (!*own && fresh)
        pool_enlist(*own = fresh);
    Pool *pool = *own;
    if (pool)
        pool_add_user(pool);
    lock_drop(&world);
    return pool;
}

Pool *pool_of_device(Call *call, Device *device, OwnPool role) {
    static const cupool_pool_options options[] = {
        [OWN_DEFAULT] = {.name = "default"},
        [OWN_PINNED] = {.name = "pinned", .memory = CUPOOL_MEMORY_PINNED},
        [OWN_RELAY] = {.name = "relay", .memory = CUPOOL_MEMORY_PINNED}};
    Pool *pool = join_own(device, role, NULL);
    if (pool)
        return pool;
    Pool *fresh = build(call, device, &options[role]);
    if (!fresh)
        return NULL;
    fresh->role = role;
    /* The CPU touches a relay's blocks only in their stream's order. */
    if (role == OWN_RELAY)
        fresh->store.cools = fresh->direct = false;
    pool = join_own(device, role, fresh);
    if (pool != fresh)
        pool_discard(fresh);
    return pool;
}

/* Drops world. */
static void destroy_if_unused(Pool *pool) {
    Device *device = pool->device;
    bool gone = !pool->users && !pool->refs;
    bool imported = pool->store.source == &imported_source;
    if (gone) {
        list_remove(&device->pools, &pool->link);
        closing_imports += imported;
    }
    lock_drop(&world);
    if (gone) {
        pool_discard(pool);
        closing_imports -= imported;
        device_drop_ref(device);
    }
}

void pool_drop_user(Call *call, Pool *pool) {
    lock_take(&world);
    if (--pool->users == 0) {
        pool->closed = true;
        pool_schedule_streams(call, pool);
    }
    destroy_if_unused(pool);
}

void pool_drop_ref(Pool *pool) {
    lock_take(&world);
    pool->refs--;
    destroy_if_unused(pool);
}
