#include "alloc/direct.h"

#include "alloc/alloc.h"
#include "core/address_map.h"
#include "core/segment.h"

/* From this driver version on, cuMemFreeAsync of an older block on a capturing stream is known to
 * fail and leave the capture valid. A free then need not ask first whether the stream is
 * capturing. */
#define HARMLESS_REFUSAL_VERSION 13000

/* The added user keeps the stream open while it is unlocked. */
static bool enter_driver_and_unlock(Stream *stream, DriverScope *scope) {
    stream->users++;
    lock_drop(&stream->lock);
    bool legacy = stream_is_legacy(stream);
    CUstreamCaptureStatus status;
    return !driver_enter(scope, legacy ? stream->device->context : NULL) &&
           !(legacy && driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status));
}

static void leave_driver_and_lock(Stream *stream, DriverScope *scope) {
    driver_leave(scope);
    lock_take(&stream->lock);
}

static CUresult free_memory(const Segment *segment) {
    return driver.cuMemFreeAsync(segment->span.base, segment->stream->native);
}

static void end_segment(Call *call, Segment *segment) {
    segment->stream->last_free_epoch = segment->stream->timeline.epoch;
    segment_destroy(call, segment);
}

FLATTEN Block *direct_try_alloc(Call *call, Arena *arena, uint64_t bytes, BlockState state) {
    Stream *stream = arena->stream;
    Pool *pool = arena->pool;
    if (pool->provider.ops != &driver_pool_ops || arena->counted || pool->headroom_bytes ||
        stream_is_awaited(stream) || stream->capture || pool->device->gpu.waiting_bytes ||
        bytes - 1 >= pool->device->info.total_bytes || !stream_is_open_fast(stream))
        return NULL;
    List frees = stream->frees;
    List freed = {0};
    uint64_t freeing = 0;
    LIST_FOR_EACH (Segment, segment, &frees) {
        if (segment->origin != ORIGIN_DIRECT || segment->arena != arena)
            return NULL;
        freeing += segment->single.bytes;
    }
    if (pool->queued_bytes - freeing > pool->max_queued_bytes)
        return NULL;
    LIST_FOR_EACH (Segment, segment, &frees)
        segment_unpublish(segment);
    stream->frees = (List){0};
    stream->drain_state = DRAIN_NEVER;
    arena->refs++;
    arena->pending_bytes += bytes;

    DriverScope scope;
    uint64_t base = 0;
    bool ok = enter_driver_and_unlock(stream, &scope);
    while (ok && frees.first && (ok = !free_memory(LIST_FIRST(Segment, &frees))))
        list_move(&frees, &freed, frees.first);
    ok = ok && !pool->provider.ops->alloc(&pool->provider, &bytes, stream->native, &base);
    leave_driver_and_lock(stream, &scope);

    LIST_FOR_EACH (Segment, segment, &frees)
        stream_queue_free(segment);
    LIST_FOR_EACH (Segment, segment, &freed) {
        pool->queued_bytes -= segment->single.bytes;
        end_segment(call, segment);
    }
    Segment *segment = ok ? segment_create(call, stream, arena, ORIGIN_DIRECT, base, bytes) : NULL;
    arena->pending_bytes -= bytes;
    if (!segment)
        arena_unadmit(arena, bytes);
    if (segment) {
        block_begin(&segment->single, stream, bytes, state);
        arena_count_alloc(arena, bytes);
    } else if (ok) {
        lock_drop(&stream->lock);
        DEVICE_CALL(stream->device, driver.cuMemFreeAsync(base, stream->native));
        lock_take(&stream->lock);
        stream->last_free_epoch = stream->timeline.epoch;
    }
    arena_drop_ref(call, arena);
    stream_drop_user_locked(call, stream);
    return segment ? &segment->single : NULL;
}

FLATTEN bool direct_try_free(Call *call, Segment *segment) {
    Stream *stream = segment->stream;
    Block *block = &segment->single;
    if (segment_provider(segment)->ops != &driver_pool_ops ||
        pool_is_unmarked(segment->arena->pool) || stream_is_per_thread(stream) ||
        !stream_may_skip_drain(stream) ||
        !(driver.version >= HARMLESS_REFUSAL_VERSION ? device_is_healthy(stream->device)
                                                     : stream_is_open_fast(stream)))
        return false;
    segment_unpublish(segment);

    DriverScope scope;
    bool ok = enter_driver_and_unlock(stream, &scope) && !free_memory(segment);
    leave_driver_and_lock(stream, &scope);

    if (ok) {
        arena_count_free(segment->arena, block->bytes);
        end_segment(call, segment);
    } else {
        segment_publish(segment);
    }
    stream_drop_user_locked(call, stream);
    return ok;
}
