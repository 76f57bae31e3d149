#include "free/waits.h"

#include "core/device.h"
#include "core/fence.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/settle.h"
#include "free/stream_use.h"

/* Under the stream's lock: whether the arena is a driver pool's, may have free chunks to give back,
 * and its pool has at least least_bytes free. */
static bool has_free_chunks(const Arena *arena, uint64_t least_bytes) {
    const Pool *pool = arena->pool;
    uint64_t own_bytes = arena->heap.empty.first ? arena->heap.free_bytes : 0;
    uint64_t bytes = own_bytes + pool->idle_bytes;
    return pool->provider.ops->remaps && bytes >= DRIVER_POOL_STEP &&
           bytes + sub_sat(pool->hole_bytes, arena->noted_bytes) >= least_bytes;
}

/* When another library runs short, the driver gives it what a driver pool is not using, but cannot
 * give it cupool's cache. So on a device that is more than half full, this gives free chunks back
 * to the driver pool. It does so only if the pool's free memory is at least 1/share of the
 * device's. It also retires what is past a pool's release threshold. Returns whether some chunks
 * must stay until the whole GPU has passed them. */
static bool retire(Call *call, Stream *stream, uint64_t share) {
    bool any = false;
    WITH_LOCK (&stream->lock)
        for (Arena *arena = stream->arenas; arena && !any; arena = arena->next)
            any = has_free_chunks(arena, 0);
    bool is_crowded = any && device_is_crowded(stream->device);
    bool some_stay = false;
    lock_take(&stream->lock);
    for (Arena *arena = stream->arenas; arena; arena = arena->next) {
        if (pool_bytes_past_threshold(arena->pool))
            arena_retire(call, arena, RETIRE_AT_SYNC, UINT64_MAX);
        if (!is_crowded || !has_free_chunks(arena, stream->device->free_bytes / share))
            continue;
        arena_retire(call, arena, RETIRE_FINISHED, UINT64_MAX);
        some_stay |= pool_is_unmarked(arena->pool) && heap_empty_segments(&arena->heap)->first;
    }
    if (stream->drain_state == DRAIN_NOW)
        stream_schedule(call, stream);
    lock_drop(&stream->lock);
    return some_stay;
}

void wait_has_ended(Call *call, Stream *stream) {
    Device *device = stream->device;
    graph_uses_complete(call, device);
    drain_scheduled(call);
    retire(call, stream, OFFERED_SHARE);
    drain_scheduled(call);
    /* The driver passes on only memory whose free a sync has seen. */
    if (device->has_unsynced_frees && atomic_exchange(&device->has_unsynced_frees, false) &&
        !device_check(device))
        DEVICE_CALL(device, driver.cuStreamSynchronize(device->free_stream));
}

/* Fencing the GPU can spoil a capture that cupool cannot see. So of all the calls that wait, only
 * this explicit synchronize may do it. */
bool wait_for_stream(Call *call) {
    Device *device = call->stream->device;
    if (!stream_require_open(call, "a wait") || !sync_and_drain(call))
        return false;
    graph_uses_complete(call, device);
    drain_scheduled(call);
    bool some_stay = retire(call, call->stream, UINT64_MAX);
    if (some_stay || device->gpu.waiting_bytes) {
        settle_after_sync(call, some_stay);
        retire(call, call->stream, UINT64_MAX);
    }
    call->has_synced = false;
    wait_has_ended(call, call->stream);
    cleanup_run(call, device, AT_SYNC);
    return true;
}

bool query_stream(Call *call) {
    Stream *stream = call->stream;
    if (!stream_require_open(call, "a query"))
        return false;
    CUresult result = stream_query(stream);
    if (result == CUDA_ERROR_NOT_READY || !driver_ok(call, result, "query the stream"))
        return false;
    drain_named(call, RETIRE_NONE);
    lock_take(&stream->lock);
    bool needs_sync = stream_has_unsynced_frees(stream);
    lock_drop(&stream->lock);
    if (needs_sync)
        stream_confirm_idle(stream);
    wait_has_ended(call, stream);
    return true;
}
