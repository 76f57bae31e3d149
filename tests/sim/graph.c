/* Captures, and the graphs that they make. A graph runs its branches in the order of their capture.
 */
#include "sim.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

struct CUuserObjectObject {
    Link link;
    void *data;
    CUhostFn destroy;
};

static List graphs;
static _Thread_local CUstreamCaptureMode thread_mode;

CUresult capture_spoil(Graph *graph, CUresult result) {
    graph->spoiled = true;
    return result;
}

CUresult captures_guard(void) {
    CUresult result = CUDA_SUCCESS;
    LIST_FOR_EACH (Graph, graph, &graphs) {
        if (!graph->origin || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
            thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        if (graph->thread == &thread_mode || (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                              thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            result = capture_spoil(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

static bool captures_in(const Graph *graph, const Context *context, bool blocking_only) {
    return graph->origin && graph->origin->context == context &&
           (graph->origin->blocking || !blocking_only);
}

bool captures_spoil(const Context *context, bool blocking_only) {
    bool any = false;
    LIST_FOR_EACH (Graph, graph, &graphs)
        if (captures_in(graph, context, blocking_only))
            any = graph->spoiled = true;
    return any;
}

bool captures_block_legacy(const Context *context) {
    LIST_FOR_EACH (Graph, graph, &graphs)
        if (captures_in(graph, context, true))
            return true;
    return false;
}

Graph *capture_with_id(uint64_t id) {
    LIST_FOR_EACH (Graph, graph, &graphs)
        if (graph->origin && graph->id == id)
            return graph;
    return NULL;
}

/* A real driver destroys graphs' user objects in order, a little later, on a thread of its own.
 * That would keep a seed from repeating a run, so the simulator does it only while a test asks. */
static struct {
    bool late;
    List objects;
    pthread_t thread;
} deaths;

static void *run_deaths(void *unused) {
    for (bool more = true; more;) {
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
        sim_lock();
        for (CUuserObject object; (object = LIST_POP(struct CUuserObjectObject, &deaths.objects));
             free(object)) {
            SHOW_ORDER(acquire, &deaths);
            object->destroy(object->data);
        }
        more = deaths.late;
        sim_leave(NULL);
    }
    return unused;
}

void graphs_delay_deaths(bool late) {
    sim_lock();
    deaths.late = late;
    sim_leave(NULL);
    if (late ? pthread_create(&deaths.thread, NULL, run_deaths, NULL)
             : pthread_join(deaths.thread, NULL))
        misuse("the thread for late deaths could not be started or joined");
}

static void destroy_object(CUuserObject object) {
    if (deaths.late) {
        SHOW_ORDER(release, &deaths);
        list_append(&deaths.objects, &object->link);
        return;
    }
    object->destroy(object->data);
    free(object);
}

void graph_release(Graph *graph) {
    if (--graph->refs)
        return;
    LIST_FOR_EACH (struct CUuserObjectObject, object, &graph->objects)
        destroy_object(object);
    LIST_FOR_EACH (Op, op, &graph->ops) {
        if (op->allocation) {
            op->allocation->nodes--;
            allocation_end_if_unused(op->allocation);
        }
        free(op);
    }
    list_remove(&graphs, &graph->link);
    free(graph);
}

void graphs_list(FILE *out) {
    if (graphs.first)
        (void)fputs("graph ", out);
}

static void check_graph(const Graph *wanted) {
    LIST_FOR_EACH (Graph, graph, &graphs)
        if (graph == wanted)
            return;
    misuse("a dead graph was used");
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

static CUresult inspect(CUstream handle, CUstreamCaptureStatus *status, Graph **graph) {
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (stream == &stream->context->legacy && captures_block_legacy(stream->context))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *graph = stream->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (*graph)
        *status = (*graph)->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    ENTER();
    Graph *graph;
    return inspect(handle, status, &graph);
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *out, const CUgraphNode **dependencies, size_t *count) {
    ENTER();
    Graph *graph = NULL;
    TRY(inspect(handle, status, &graph));
    if (graph && id)
        *id = graph->id;
    if (graph && out)
        *out = graph;
    if (dependencies)
        *dependencies = NULL;
    if (count)
        *count = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (stream == &stream->context->legacy || stream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    Graph *graph = sim_new(sizeof *graph);
    *graph = (Graph){
        .id = sim_new_id(), .refs = 1, .origin = stream, .mode = mode, .thread = &thread_mode};
    list_append(&graphs, &graph->link);
    stream->capture = graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    Graph *graph = stream->capture;
    if (!graph || graph->origin != stream)
        return CUDA_ERROR_INVALID_VALUE;
    streams_leave_capture(graph);
    graph->origin = NULL;
    *out = graph->spoiled ? NULL : graph;
    if (*out)
        return CUDA_SUCCESS;
    graph_release(graph);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
    ENTER();
    (void)flags;
    *out = sim_new(sizeof **out);
    **out = (Graph){.id = sim_new_id(), .refs = 1};
    list_append(&graphs, &(*out)->link);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    *count = 0;
    for (const Link *link = graph->ops.first; link; link = link->next)
        ++*count;
    return nodes ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER();
    check_graph(graph);
    graph_release(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    ENTER();
    (void)flags;
    graph->refs++;
    *out = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER();
    graph_release((Graph *)executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    ENTER();
    Graph *graph = (Graph *)executable;
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    LIST_FOR_EACH (Op, op, &graph->ops) {
        memory_launch(op);
        TRY(stream_submit(stream, *op, true));
    }
    graph->refs++;
    return stream_submit(stream, (Op){.kind = OP_NOTHING, .graph = graph}, true);
}

CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destroy, unsigned refs,
                            unsigned flags) {
    ENTER();
    if (refs != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    *out = sim_new(sizeof **out);
    (*out)->data = data;
    (*out)->destroy = destroy;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
    ENTER();
    if (count != 1)
        return CUDA_ERROR_INVALID_VALUE;
    object->destroy(object->data);
    free(object);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
    ENTER();
    check_graph(graph);
    if (count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE)
        return CUDA_ERROR_INVALID_VALUE;
    list_append(&graph->objects, &object->link);
    return CUDA_SUCCESS;
}
