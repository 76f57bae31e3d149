#include "core/stream.h"

#include "base/process.h"
#include "core/capture.h"
#include "core/fence.h"
#include "core/parking.h"

#include <string.h>

Stream *stream_records;

/* Under registry_lock. */
static List unused_streams;
static uint64_t last_serial;

List awaited_streams;
static _Atomic uint32_t awaited_count;

/* ---- Opening ---- */

/* The key of a native stream in streams_by_value. CU_STREAM_PER_THREAD is the same value on every
 * thread, so the address of a thread-local variable stands for it. A later thread may get that
 * address again. */
static uintptr_t value_of(CUstream native) {
    static _Thread_local char mine;
    return native == CU_STREAM_PER_THREAD ? (uintptr_t)&mine : (uintptr_t)native;
}

static void set_watched(Stream *stream, bool is_watched) {
    ASSERT_LOCKED(&registry_lock);
    if (is_watched != stream->is_watched)
        (is_watched ? list_append : list_remove)(&stream->device->watched_streams,
                                                 &stream->watched_link);
    stream->is_watched = is_watched;
}

void stream_watch(Stream *stream) {
    WITH_LOCK (&registry_lock)
        set_watched(stream, true);
}

static void stop_finding(Stream *stream) {
    ASSERT_LOCKED(&registry_lock);
    Device *device = stream->device;
    if (stream->value.end) {
        device->streams_by_value = ranges_remove(device->streams_by_value, &stream->value);
        device->findable_count--;
    }
    stream->value.end = 0;
}

void stream_set_native(Stream *stream, CUstream native, bool is_its_own) {
    Device *device = stream->device;
    stop_finding(stream);
    stream->native = native;
    stream->probe = native == CU_STREAM_LEGACY ? device->free_stream : native;
    set_watched(stream, is_its_own);
    if (native && is_its_own) {
        stream->value = (Range){.start = value_of(native), .end = value_of(native) + 1};
        device->streams_by_value = ranges_insert(device->streams_by_value, &stream->value);
        device->findable_count++;
    }
}

/* Under registry_lock. The new stream has one user. */
static Stream *add_record(Call *call, Device *device, CUstream native) {
    Stream *stream = LIST_POP(Stream, &unused_streams);
    if (stream) {
        size_t kept = offsetof(Stream, device);
        memset((char *)stream + kept, 0, sizeof *stream - kept);
    } else {
        stream = call_alloc(call, sizeof *stream);
        if (!stream)
            return NULL;
        stream->next_record = stream_records;
        stream_records = stream;
    }
    stream->device = device;
    stream_set_native(stream, native, true);
    stream->serial = ++last_serial;
    stream->users = 1;
    stream->timeline.stream = stream;
    stream->timeline.refs = 1;
    stream->timeline.completed_epoch = stream->synced_epoch = native ? 1 : UINT64_MAX;
    list_append(&device->streams, &stream->link);
    device->stream_count++;
    device->refs++;
    return stream;
}

static void add_user(Stream *stream) {
    set_watched(stream, true);
    WITH_LOCK (&stream->lock)
        stream_add_user(stream);
}

bool stream_open_default(Call *call, Device *device) {
    lock_take(&registry_lock);
    Stream *stream = device->default_stream;
    if (!stream) {
        LIST_FOR_EACH (Stream, known, &device->streams)
            if (known->is_default)
                add_user(stream = known);
    }
    if (!stream &&
        (stream = add_record(call, device, device_is_gpu(device) ? CU_STREAM_LEGACY : NULL)))
        stream->is_default = true;
    device->default_stream = stream;
    lock_drop(&registry_lock);
    return stream != NULL;
}

Stream *stream_default(Device *device) {
    lock_take(&registry_lock);
    Stream *stream = device->default_stream;
    add_user(stream);
    lock_drop(&registry_lock);
    return stream;
}

Stream *stream_create(Call *call, Device *device, bool non_blocking) {
    CUstream native = NULL;
    unsigned flags = non_blocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    cleanup_run(call, device, AT_NEW_STREAM_OR_EVENT);
    if (device_is_gpu(device) &&
        !driver_ok(call, DEVICE_CALL(device, driver.cuStreamCreate(&native, flags)),
                   "create a stream"))
        return NULL;
    lock_take(&registry_lock);
    Stream *stream = add_record(call, device, native);
    if (stream) {
        stream->owned = stream->is_created = native != NULL;
        stream->flags = flags;
    }
    lock_drop(&registry_lock);
    if (!stream && native)
        DEVICE_CALL(device, driver.cuStreamDestroy(native));
    return stream;
}

