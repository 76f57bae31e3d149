#include "free/reclaim.h"

#include "base/process.h"
#include "core/capture.h"
#include "core/device.h"
#include "core/fence.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/quarantine.h"
#include "free/settle.h"
#include "free/stream_use.h"
#include "provider/unmaps.h"

#include <stdlib.h>

/* A freed block may have to wait four times: for its uses, for its own stream, for the whole GPU,
 * and for the driver to free its segment. */
#define ROUNDS 4

/* ---- The streams concerned ---- */

/* A stream that a reclaim may have to wait for. */
typedef struct Visit {
    Stream *stream; /* holds a ref */
    uint64_t epoch; /* to wait for, or 0 */
} Visit;

typedef struct Reclaim {
    Pool *pool;
    Visit *visits;
    size_t count;
    bool all_pools;
    uint64_t surplus_bytes; /* how many bytes of holes are still to be retired */
} Reclaim;

static bool is_on_same_gpu(const Device *device, const Pool *pool) {
    return device->info.ordinal == pool->device->info.ordinal;
}

/* Under the stream's lock: the oldest use that holds memory of the pool's device. */
static const StreamUse *oldest_use(Stream *stream, const Pool *pool) {
    LIST_FOR_EACH (StreamUse, use, &stream->timeline.uses)
        if (use->home->device->info.ordinal == pool->device->info.ordinal)
            return use;
    return NULL;
}

static CUresult pass_begin(Pool *pool, Reclaim *pass) {
    *pass = (Reclaim){.pool = pool};
    size_t capacity = 1;
    lock_take(&registry_lock);
    for (const Stream *stream = stream_records; stream; stream = stream->next_record)
        capacity++;
    pass->visits = calloc(capacity, sizeof *pass->visits);
    LIST_FOR_EACH (Device, device, &devices) {
        if (!pass->visits || (device_is_gpu(device) && !process_is_running()))
            continue;
        LIST_FOR_EACH (Stream, stream, &device->streams) {
            lock_take(&stream->lock);
            if (is_on_same_gpu(device, pool) || oldest_use(stream, pool)) {
                stream->refs++;
                pass->visits[pass->count++] = (Visit){stream, 0};
            }
            lock_drop(&stream->lock);
        }
    }
    lock_drop(&registry_lock);
    return pass->visits ? CUDA_SUCCESS : RESULT_NO_RECORD;
}

static void pass_end(Call *call, Reclaim *pass) {
    for (size_t i = 0; i < pass->count; i++)
        stream_release(call, pass->visits[i].stream);
    free(pass->visits);
}

/* ---- Waiting ---- */

/* Under the stream's lock: the epoch of the oldest freed memory that waits for this stream and
 * could serve the pool, or UINT64_MAX. Of the stream's holes it looks only at the largest in each
 * class. */
static uint64_t oldest_epoch(Stream *stream, const Pool *pool) {
    const StreamUse *use = oldest_use(stream, pool);
    uint64_t epoch = use ? use->epoch : UINT64_MAX;
    const Segment *queued = LIST_FIRST(Segment, &stream->frees);
    epoch = queued && queued->pool == pool ? min_u64(epoch, queued->epoch) : epoch;
    /* A pending block also waits for those before it in the queue, which may be newer. */
    const Block *block = stream->pending_blocks.first;
    uint64_t due = 0;
    for (; block && block_segment(block)->pool != pool; block = block->next_queued)
        due = max_u64(due, block->epoch);
    epoch = block ? min_u64(epoch, max_u64(due, block->epoch)) : epoch;
    const Arena *arena = pool_is_unmarked(pool) ? NULL : arena_find(stream, pool);
    for (int size_class = 0; arena && size_class < HEAP_CLASSES; size_class++) {
        block = bins_next(&arena->heap.bins[size_class], NULL);
        if (block && !stream_has_completed(stream, block->epoch))
            epoch = min_u64(epoch, block->epoch);
    }
    return epoch;
}

bool reclaim_oldest(Call *call, Pool *pool, uint64_t before_epoch) {
    Reclaim pass;
    if (pass_begin(pool, &pass))
        return false;
    Visit oldest = {NULL, UINT64_MAX};
    bool has_gained = false;
    for (Visit *visit = pass.visits; visit < pass.visits + pass.count; visit++) {
        Stream *stream = visit->stream;
        lock_take(&stream->lock);
        uint64_t epoch = oldest_epoch(stream, pool);
        bool is_old = epoch < (stream->device == pool->device ? before_epoch : UINT64_MAX);
        if (is_old)
            stream_want(stream, epoch);
        lock_drop(&stream->lock);
        if (!is_old)
            continue;
        drain_other(call, stream, true);
        lock_take(&stream->lock);
        has_gained |= stream_has_completed(stream, epoch);
        if (stream->fences.first && epoch < stream->fenced_epoch && epoch < oldest.epoch)
            oldest = (Visit){stream, epoch};
        lock_drop(&stream->lock);
    }
    if (!has_gained && oldest.stream) {
        has_gained = !fences_advance(oldest.stream, oldest.epoch + 1, FENCE_WAIT);
        drain_other(call, oldest.stream, true);
    }
    pass_end(call, &pass);
    drain_scheduled(call);
    return has_gained;
}

