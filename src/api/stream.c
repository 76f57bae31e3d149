/* Entry points for streams. */
#include "alloc/shortage.h"
#include "api/abi.h"
#include "core/damage.h"
#include "core/event.h"
#include "core/fence.h"
#include "feature/check.h"
#include "free/drain.h"
#include "free/quarantine.h"
#include "free/stream_use.h"
#include "free/waits.h"

/* A stream that is busy when it is released can be destroyed only by a later call. Each new stream
 * checks this many others, so they do not pile up in a program that keeps creating and releasing
 * streams. */
#define VISITS_PER_NEW_STREAM 4

static void issue_stream(Call *call, Stream *stream, bool owned, cupool_stream *out) {
    if (!stream)
        return;
    if (owned)
        streams_schedule_awaited(call, VISITS_PER_NEW_STREAM);
    fences_stock(call->device);
    issue_handle(call, KIND_STREAM, stream, out);
}

cupool_status cupool_stream_create(cupool_device device, uint32_t flags, cupool_stream *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && check_flags(call, flags, CUPOOL_STREAM_NON_BLOCKING) &&
        use_ready_device(call, device))
        UNTIL_IT_FITS (call, call->device)
            issue_stream(call, stream_create(call, call->device, flags), true, out);
    return call_end(call);
}

static Stream *wrap(Call *call, CUstream native, bool owned, uint32_t flags) {
    bool is_default = !native || (native == CU_STREAM_LEGACY && device_is_gpu(call->device));
    bool is_per_thread = native == CU_STREAM_PER_THREAD && device_is_gpu(call->device);
    if ((is_default || is_per_thread) && owned)
        return FAIL_NULL(call, OWNERSHIP,
                         "the default stream cannot be owned; pass CUPOOL_BORROWED");
    if (is_default)
        return stream_default(call->device);
    if (is_per_thread)
        return stream_of_this_thread(call, call->device);
    return check_native(call, native, "stream")
               ? stream_wrap(call, call->device, native, owned, flags)
               : NULL;
}

cupool_status cupool_stream_wrap(cupool_device device, void *native, uint32_t ownership,
                                 uint32_t flags, cupool_stream *out) {
    BEGIN_CALL(call, __func__);
    bool owned = ownership == CUPOOL_OWNED;
    if (reserve_handle(call, out) && check_ownership(call, ownership) &&
        check_flags(call, flags, CUPOOL_STREAM_OUTLIVES_POOL | CUPOOL_STREAM_KEEP_PROMISE) &&
        use_ready_device(call, device))
        issue_stream(call, wrap(call, native, owned, flags), owned, out);
    return call_end(call);
}

/* Gives the caller the native stream, on which it may now begin a capture. It may also be about to
 * end a capture that only a release has seen so far. So the stream is drained, which attaches that
 * capture's record while there is still time. */
static CUstream expose(Call *call, Stream *stream) {
    WITH_LOCK (&stream->lock) {
        stream->exposed = stream->native && !stream_is_legacy(stream);
        if (stream->unattached)
            stream_schedule(call, stream);
    }
    return stream->native;
}

/* The caller may be about to launch a kernel, which should find a checked pool's freed blocks
 * poisoned. call_end poisons them if the stream is ready. A borrowed stream is left alone: asking
 * for its native handle does not show that it still exists. */
static bool ready_for_poison(Call *call) {
    return !any_pool_is_checked || !(call->stream->owned || stream_is_legacy(call->stream)) ||
           stream_ready(call);
}

cupool_status cupool_stream_get_native(cupool_stream stream, void **native) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, native) && use_stream(call, stream) &&
        device_ready(call, call->stream->device) && ready_for_poison(call))
        *native = expose(call, call->stream);
    return call_end(call);
}

cupool_status cupool_stream_get_id(cupool_stream stream, uint64_t *id) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, id) && use_stream(call, stream))
        *id = call->stream->serial;
    return call_end(call);
}

cupool_status cupool_stream_synchronize(cupool_stream stream) {
    BEGIN_CALL(call, __func__);
    if (use_ready_stream(call, stream))
        synchronize_and_check(call);
    return call_end(call);
}

cupool_status cupool_stream_flush(cupool_stream stream) {
    BEGIN_CALL(call, __func__);
    if (use_ready_stream(call, stream)) {
        if (call->access == ACCESS_OPEN)
            stream_query(call->stream);
        graph_uses_complete(call, call->stream->device);
        drain_named(call, RETIRE_ALL);
    }
    return call_end(call);
}

cupool_status cupool_stream_query(cupool_stream stream, uint32_t *done) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, done) && use_ready_stream(call, stream))
        *done = query_stream(call);
    return call_end(call);
}

cupool_status cupool_stream_wait_event(cupool_stream stream, cupool_event event) {
    BEGIN_CALL(call, __func__);
    if (use_stream(call, stream) && use_event(call, event) && stream_ready(call))
        UNTIL_IT_FITS (call, call->stream->device)
            event_hold_stream(call);
    return call_end(call);
}