typedef struct Identity {
    CUcontext context;
    unsigned long long id;
    bool id_is_capture;
} Identity;

static CUresult identify(const Device *device, CUstream native, Identity *identity) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture_id = 0;
    CUresult result = driver.cuStreamGetCtx(native, &identity->context);
    /* A green context shares the primary context's memory and events, and a wait for the primary
     * context covers it, so its streams are accepted. cuStreamGetCtx_v2 gives the primary context
     * for such a stream. */
    CUgreenCtx green;
    if (!result && identity->context != device->context && driver.cuStreamGetCtx_v2)
        result = driver.cuStreamGetCtx_v2(native, &identity->context, &green);
    if (!result)
        result = driver.cuStreamGetCaptureInfo(native, &status, &capture_id, NULL, NULL, NULL);
    identity->id = capture_id;
    identity->id_is_capture = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return result || identity->id_is_capture ? result : driver.cuStreamGetId(native, &identity->id);
}

/* Under registry_lock. The driver reuses a dead stream's value, so the value alone identifies only
 * a stream that cupool owns. Any other must have the same id too. If that leaves two records for
 * one stream, they waste memory but are safe. */
static Stream *find(Device *device, CUstream native, Identity identity) {
    uintptr_t value = value_of(native);
    RangeKey position = {0};
    for (Range *range;
         (range = ranges_find(device->streams_by_value, value, value + 1, position));) {
        Stream *stream = CONTAINER_OF(Stream, value, range);
        if (stream->owned ||
            (stream->id == identity.id && stream->id_is_capture == identity.id_is_capture))
            return stream;
        position = range_key(range);
        /* A capturing stream has no id to compare, so this record may well be its own. Keep it. */
        if (!stream->id_is_capture && identity.id_is_capture)
            continue;
        /* This record is not the wrapped stream's. If it has a stream id, that stream has died. If
         * it has a capture's id, that capture has ended, but the stream may live on and a handle
         * may still name it. */
        stop_finding(stream);
        WITH_LOCK (&stream->lock)
            stream->abandoned = !stream->id_is_capture || (!stream->users && !stream->promised);
    }
    return NULL;
}

static Stream *find_or_add(Call *call, Device *device, CUstream native, Identity identity,
                           bool owned, uint32_t flags) {
    lock_take(&registry_lock);
    Stream *stream = find(device, native, identity);
    if (stream && stream->owned && owned) {
        call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                  "cupool already owns this stream; use cupool_share, or pass CUPOOL_BORROWED");
        stream = NULL;
    } else if (stream) {
        add_user(stream);
    } else {
        stream = add_record(call, device, native);
    }
    bool had_promise = stream && stream->promised;
    if (stream) {
        lock_take(&stream->lock);
        stream->exposed = true;
        stream->thread = thread_serial();
        stream->id = identity.id;
        stream->id_is_capture = identity.id_is_capture;
        stream->owned |= owned;
        stream->promised = (flags & CUPOOL_STREAM_OUTLIVES_POOL) ||
                           (stream->promised && (flags & CUPOOL_STREAM_KEEP_PROMISE));
        lock_drop(&stream->lock);
    }
    bool ends_promise = had_promise && !stream->promised;
    lock_drop(&registry_lock);
    if (ends_promise)
        promises_wait(device);
    return stream;
}

Stream *stream_wrap(Call *call, Device *device, CUstream native, bool owned, uint32_t flags) {
    Identity identity = {0};
    if (owned)
        cleanup_run(call, device, AT_NEW_STREAM_OR_EVENT);
    if (!driver_ok(call, DEVICE_CALL(device, identify(device, native, &identity)),
                   "identify the stream"))
        return NULL;
    if (identity.context != device->context)
        return FAIL_NULL(
            call, WRONG_DEVICE,
            "the stream belongs to another context; wrap that context with cupool_device_wrap");
    return find_or_add(call, device, native, identity, owned, flags);
}

Stream *stream_of_this_thread(Call *call, Device *device) {
    return find_or_add(call, device, CU_STREAM_PER_THREAD, (Identity){.id = thread_serial()}, false,
                       0);
}