/* Retires the stream's holes, and says whether any memory still waits for it. */
static bool holds_memory(Call *call, Stream *stream, Reclaim *pass) {
    const Pool *pool = pass->pool;
    lock_take(&stream->lock);
    for (Arena *arena = stream->arenas; arena; arena = arena->next)
        if (arena->pool == pool || (pass->all_pools && pools_are_rivals(arena->pool, pool)))
            pass->surplus_bytes = sub_sat(
                pass->surplus_bytes, arena_retire(call, arena, RETIRE_ALL, pass->surplus_bytes));
    bool holds = oldest_use(stream, pool) != NULL;
    if (is_on_same_gpu(stream->device, pool)) {
        LIST_FOR_EACH (Segment, segment, &stream->frees)
            holds = holds || !stream_has_completed(stream, segment->epoch);
        holds = holds || stream_has_unsynced_frees(stream);
        for (Block *block = stream->pending_blocks.first; block && !holds;
             block = block->next_queued) {
            /* A closed pool's blocks count too, since nobody can trim that pool any more. */
            const Pool *owner = block_segment(block)->pool;
            holds = owner->closed || pools_are_rivals(owner, pool);
        }
    }
    lock_drop(&stream->lock);
    return holds;
}

/* A stream that is capturing, or may be gone, is waited for with the whole GPU. One such wait
 * serves all of a device's streams. */
static CUresult wait_for(Call *call, const Visit *visit, Device **settled) {
    Stream *stream = visit->stream;
    Device *device = stream->device;
    lock_take(&stream->lock);
    bool behind = visit->epoch > stream->synced_epoch;
    lock_drop(&stream->lock);
    if (!behind || device_check(device) || stream_wait_unnamed(stream))
        return CUDA_SUCCESS;
    CUresult result = device == *settled ? CUDA_SUCCESS : settle_all(call, device);
    if (result)
        return result;
    *settled = device;
    /* The driver does not count a wait for the whole GPU as a sync of this stream's frees. Flag the
     * pools, so that trim_pool deals with that memory. */
    WITH_LOCK (&stream->lock) {
        for (Arena *arena = stream->arenas; arena; arena = arena->next)
            if (arena_has_unsynced_frees(arena))
                arena->pool->has_unsynced_frees = true;
        stream_complete_locked(stream, visit->epoch, true);
    }
    return CUDA_SUCCESS;
}

static CUresult reclaim_round(Call *call, Reclaim *pass) {
    Visit *end = pass->visits + pass->count;
    CUresult failure = CUDA_SUCCESS;
    Device *settled = NULL;
    for (Visit *visit = pass->visits; visit < end; visit++)
        visit->epoch =
            holds_memory(call, visit->stream, pass) ? device_next_epoch(visit->stream->device) : 0;
    for (Visit *visit = pass->visits; visit < end; visit++) {
        Device *device = visit->stream->device;
        CUresult result = CUDA_SUCCESS;
        if (device != settled && device->gpu.waiting_bytes && is_on_same_gpu(device, pass->pool) &&
            !(result = settle_all(call, device)))
            settled = device;
        if (!result)
            result = wait_for(call, visit, &settled);
        failure = result ? result : failure;
    }
    for (Visit *visit = pass->visits; visit < end; visit++)
        drain_other(call, visit->stream, false);
    return failure;
}

/* ---- Trimming ---- */

/* The driver trims only memory whose free a sync has seen, so this first syncs the free stream. */
static CUresult trim(Call *call, Device *device, Provider *provider, uint64_t keep_bytes) {
    if (!device_is_gpu(device))
        return CUDA_SUCCESS;
    cleanup_run(call, device, AT_SYNC);
    CUresult result = device_check(device);
    if (!result)
        result = DEVICE_CALL(device, driver.cuStreamSynchronize(device->free_stream));
    if (provider->ops->trim && (!result || device->lost))
        result = DRIVER_CALL(device->lost ? NULL : device->context,
                             provider->ops->trim(provider, keep_bytes));
    return device->lost && !provider->ops->trim ? CUDA_SUCCESS : result;
}

/* How many bytes of a pool's free memory a trim retires. A provider that has a trim of its own gets
 * all of it, and is then trimmed to keep_bytes. */
static uint64_t wanted_of(const Pool *pool, uint64_t keep_bytes) {
    return keep_bytes && !pool->provider.ops->trim ? sub_sat(pool->provider.reserved, keep_bytes)
                                                   : UINT64_MAX;
}

static void shed(Call *call, Pool *pool, uint64_t keep_bytes) {
    pool_shed(call, pool, wanted_of(pool, keep_bytes));
    drain_retired(call);
}

