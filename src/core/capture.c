#include "core/capture.h"

#include "base/process.h"
#include "core/gpu_timeline.h"
#include "core/stream.h"

#include <stdlib.h>

/* Another library's host function may hold up the driver's thread for any length of time. */
#define MAX_DEATH_WAIT_NS 50000000

atomic_bool any_graph_died;

static _Atomic uint64_t living_graphs;

void capture_drop(Capture *capture) {
    if (capture && --capture->timeline.refs == 0) {
        free(capture->reserved_use);
        free(capture);
    }
}

static CUresult reserve_use(Capture *capture) {
    if (capture->reserved_use)
        return CUDA_SUCCESS;
    StreamUse *use = malloc(sizeof *use);
    free(atomic_exchange(&capture->reserved_use, use));
    return use ? CUDA_SUCCESS : RESULT_NO_RECORD;
}

/* Runs on a driver thread, which may not call CUDA. */
static void on_graph_death(void *argument) {
    Capture *capture = argument;
    capture->timeline.completed_epoch = UINT64_MAX;
    any_graph_died = true;
    living_graphs--;
    capture_drop(capture);
}

/* A user object adds no node to the graph, and lives as long as the graph or any executable made
 * from it. */
static CUresult attach(CUgraph graph, CUhostFn on_death, void *argument, bool *created) {
    CUuserObject object;
    CUresult result = driver.cuUserObjectCreate(&object, argument, on_death, 1,
                                                CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    *created = !result;
    if (!result)
        result = driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result && *created)
        driver.cuUserObjectRelease(object, 1);
    return result;
}

CUresult capture_on_death(const Capture *capture, Device *device, CUhostFn on_death,
                          void *argument) {
    bool created = false;
    CUresult result = DEVICE_CALL(device, attach(capture->graph, on_death, argument, &created));
    if (!created)
        on_death(argument);
    return result;
}

/* The new record has the one ref that its graph is to hold. */
static Capture *create(Device *device, cuuint64_t id) {
    Capture *capture = malloc(sizeof *capture);
    if (capture)
        *capture = (Capture){.timeline.refs = 1,
                             .id = id,
                             .context = device->context,
                             .context_id = device->context_id,
                             .announced = gpu_note_capture(device)};
    living_graphs += capture != NULL;
    return capture;
}

/* Under the stream's lock: its record of a capture, attached or not, or null. */
static Capture *find(const Stream *stream, cuuint64_t id) {
    if (stream->capture && stream->capture->id == id)
        return stream->capture;
    return stream->unattached && stream->unattached->id == id ? stream->unattached : NULL;
}

/* Under the stream's lock: does find, and adds an unattached record if there is none. */
static Capture *find_or_add(Stream *stream, cuuint64_t id) {
    Capture *capture = find(stream, id);
    if (capture || !(capture = create(stream->device, id)))
        return capture;
    capture->next_unattached = stream->unattached;
    return stream->unattached = capture;
}

/* Under the stream's lock: makes a capture the stream's present one, and returns the one before. */
static Capture *make_current(Stream *stream, Capture *capture) {
    Capture *previous = stream->capture;
    stream->capture = capture;
    stream->capture_epoch = device_next_epoch(stream->device);
    capture->timeline.refs++;
    stream_update_drain_state(stream);
    return previous;
}

/* A borrowed stream that is wrapped during a capture cannot be identified, and gets another record.
 * The graph may use the blocks of each, so all must learn of the capture. */
static void tell_other_records(const Stream *stream, Capture *capture) {
    if (stream->owned || stream_is_per_thread(stream))
        return;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Stream, other, &stream->device->streams) {
        if (other == stream || other->native != stream->native)
            continue;
        lock_take(&other->lock);
        bool is_dead = other->abandoned && !other->id_is_capture;
        if (!is_dead && !find(other, capture->id))
            capture_drop(make_current(other, capture));
        lock_drop(&other->lock);
    }
    lock_drop(&registry_lock);
}