/* ---- Using a stream that the call does not name ---- */

/* Whether the caller has promised that the stream outlives this pool. The promise ends when the
 * caller lets go of the pool, even if calls on it are still under way. If the pool is opened again,
 * the promise holds only from its next allocation on the stream. The caller knows nothing of the
 * staging pool, so no promise covers that. */
static bool has_promise(const Arena *arena) {
    return arena->pool->holders && arena->pool->role != OWN_STAGING &&
           arena->lapsed_at != arena->alloc_count + 1;
}

Standing stream_standing(const Stream *stream, bool has_live_block) {
    if (stream->owned || stream_is_legacy(stream) || !stream->native)
        return stream->users ? STREAM_EXISTS : STREAM_PRIVATE;
    if (stream->abandoned)
        return STREAM_OUT_OF_REACH;
    bool exists = stream->promised && has_live_block;
    for (const Arena *arena = stream->arenas; arena && stream->promised; arena = arena->next)
        exists = exists || has_promise(arena);
    return exists ? STREAM_EXISTS : stream->users ? STREAM_IF_NAMED : STREAM_OUT_OF_REACH;
}

bool stream_reach(Reached *reached, Stream *stream, bool is_home) {
    lock_take(&stream->lock);
    bool exists = stream->native && stream_standing(stream, is_home) >= STREAM_EXISTS;
    *reached = (Reached){stream, exists && !stream->owned && !stream_is_legacy(stream)};
    stream->native_users++;
    if (reached->by_promise)
        stream->device->promises_in_use++;
    lock_drop(&stream->lock);
    return exists;
}

void stream_leave(Reached *reached) {
    if (reached->by_promise)
        reached->stream->device->promises_in_use--;
    if (reached->stream)
        reached->stream->native_users--;
    *reached = (Reached){0};
}

void promises_wait(const Device *device) {
    for (unsigned tries = 0; device->promises_in_use && process_is_running(); tries++)
        os_back_off(tries);
}

/* ---- Closing ---- */

void stream_schedule(Call *call, Stream *stream) {
    ASSERT_LOCKED(&stream->lock);
    if (stream->scheduled || (stream->native && !process_is_running()))
        return;
    stream->scheduled = true;
    stream->refs++;
    stream->next_to_drain = call->drain_list;
    call->drain_list = stream;
}

void stream_drop_user(Call *call, Stream *stream) {
    lock_take(&stream->lock);
    if (UNLIKELY(--stream->users == 0)) {
        stream->device->stream_count--;
        if (stream->owned)
            stream->last_free_epoch = stream->device->epoch;
        stream_schedule(call, stream);
    }
    lock_drop(&stream->lock);
}

void stream_drop_ref(Call *call, Stream *stream) {
    ASSERT_LOCKED(&stream->lock);
    if (--stream->refs == 0 && !stream->users)
        stream_schedule(call, stream);
}

/* Under the stream's lock: lists it for a drain by some later call that does not name it. */
static void set_awaited(Stream *stream, bool is_awaited) {
    if (is_awaited == stream->in_awaited_list)
        return;
    stream->in_awaited_list = is_awaited;
    WITH_LOCK (&table_lock) {
        (is_awaited ? list_append : list_remove)(&awaited_streams, &stream->awaited_link);
        awaited_count += is_awaited ? 1 : UINT32_MAX;
    }
}

/* No stream ends while registry_lock is held. Each drain lists its stream again if need be. */
void streams_schedule_awaited(Call *call, uint32_t most) {
    for (most = (uint32_t)min_u64(most, awaited_count); most; most--) {
        lock_take(&registry_lock);
        lock_take(&table_lock);
        Stream *stream = CONTAINER_OF(Stream, awaited_link, awaited_streams.first);
        lock_drop(&table_lock);
        if (stream)
            WITH_LOCK (&stream->lock) {
                set_awaited(stream, false);
                stream_schedule(call, stream);
            }
        lock_drop(&registry_lock);
    }
}

/* Under registry_lock: takes a stream that is ending off its device's lists. */
static void unlist(Stream *stream) {
    list_remove(&stream->device->streams, &stream->link);
    set_watched(stream, false);
    set_awaited(stream, false);
    stop_finding(stream);
}

void stream_release(Call *call, Stream *stream) {
    WITH_LOCK (&stream->lock)
        stream_drop_ref(call, stream);
}