/* What the pool has kept beyond its blocks and keep_bytes. */
static uint64_t surplus_of(Pool *pool, uint64_t keep_bytes) {
    ProviderUsage usage = pool_usage(pool);
    return sub_sat(usage.reserved,
                   round_up(max_u64(usage.used, min_u64(keep_bytes, INT64_MAX)), DRIVER_POOL_STEP));
}

/* cuMemPoolTrimTo releases only memory whose free a sync has seen, and a wait for the whole GPU
 * does not count as a sync. But after such a wait the driver does reuse that memory. So this
 * allocates it again, frees it on the free stream, which can be synchronized, and trims.
 *
 * The driver may grow the pool for that allocation, so it is no larger than the room that is left.
 * It may always be two DRIVER_POOL_STEPs, since those are sure to contain one whole step. */
static CUresult trim_unsynced(Call *call, Pool *pool, uint64_t keep_bytes) {
    Device *device = pool->device;
    Provider *provider = &pool->provider;
    CUresult result = CUDA_SUCCESS;
    uint64_t before = UINT64_MAX;
    for (uint64_t surplus; !result && (surplus = surplus_of(pool, 0)) && surplus < before &&
                           surplus_of(pool, keep_bytes);
         before = surplus) {
        uint64_t spare_bytes = 0;
        uint64_t address = 0;
        pool_spare_bytes(pool, &spare_bytes);
        uint64_t bytes = min_u64(surplus, max_u64(spare_bytes, 2 * DRIVER_POOL_STEP));
        if (!DEVICE_CALL(device,
                         provider_alloc_finished(provider, device->free_stream, &bytes, &address)))
            DEVICE_CALL(device, provider_undo_alloc(provider, address, bytes, device->free_stream));
        result = trim(call, device, provider, keep_bytes);
    }
    return result;
}

/* Trims a pool. Memory may stay because it was freed on streams that could not be synchronized.
 * That is the case if has_unsynced_frees says so, or if the driver pool keeps memory although none
 * is in use. This then waits for the whole GPU, and does trim_unsynced. */
static CUresult trim_pool(Call *call, Pool *pool, uint64_t keep_bytes) {
    Device *device = pool->device;
    shed(call, pool, keep_bytes);
    CUresult result = trim(call, device, &pool->provider, keep_bytes);
    if (result || !pool->provider.ops->remaps || pool->provider.shareable || device_check(device) ||
        !(pool->has_unsynced_frees || !pool_usage(pool).used) || !surplus_of(pool, keep_bytes))
        return result;
    /* With keep_bytes, some such memory may stay. */
    pool->has_unsynced_frees = keep_bytes != 0;
    mutex_take(&device->reclaiming);
    result = settle_all(call, device);
    os_mutex_drop(&device->reclaiming);
    if (result)
        pool->has_unsynced_frees = true;
    return result ? result : trim_unsynced(call, pool, keep_bytes);
}

/* Waits for the pool's freed blocks, and gives back its holes. */
static CUresult reclaim_holes(Call *call, Pool *pool, bool all_pools, uint64_t keep_bytes) {
    drain_schedule_all(call);
    shed(call, pool, keep_bytes);
    Reclaim pass;
    CUresult result = pass_begin(pool, &pass);
    if (result)
        return result;
    pass.all_pools = all_pools;
    pass.surplus_bytes = wanted_of(pool, keep_bytes);
    /* Without the mutex, a second thread would find nothing left to reclaim while this one still
     * waits for it, and would run out of memory too early. */
    mutex_take(&pool->device->reclaiming);
    for (int round = 0; round < ROUNDS && !result; round++) {
        result = reclaim_round(call, &pass);
        /* A destroyed graph dies when its last launch ends, which may have been in that wait. */
        if (round < ROUNDS / 2)
            captures_await_deaths(call, pool->device);
        graph_uses_complete(call, pool->device);
    }
    os_mutex_drop(&pool->device->reclaiming);
    pass_end(call, &pass);
    drain_scheduled(call);
    return result;
}

CUresult reclaim(Call *call, Pool *pool, bool all_pools, uint64_t keep_bytes) {
    CUresult result = reclaim_holes(call, pool, all_pools, keep_bytes);
    /* The blocks of a graph that dies in these waits come into a checked pool's quarantine. */
    for (int round = 0; round < ROUNDS && !result && quarantines_empty(call, pool, all_pools);
         round++)
        result = reclaim_holes(call, pool, all_pools, keep_bytes);
    if (!result)
        result = trim_pool(call, pool, keep_bytes);
    if (!result && !all_pools && pool->spill.reserved)
        result = trim(call, pool->device, &pool->spill, 0);
    for (Pool *other = NULL; all_pools && (other = pool_next_owned(other));)
        if (pool_competes_with(other, pool))
            trim_pool(call, other, keep_bytes);
    /* The cleanup queue would free the cached allocations too. But another thread may have taken
     * that item out, and be blocked in an earlier one. So free them here. */
    device_evict_allocations(pool->device);
    cleanup_run(call, pool->device, AT_RECLAIM);
    unmaps_finish();
    fences_destroy(pool->device, true);
    return result;
}