CUresult capture_follow(Stream *stream, Capture **out) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    CUresult result =
        DEVICE_CALL(stream->device, driver.cuStreamGetCaptureInfo(stream->native, &status, &id,
                                                                  &graph, NULL, NULL));
    if (result || status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return result;

    lock_take(&stream->lock);
    Capture *capture = *out = find_or_add(stream, id);
    bool is_new = capture && capture != stream->capture;
    if (is_new) {
        stream->unattached = capture->next_unattached;
        capture->graph = graph;
        capture_drop(make_current(stream, capture));
    }
    if (capture)
        capture->timeline.refs++;
    lock_drop(&stream->lock);
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): the caller's ref keeps the record alive. */
    if (is_new)
        result = capture_on_death(capture, stream->device, on_graph_death, capture);
    /* Attaching failed, so the record has been marked as dead. Forget it, so that the next call
     * makes another. */
    if (result) {
        lock_take(&stream->lock);
        bool current = stream->capture == capture;
        stream->capture = current ? NULL : stream->capture;
        lock_drop(&stream->lock);
        capture_drop(current ? capture : NULL);
        return result;
    }
    if (is_new)
        tell_other_records(stream, capture);
    return capture ? reserve_use(capture) : RESULT_NO_RECORD;
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
}

/* The id of the capture under way on a stream, or 0. cuStreamGetCaptureInfo never waits, so this
 * may run under the stream's lock. */
static cuuint64_t id_under_way(const Stream *stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    DriverScope scope;
    if (!driver_enter(&scope, stream->device->context))
        driver.cuStreamGetCaptureInfo(stream->native, &status, &id, NULL, NULL, NULL);
    driver_leave(&scope);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id : 0;
}

bool capture_find_unnamed(Call *call, Stream *stream, bool is_home, Capture **out) {
    ASSERT_LOCKED(&stream->lock);
    Capture *seen = stream->capture;
    *out = NULL;
    if (!stream->exposed || !process_is_running() ||
        (!stream_may_capture_unseen(stream) && !seen) || device_check(stream->device))
        return true;
    bool exists = stream_standing(stream, is_home) >= STREAM_EXISTS;
    if (exists && !stream_is_capturing(stream))
        return true;
    cuuint64_t id = exists ? id_under_way(stream) : 0;
    /* The driver could not say, so assume that the last capture seen is still under way. It makes
     * no difference that an announcement has been released, since that may have been for another
     * capture. */
    if (!id) {
        *out = seen && !timeline_has_ended(&seen->timeline) ? seen : NULL;
        return true;
    }
    *out = find_or_add(stream, id);
    if (stream->thread == thread_serial())
        stream_schedule(call, stream);
    return *out != NULL;
}

void captures_end_unattached(Stream *stream) {
    ASSERT_LOCKED(&stream->lock);
    for (Capture *capture; (capture = stream->unattached);) {
        stream->unattached = capture->next_unattached;
        on_graph_death(capture);
    }
}

static _Atomic uint64_t markers_made, markers_dead;

static void on_marker_death(void *unused) {
    (void)unused;
    markers_dead++;
}

/* Makes, launches and destroys an empty graph, as a marker. It sets number to the value that
 * markers_dead reaches at that graph's death. The death is counted even if the launch fails. */
static CUresult send_marker(const Device *device, uint64_t *number) {
    CUgraph graph;
    CUgraphExec executable;
    bool created = false;
    CUresult result = driver.cuGraphCreate(&graph, 0);
    if (result)
        return result;
    result = attach(graph, on_marker_death, &markers_dead, &created);
    *number = atomic_fetch_add(&markers_made, created) + created;
    if (!result)
        result = driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
    driver.cuGraphDestroy(graph);
    if (result)
        return result;
    result = driver.cuGraphLaunch(executable, device->free_stream);
    driver.cuGraphExecDestroy(executable);
    return result ? result : driver.cuStreamSynchronize(device->free_stream);
}

/* The driver destroys launched graphs on a thread of its own, in order. So once a graph that is
 * destroyed now has died, so have those that were destroyed before. */
void captures_await_deaths(const Call *call, Device *device) {
    uint64_t number = 0;
    if (living_graphs <= (call->capture != NULL) || !device_is_gpu(device) ||
        device_check(device) || DEVICE_CALL(device, send_marker(device, &number)))
        return;
    uint64_t deadline = os_now_ns() + MAX_DEATH_WAIT_NS;
    for (unsigned tries = 0; markers_dead < number && os_now_ns() < deadline; tries++)
        os_back_off(tries);
}