/* The stream's record can be used again once its timeline has no refs. */
static void drop_timeline_and_unlock(Stream *stream) {
    uint32_t refs = --stream->timeline.refs;
    lock_drop(&stream->lock);
    if (!refs)
        WITH_LOCK (&registry_lock)
            list_append(&unused_streams, &stream->link);
}

void stream_release_timeline(Call *call, Stream *stream) {
    lock_take(&stream->lock);
    if (stream->timeline.refs == 2 && !stream->users && !stream->refs &&
        !timeline_has_ended(&stream->timeline))
        stream_schedule(call, stream);
    drop_timeline_and_unlock(stream);
}

static bool destroy_native_stream(Cleanup *item, CleanupRun run) {
    Stream *stream = CONTAINER_OF(Stream, cleanup, item);
    Device *device = stream->device;
    /* The stream is idle, but the driver trims the memory that it freed only after a sync. */
    if (!device_check(device) && stream_has_unsynced_frees(stream))
        DEVICE_CALL(device, driver.cuStreamSynchronize(stream->native));
    if (!device_check(device))
        DEVICE_CALL(device, driver.cuStreamDestroy(stream->native));
    stream_release_timeline(run.call, stream);
    return true;
}

/* Under the stream's lock: whether a stream with no users or refs can end. An owned stream stays
 * until it is idle, which is what lets its timeline end. The caller may go on using a borrowed
 * stream, so that stays for as long as any block has a use on it. */
static bool may_end(const Stream *stream) {
    const Timeline *timeline = &stream->timeline;
    return !timeline->uses.first &&
           (stream->owned ? stream_has_completed(stream, stream->last_free_epoch)
                          : timeline->refs == 1 || timeline_has_ended(timeline));
}

void stream_end_schedule(Stream *stream) {
    lock_take(&stream->lock);
    if (stream->refs > 1 && stream->is_created && !stream->users) {
        lock_drop(&stream->lock);
        stream_park(stream);
        lock_take(&stream->lock);
    }
    bool last = !stream->users && stream->refs == 1;
    if (!last)
        stream->refs--;
    lock_drop(&stream->lock);
    if (!last)
        return;

    Device *device = stream->device;
    lock_take(&registry_lock);
    lock_take(&stream->lock);
    bool is_unused = --stream->refs == 0 && !stream->users;
    bool gone = is_unused && may_end(stream);
    if (is_unused && !gone && stream->owned)
        set_awaited(stream, true);
    if (gone) {
        unlist(stream);
        stream->timeline.completed_epoch = UINT64_MAX;
        captures_end_unattached(stream);
    }
    lock_drop(&stream->lock);
    lock_drop(&registry_lock);
    if (!gone)
        return;

    fences_return(stream);
    capture_drop(stream->capture);
    slots_return(stream->unused_slots);
    stream->cleanup =
        (Cleanup){.run = destroy_native_stream, .device = device, .occasions = AT_ANY};
    if (stream->owned && !stream_is_parked(stream)) {
        cleanup_add(&stream->cleanup);
    } else {
        lock_take(&stream->lock);
        drop_timeline_and_unlock(stream);
    }
    device_drop_ref(device);
}

/* ---- Captures ---- */

bool device_is_capturing(Call *call, Device *device, bool or_may_be) {
    if (call->stream && call->stream->device == device && call->access == ACCESS_CAPTURED)
        return true;
    /* Asking about the legacy stream reveals a capture on any blocking stream, known to cupool or
     * not. */
    CUstreamCaptureStatus status;
    CUresult result = DEVICE_CALL(device, driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status));
    bool capturing = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    lock_take(&registry_lock);
    for (Link *link = device->watched_streams.first; link && !capturing;) {
        Stream *stream = CONTAINER_OF(Stream, watched_link, link);
        link = link->next;
        lock_take(&stream->lock);
        Standing standing = stream_standing(stream, false);
        bool may_be = !stream->abandoned && capture_may_be_open(stream->capture, device);
        bool is_dormant = !stream->users && !stream->promised && !may_be;
        lock_drop(&stream->lock);
        capturing = standing >= STREAM_EXISTS ? stream_is_capturing(stream) : or_may_be && may_be;
        set_watched(stream, capturing || !is_dormant);
    }
    lock_drop(&registry_lock);
    return capturing;
}

