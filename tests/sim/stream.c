/* Streams and events. */
#include "sim.h"

#define MAX_STREAMS 65536
/* A dead event stays dead, so that a use of it is caught, until this many more have died. */
#define DEAD_EVENTS 65536

/* A new stream takes the place of the last to die, so dead streams' values come back at once. */
static Stream streams[MAX_STREAMS];
static size_t streams_used, dead_event_count;
static List dead_streams, events, dead_events;

#define EACH_STREAM(stream)                                                                        \
    for (Stream * (stream) = streams; (stream) < streams + streams_used; (stream)++)

/* A thread has one for each GPU. It is blocking, and lasts as long as its context. */
static CUresult resolve_per_thread(Stream **out) {
    static _Thread_local struct {
        Stream *stream;
        unsigned long long context_id;
    } mine[SIM_DEVICES];
    Context *context;
    TRY(context_current(&context));
    if (mine[context->ordinal].context_id != context->id) {
        TRY(stream_create(context, CU_STREAM_DEFAULT, &mine[context->ordinal].stream));
        mine[context->ordinal].context_id = context->id;
    }
    *out = mine[context->ordinal].stream;
    return CUDA_SUCCESS;
}

static bool refuses_null;

void streams_refuse_null(void) {
    sim_lock();
    refuses_null = true;
    sim_leave(NULL);
}

CUresult stream_resolve(CUstream handle, Stream **out) {
    if (handle == CU_STREAM_PER_THREAD)
        return resolve_per_thread(out);
    if (!handle && refuses_null)
        misuse("a null stream was used");
    if (!handle || handle == CU_STREAM_LEGACY) {
        Context *context;
        TRY(context_current(&context));
        *out = &context->legacy;
        return CUDA_SUCCESS;
    }
    if (handle < streams || handle >= streams + streams_used || !handle->alive)
        misuse("a dead or made-up stream was used");
    *out = handle;
    TRY(context_thread_state());
    return context_usable(handle->context);
}

static void wait_for(Stream *stream, Stream *other) {
    if (other->queue->seen < other->queue->submitted)
        queue_push(stream->queue, (Op){.kind = OP_WAIT, .after = queue_end(other->queue)});
}

static void set_ahead(Stream *stream, bool ahead) {
    if (ahead && !stream->ahead)
        list_append(&stream->context->ahead, &stream->link);
    else if (!ahead && stream->ahead)
        list_remove(&stream->context->ahead, &stream->link);
    stream->ahead = ahead;
}

static CUresult join_blocking_streams(Stream *legacy) {
    if (captures_spoil(legacy->context, true))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    LIST_FOR_EACH (Stream, other, &legacy->context->ahead) {
        wait_for(legacy, other);
        set_ahead(other, false);
    }
    return CUDA_SUCCESS;
}

CUresult stream_submit(Stream *stream, Op op, bool implicit) {
    Stream *legacy = &stream->context->legacy;
    if (stream->capture) {
        if (stream->capture->spoiled)
            return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        Op *node = sim_new(sizeof *node);
        *node = op;
        list_append(&stream->capture->ops, &node->link);
        if (op.allocation) {
            op.allocation->nodes++;
            op.allocation->freed_by_node |= op.kind == OP_FREE;
        }
        return CUDA_SUCCESS;
    }
    if (stream == legacy)
        TRY(join_blocking_streams(legacy));
    else if (stream->blocking && implicit)
        wait_for(stream, legacy);
    queue_push(stream->queue, op);
    set_ahead(stream, stream->blocking && stream != legacy);
    return CUDA_SUCCESS;
}

static void end_stream(Stream *stream) {
    stream->alive = false;
    set_ahead(stream, false);
    queue_close(stream->queue);
    list_prepend(&dead_streams, &stream->link);
}

static void end_event(Event *event) {
    event->alive = false;
    list_move(&events, &dead_events, &event->link);
    dead_event_count++;
}

void streams_end_with(const Context *context) {
    EACH_STREAM(stream)
    if (stream->alive && stream->context == context)
        end_stream(stream);
    LIST_FOR_EACH (Event, event, &events)
        if (event->context == context)
            end_event(event);
}

void streams_leave_capture(const Graph *graph) {
    EACH_STREAM(stream)
    if (stream->capture == graph)
        stream->capture = NULL;
}

