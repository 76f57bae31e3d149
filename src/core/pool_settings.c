/* Checking, applying and reading back a pool's settings. */
#include "core/pool.h"

#include "core/arena.h"

#include <inttypes.h>
#include <string.h>

#define MILLION 1000000U

static uint64_t amount(uint64_t option, uint64_t by_default) {
    return option == 0 ? by_default : option == CUPOOL_KEEP_NONE ? 0 : option;
}

/* The inverse of amount, so that a setting that is read back can be set again. */
static uint64_t option_for(uint64_t bytes) {
    return bytes ? bytes : CUPOOL_KEEP_NONE;
}

static CUresult configure_provider(Pool *pool, uint64_t threshold, uint64_t max_idle,
                                   uint32_t flags) {
    if (!pool->provider.ops->configure)
        return CUDA_SUCCESS;
    return POOL_CALL(pool, pool->provider.ops->configure(
                               &pool->provider, min_u64(threshold, max_idle), flags & REUSE_FLAGS));
}

/* Under registry_lock. The arenas are counted before the limit takes effect. */
static void set_limit(Pool *pool, uint64_t limit) {
    bool counted = limit != UINT64_MAX || pool->max_idle_bytes != UINT64_MAX;
    LIST_FOR_EACH (Arena, arena, &pool->arenas)
        WITH_LOCK (&arena->stream->lock)
            arena_set_counted(arena, counted);
    pool->limit_bytes = limit;
    pool->provider.ceiling = min_u64(limit, pool->max_reserved_bytes);
}

void pool_set_defaults(Pool *pool) {
    pool->flags = pool->fixed_flags | (pool->direct ? CUPOOL_POOL_DIRECT : 0);
    pool->release_threshold = pool->max_idle_bytes = pool->limit_bytes = UINT64_MAX;
    pool->max_reserved_bytes = UINT64_MAX;
    pool->max_queued_bytes = pool_default_max_queued(pool);
    pool->spill.threshold = UINT64_MAX;
}

static bool check(Call *call, const Pool *pool, const cupool_pool_options *options) {
    uint32_t memory = pool->provider.ops->memory;
    if (options->headroom_ppm > MILLION)
        return FAIL(call, INVALID_ARGUMENT,
                    "headroom_ppm is %" PRIu32 "; pass at most 1000000, which is all of the memory",
                    options->headroom_ppm);
    if (memory == CUPOOL_MEMORY_MANAGED && (options->headroom_bytes || options->headroom_ppm))
        return FAIL(call, INVALID_ARGUMENT,
                    "managed memory takes room only as it is touched, so no headroom can be kept; "
                    "set a limit instead");
    if (options->spill_bytes && device_is_gpu(pool->device) &&
        (memory != CUPOOL_MEMORY_DEVICE || (pool->fixed_flags & CUPOOL_POOL_SHAREABLE)))
        return FAIL(call, INVALID_ARGUMENT,
                    "only device memory that is not shareable can spill; leave spill_bytes 0");
    return true;
}

bool pool_apply(Call *call, Pool *pool, const cupool_pool_options *options) {
    if (!check(call, pool, options))
        return false;
    uint64_t threshold = amount(options->release_threshold, UINT64_MAX);
    uint64_t max_idle = amount(options->max_idle_bytes, UINT64_MAX);
    CUresult result = configure_provider(pool, threshold, max_idle, options->flags);
    if (result) {
        configure_provider(pool, pool->release_threshold, pool->max_idle_bytes, pool->flags);
        return driver_ok(call, result, "configure the pool");
    }
    uint64_t total = pool_total_bytes(pool);
    uint64_t share =
        total / MILLION * options->headroom_ppm + total % MILLION * options->headroom_ppm / MILLION;
    lock_take(&registry_lock);
    pool->flags = (options->flags & ~FIXED_FLAGS) | pool->fixed_flags |
                  (pool->flags & CUPOOL_POOL_UNMARKED_STREAMS) |
                  (pool->direct ? CUPOOL_POOL_DIRECT : 0);
    pool->release_threshold = threshold;
    pool->max_idle_bytes = max_idle;
    pool->max_queued_bytes = amount(options->max_queued_bytes, pool_default_max_queued(pool));
    pool->headroom_bytes = max_u64(options->headroom_bytes, share);
    pool->set_headroom_bytes = options->headroom_bytes;
    pool->set_headroom_ppm = options->headroom_ppm;
    pool->max_reserved_bytes =
        options->max_reserved_bytes ? options->max_reserved_bytes : UINT64_MAX;
    pool->spill_bytes = options->spill_bytes;
    pool->spill.ceiling = options->spill_bytes;
    pool->spill.threshold = min_u64(min_u64(threshold, max_idle), options->spill_bytes);
    set_limit(pool, options->limit_bytes ? options->limit_bytes : UINT64_MAX);
    pool->room = 0;
    lock_drop(&registry_lock);
    return true;
}

static bool check_fixed(Call *call, const Pool *pool, const cupool_pool_options *options) {
    /* On the host device, one kind of memory stands in for all of them. */
    bool gpu = device_is_gpu(pool->device);
    if ((options->flags & FIXED_FLAGS & ~pool->fixed_flags & ~(gpu ? 0 : CUPOOL_POOL_PLAIN)) ||
        (gpu && options->memory && options->memory != pool->provider.ops->memory))
        return FAIL(
            call, INVALID_ARGUMENT,
            "pool \"%s\" has another kind of memory, which cannot change; create a new pool",
            pool->name);
    return true;
}

bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options) {
    if (pool_is_imported(pool))
        return FAIL(call, NOT_SUPPORTED,
                    "pool \"%s\" is another process's; configure it in that one", pool->name);
    if ((options->flags & CUPOOL_POOL_DIRECT) && !pool->direct)
        return FAIL(call, INVALID_ARGUMENT,
                    "pool \"%s\" is cached, and its mode cannot change; create a direct pool",
                    pool->name);
    if (options->name && strcmp(options->name, pool->name) != 0)
        return FAIL(call, INVALID_ARGUMENT,
                    "the name of pool \"%s\" cannot change; leave the name null", pool->name);
    if (!check_fixed(call, pool, options) || !pool_apply(call, pool, options))
        return false;
    WITH_LOCK (&registry_lock)
        pool_schedule_streams(call, pool);
    return true;
}

void pool_describe(const Pool *pool, cupool_pool_info *info) {
    info->flags = pool->flags;
    info->id = pool->id;
    info->release_threshold = option_for(pool->release_threshold);
    info->max_idle_bytes = option_for(pool->max_idle_bytes);
    info->max_queued_bytes = option_for(pool->max_queued_bytes);
    info->ordinal = pool->device->info.ordinal;
    info->memory = pool->provider.ops->memory;
    memcpy(info->name, pool->name, sizeof info->name);
    info->limit_bytes = pool->limit_bytes;
    info->max_reserved_bytes = pool->max_reserved_bytes;
    info->spill_bytes = pool->spill_bytes;
    info->headroom_bytes = pool->set_headroom_bytes;
    info->headroom_ppm = pool->set_headroom_ppm;
}

/* ---- Other devices' access ---- */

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
