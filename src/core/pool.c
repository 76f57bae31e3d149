#include "core/pool.h"

#include "base/process.h"
#include "core/arena.h"
#include "core/chunk.h"
#include "core/device.h"
#include "core/guard.h"
#include "core/stream.h"
#include "core/tracer.h"
#include "core/zombie.h"

#include <stdlib.h>

_Atomic uint32_t closing_imports;

void pool_discard(Pool *pool) {
    Device *device = pool->device;
    CUresult result = CUDA_SUCCESS;
    bool kept = false;
    provider_destroy(&pool->spill);
    if (pool->checker)
        provider_destroy(&pool->checker->scratch);
    free(pool->checker);
    pool->checker = NULL;
    if (tracer_is_on())
        tracer_reserved(pool, 0);
    if (pool->provider.ops->dies_with_context) {
        provider_destroy(&pool->provider);
    } else if (pool->owned && pool->provider.ops->destroy) {
        result = device_check(device);
        if (!result)
            result = DEVICE_CALL(device, pool->provider.ops == &driver_pool_ops
                                             ? pool_destroy_or_keep(pool, &kept)
                                             : provider_destroy(&pool->provider));
    }
    if (result && device->lost)
        driver_without_context(provider_destroy, &pool->provider);
    if (!kept)
        os_record_free(pool);
}

bool pool_fail_paused(Call *call, const Pool *pool) {
    return FAIL(call, PAUSED,
                "pool \"%s\" is paused, so its blocks can only be freed; resume it first, with "
                "cupool_pool_resume",
                pool->name);
}

void pool_register(Pool *pool) {
    ASSERT_LOCKED(&registry_lock);
    list_append(&pool->device->pools, &pool->link);
    pool->device->refs++;
}

void pool_add_user(Pool *pool) {
    ASSERT_LOCKED(&registry_lock);
    pool->users++;
    pool->closed = false;
}

void pool_schedule_streams(Call *call, Pool *pool) {
    ASSERT_LOCKED(&registry_lock);
    LIST_FOR_EACH (Arena, arena, &pool->arenas) {
        lock_take(&arena->stream->lock);
        if (arena->host_visible)
            pending_blocks_hurry(arena->stream);
        arena_schedule(call, arena);
        lock_drop(&arena->stream->lock);
    }
    pool_shed(call, pool, 0);
}

uint64_t pool_excess_bytes(const Pool *pool) {
    if (pool->closed || pool->device->lost)
        return UINT64_MAX;
    return sub_sat(pool->hole_bytes + pool->idle_bytes, pool->max_idle_bytes);
}

uint64_t pool_bytes_past_threshold(const Pool *pool) {
    return sub_sat(pool_chunk_bytes(pool), pool->release_threshold);
}

/* When another library runs short, the driver gives it what a driver pool is not using. So on a
 * crowded device, idle chunks are better kept there once they are enough to matter. */
void pool_shed(Call *call, Pool *pool, uint64_t at_least_bytes) {
    Device *device = pool->device;
    uint64_t bytes = max_u64(pool_excess_bytes(pool), pool_bytes_past_threshold(pool));
    if (pool->direct || (pool->provider.ops->remaps && device_was_crowded(device) &&
                         pool->idle_bytes >= device->free_bytes / OFFERED_SHARE))
        bytes = UINT64_MAX;
    bytes = max_u64(bytes, at_least_bytes);
    uint32_t looks = bytes == UINT64_MAX ? UINT32_MAX : MAX_LOOKED;
    if (!((bytes && pool->idle_bytes) || pool->has_unfreed) ||
        (device_is_gpu(device) && !process_is_running()))
        return;
    lock_take(&table_lock);
    while (pool->unfreed.first)
        list_move(&pool->unfreed, &call->retired, pool->unfreed.first);
    pool->has_unfreed = false;
    pool_retire_idle(pool, bytes, looks, &call->retired);
    lock_drop(&table_lock);
}

static void destroy_if_unused_and_unlock(Pool *pool) {
    Device *device = pool->device;
    bool gone = !pool->users && !pool->refs;
    bool imported = pool_is_imported(pool);
    if (gone) {
        list_remove(&device->pools, &pool->link);
        closing_imports += imported;
    }
    lock_drop(&registry_lock);
    if (gone) {
        pool_discard(pool);
        closing_imports -= imported;
        device_drop_ref(device);
    }
}

void pool_drop_user(Call *call, Pool *pool) {
    lock_take(&registry_lock);
    if (--pool->users == 0) {
        pool->closed = true;
        pool_schedule_streams(call, pool);
    }
    destroy_if_unused_and_unlock(pool);
}

void pool_drop_holder(Call *call, Pool *pool) {
    bool any_promise = false;
    lock_take(&registry_lock);
    if (--pool->holders == 0)
        LIST_FOR_EACH (Arena, arena, &pool->arenas)
            WITH_LOCK (&arena->stream->lock) {
                arena->lapsed_at = arena->alloc_count + 1;
                any_promise |= arena->stream->promised;
            }
    lock_drop(&registry_lock);
    if (any_promise)
        promises_wait(pool->device);
    pool_drop_user(call, pool);
}

void pool_drop_ref(Pool *pool) {
    lock_take(&registry_lock);
    pool->refs--;
    destroy_if_unused_and_unlock(pool);
}

Pool *pool_next_owned(Pool *after) {
    lock_take(&registry_lock);
    Pool *pool = after ? LIST_NEXT(Pool, after) : NULL;
    Device *next = after ? LIST_NEXT(Device, after->device) : LIST_FIRST(Device, &devices);
    while (pool || next) {
        if (!pool) {
            pool = LIST_FIRST(Pool, &next->pools);
            next = LIST_NEXT(Device, next);
        } else if (pool->owned && (!device_is_gpu(pool->device) || process_is_running())) {
            break;
        } else {
            pool = LIST_NEXT(Pool, pool);
        }
    }
    if (pool)
        pool->refs++;
    lock_drop(&registry_lock);
    if (after)
        pool_drop_ref(after);
    return pool;
}