void streams_list(FILE *out) {
    EACH_STREAM(stream)
    if (stream->alive)
        (void)fputs("stream ", out);
    for (const Link *link = events.first; link; link = link->next)
        (void)fputs("event ", out);
}

CUresult stream_create(Context *context, unsigned flags, CUstream *out) {
    Stream *stream = LIST_FIRST(Stream, &dead_streams);
    if (stream)
        list_remove(&dead_streams, &stream->link);
    else if (streams_used < MAX_STREAMS)
        stream = &streams[streams_used++];
    else
        return CUDA_ERROR_OUT_OF_MEMORY;
    *stream = (Stream){.alive = true,
                       .blocking = !(flags & CU_STREAM_NON_BLOCKING),
                       .id = sim_new_id(),
                       .context = context,
                       .queue = queue_new(context)};
    *out = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    ENTER();
    Context *context;
    TRY(context_current(&context));
    return stream_create(context, flags, out);
}

CUresult cuStreamDestroy(CUstream handle) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (!handle || stream != handle || stream->capture)
        misuse("the legacy stream, or a capturing one, was destroyed");
    end_stream(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *id = stream->id;
    return stream->capture ? capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                           : CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *context = stream->green ? (CUcontext)stream->green : stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *context, CUgreenCtx *green) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *context = stream->context;
    *green = stream->green;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *flags = stream->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

static CUresult end_of(CUstream handle, Point *point) {
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(captures_guard());
    if (stream->capture)
        return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (stream == &stream->context->legacy)
        TRY(join_blocking_streams(stream));
    *point = queue_end(stream->queue);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER();
    Point point = {0};
    TRY(end_of(handle, &point));
    return point_query(point);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER();
    Point point = {0};
    TRY(end_of(handle, &point));
    return point_wait(point);
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, uint32_t value, unsigned flags) {
    ENTER();
    (void)flags;
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    return stream_submit(stream, (Op){.kind = OP_GATE, .dst = address, .value = value}, true);
}

static CUresult check_event(const Event *event) {
    if (!event->alive)
        misuse("a dead event was used");
    TRY(context_thread_state());
    return context_usable(event->context);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    ENTER();
    (void)flags;
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_event(event));
    if (event->capture_id && !stream->capture && stream != &stream->context->legacy)
        stream->capture = capture_with_id(event->capture_id);
    if (event->capture_id && !(stream->capture && stream->capture->id == event->capture_id))
        misuse("a stream waited for an event of a capture that it cannot join");
    if (stream->capture)
        return event->point.queue
                   ? capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                   : CUDA_SUCCESS;
    return stream_submit(stream, (Op){.kind = OP_WAIT, .after = event->point}, true);
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    ENTER();
    (void)flags;
    Context *context;
    TRY(context_current(&context));
    if (dead_event_count > DEAD_EVENTS) {
        *out = LIST_FIRST(Event, &dead_events);
        list_remove(&dead_events, dead_events.first);
        dead_event_count--;
    } else {
        *out = sim_new(sizeof **out);
    }
    **out = (Event){.alive = true, .context = context};
    list_append(&events, &(*out)->link);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER();
    TRY(check_event(event));
    end_event(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_event(event));
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!stream->capture)
        TRY(stream_submit(stream, (Op){.kind = OP_NOTHING}, false));
    event->point = stream->capture ? (Point){0} : queue_end(stream->queue);
    /* On a blocking stream the event comes after the legacy stream's work, but the stream does not.
     */
    Queue *legacy = stream->context->legacy.queue;
    if (!stream->capture && stream->blocking && stream->queue != legacy &&
        legacy->seen < legacy->submitted)
        event->point = queue_join(stream->context, event->point, queue_end(legacy));
    event->capture_id = stream->capture ? stream->capture->id : 0;
    return CUDA_SUCCESS;
}

static CUresult may_ask(const Event *event) {
    TRY(check_event(event));
    TRY(captures_guard());
    if (!event->capture_id)
        return CUDA_SUCCESS;
    captures_spoil(event->context, false);
    return CUDA_ERROR_CAPTURED_EVENT;
}

CUresult cuEventQuery(CUevent event) {
    ENTER();
    TRY(may_ask(event));
    return point_query(event->point);
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER();
    TRY(may_ask(event));
    return point_wait(event->point);
}