/* For an ordinary stream, cuStreamIsCapturing works without making the stream's context current,
 * unless the thread's current context is a broken one. So try that first. The call never waits, so
 * it may be made under a lock. */
CUresult stream_capture_status(Stream *stream, CUstreamCaptureStatus *status) {
    if (!stream_is_legacy(stream) && !stream_is_per_thread(stream) &&
        !driver.cuStreamIsCapturing(stream->native, status))
        return CUDA_SUCCESS;
    DriverScope scope;
    CUresult result = driver_enter(&scope, stream->device->context);
    if (!result)
        result = driver.cuStreamIsCapturing(stream->native, status);
    driver_leave(&scope);
    return device_check_result(stream->device, result);
}

bool stream_is_capturing(Stream *stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->native || stream_is_legacy(stream))
        return false;
    return stream_capture_status(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool stream_require_open(Call *call, const char *what) {
    if (call->access == ACCESS_BLOCKED)
        return FAIL(call, CAPTURE,
                    "using the default stream would spoil a blocking stream's graph capture; use "
                    "another stream, or capture on a non-blocking one");
    if (call->access == ACCESS_CAPTURED)
        return FAIL(call, CAPTURE,
                    "the stream is capturing a graph, and %s cannot be captured; do it before or "
                    "after the capture",
                    what);
    return true;
}

/* ---- What waits for a stream ---- */

static bool has_unfenced_uses(const Stream *stream) {
    const StreamUse *newest = LIST_LAST(StreamUse, &stream->timeline.uses);
    return newest && newest->epoch >= stream->fenced_epoch;
}

static bool needs_fence_now(const Stream *stream) {
    return (has_unfenced_uses(stream) &&
            (!stream->fences.first || stream->unfenced_bytes >= MAX_UNFENCED_BYTES)) ||
           stream->sync_wanted_epoch > stream->fenced_epoch ||
           (stream->wanted_epoch > stream->fenced_epoch &&
            !stream_has_completed(stream, stream->wanted_epoch - 1));
}

bool stream_needs_fence(const Stream *stream) {
    return has_unfenced_uses(stream) || needs_fence_now(stream);
}

void stream_update_drain_state(Stream *stream) {
    ASSERT_LOCKED(&stream->lock);
    const StreamUse *oldest = LIST_FIRST(StreamUse, &stream->timeline.uses);
    const Block *pending = stream->pending_blocks.first;
    if (stream->capture || stream->frees.first || needs_fence_now(stream) ||
        (oldest && stream_has_completed(stream, oldest->epoch)) ||
        (stream->wanted_epoch &&
         stream_has_completed(stream, pending ? pending->epoch : stream->wanted_epoch - 1)))
        stream->drain_state = DRAIN_NOW;
    else
        stream->drain_state = stream_is_awaited(stream) ? DRAIN_SOMETIMES : DRAIN_NEVER;
    if (stream_is_awaited(stream) || stream->frees.first)
        set_awaited(stream, true);
}

void stream_want(Stream *stream, uint64_t epoch) {
    stream->wanted_epoch = max_u64(stream->wanted_epoch, epoch + 1);
    stream_update_drain_state(stream);
}

void stream_complete_locked(Stream *stream, uint64_t epoch, bool by_sync) {
    stream->timeline.completed_epoch = max_u64(stream->timeline.completed_epoch, epoch);
    stream->synced_epoch = max_u64(stream->synced_epoch, by_sync ? epoch : 0);
    stream_update_drain_state(stream);
}

void stream_note_free(Stream *stream) {
    WITH_LOCK (&stream->lock) {
        stream->last_free_epoch = stream->device->epoch;
        stream->has_freed = true;
    }
}

void stream_queue_free(Segment *segment) {
    ASSERT_LOCKED(&segment->stream->lock);
    Stream *stream = segment->stream;
    if (segment_awaits_gpu(segment)) {
        segment->single.epoch = segment->epoch;
        gpu_queue_block(&segment->single);
        return;
    }
    if (stream_has_completed(stream, segment->epoch))
        list_prepend(&stream->frees, &segment->link);
    else
        list_append(&stream->frees, &segment->link);
    stream_update_drain_state(stream);
}

void gpu_queue_block(Block *block) {
    GpuTimeline *gpu = &block_stream(block)->device->gpu;
    WITH_LOCK (&table_lock) {
        block_queue_add(&gpu->waiting, block);
        gpu->waiting_bytes += block->bytes;
    }
}
