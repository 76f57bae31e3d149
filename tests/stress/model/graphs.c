/* Captures, which stay open while other steps go on, and the graphs that they make.
 *
 * A graph leaves each of its blocks as it found it, so that it can be launched again. The block's
 * owner may free it at any time, and the graph must still find it intact. */
#include "model.h"

#define MAX_GRAPHS 4

static _Thread_local struct {
    Graph *graph;
    Handle *handle;
    cupool_announcement announcement;
    bool blind;
} mine;

/* Graphs that share this heap are launched one after another, and keep nothing in it. */
static cupool_graph_heap shared_heap;
static Moment shared_launched;

bool capture_may_reuse(const Block *old, const Block *block) {
    return mine.graph && block->home == mine.handle->stream && old->captured && old->graph &&
           old->owner == OWNER_NONE && old->pool == block->pool && old->home == block->home &&
           (old->graph == mine.graph || (old->graph->shares && mine.graph->shares));
}

bool capture_is_mine(void) {
    return mine.graph != NULL;
}

static void count_capture(Stream *stream, bool begins) {
    unsigned change = begins ? 1 : UINT32_MAX;
    stream->capturing = begins;
    stream->device->captures += change;
    stream->device->blocking_captures += stream->blocking ? change : 0;
    model.captures += change;
    model.blind_captures += mine.blind ? change : 0;
    mine.handle->pins += change;
}

cupool_announcement capture_announce(const Device *device) {
    const Handle *handle = handle_to(DEVICE, device);
    cupool_announcement announcement = 0;
    if (handle)
        OK(cupool_device_announce_capture, handle->value, &announcement);
    return announcement;
}

/* cupool cannot see a capture that begins in the middle of a call. */
void act_capture(void) {
    if (mine.graph || model.graphs.count >= MAX_GRAPHS || !be_alone())
        return;
    Handle *handle = stream_pick(NULL);
    if (!handle || !handle->stream->native || handle->stream->kind == STREAM_DEFAULT)
        return;
    Stream *stream = handle->stream;
    Device *device = stream->device;
    stream_seal(stream);
    if (stream->blocking && !device->blocking_captures)
        stream_seal(device->standard);
    mine.graph = record_new(sizeof *mine.graph);
    mine.graph->device = device;
    mine.handle = handle;
    mine.announcement = one_in(2) ? capture_announce(device) : 0;
    mine.blind = stream->kind != STREAM_OWNED && !stream->blocking && !mine.announcement;
    model.had_graphs = true;
    count_capture(stream, true);
    SAY("    stream %" PRIu32 " begins", stream->serial);
    /* The strict modes hold only if the thread is not relaxed, as NATIVE would make it. */
    CUcontext popped;
    CHECK(!cu.cuCtxPushCurrent(device->context));
    EQUAL((uint64_t)cu.cuStreamBeginCapture(stream->native, (CUstreamCaptureMode)below(3)), 0);
    CHECK(!cu.cuCtxPopCurrent(&popped));
    mine.graph->shares = model.captures == 1 && one_in(2);
    if (mine.graph->shares && !shared_heap)
        OK(cupool_graph_heap_create, 0, &shared_heap);
    if (mine.graph->shares)
        OK(cupool_graph_heap_join, shared_heap, handle->value);
}

/* Only calls that name the stream may have added nodes. */
static void end_capture(void) {
    Stream *stream = mine.handle->stream;
    Graph *graph = mine.graph;
    CUgraph made;
    size_t nodes = 0;
    SAY("    stream %" PRIu32 " ends", stream->serial);
    NATIVE(graph->device, cuStreamEndCapture(stream->native, &made));
    NATIVE(graph->device, cuGraphGetNodes(made, NULL, &nodes));
    EQUAL(nodes, graph->nodes);
    NATIVE(graph->device, cuGraphInstantiateWithFlags(&graph->executable, made, 0));
    NATIVE(graph->device, cuGraphDestroy(made));
    count_capture(stream, false);
    OK(cupool_release, mine.announcement);
    set_add(&model.graphs, graph);
    mine.graph = NULL;
}

static void add_kernel(cupool_ptr ptr, Run run, uint32_t serial) {
    gpu_launch(mine.graph->device, mine.handle->stream->native, ptr, run, serial);
    mine.graph->nodes++;
}

/* A launch follows the allocation of each of the graph's blocks, so a call may say so or not. */
static uint32_t copy_flags(void) {
    return one_in(4) ? CUPOOL_COPY_ORDERED : 0;
}

static void add_copy(cupool_ptr to, cupool_ptr from, uint64_t bytes) {
    OK(cupool_copy, to, from, bytes, mine.handle->value, copy_flags());
    mine.graph->nodes++;
}

static void enlist(Block *block) {
    SAY("    block %" PRIu32 " joins the graph", block->serial);
    block->graph = mine.graph;
    mine.graph->blocks[mine.graph->block_count++] = block;
}

static bool may_join(const void *item, const void *stream) {
    const Block *block = item;
    return block_is_usable(block, NULL) && block_is_known(block) && !block->parent &&
           block->pins == 0 && block->run_count && kernel_reaches(block, stream) &&
           block->home->device == mine.graph->device;
}

/* Checks a run, spoils it, and restores it: from the graph's own memory if there is some. */
static void use_older_block(cupool_ptr own, uint64_t own_bytes) {
    const Handle *stream = mine.handle;
    Block *block = block_claim(may_join, stream->stream);
    if (!block)
        return;
    enlist(block);
    Run run = run_pick(block);
    cupool_ptr at = block->ptr + run.offset;
    if (own) {
        run.bytes = lesser(run.bytes, own_bytes);
        add_copy(own, at, run.bytes);
    } else if (!(block->pool && block->owner == OWNER_RAW && one_in(4))) {
        OK(cupool_pointer_mark_used_ex, at, stream->value, one_in(4) ? CUPOOL_MARK_ORDERED : 0);
    } else {
        add_kernel(block->ptr, run, block->serial);
        block_free(block, stream);
        return;
    }
    add_kernel(block->ptr, run, block->serial);
    OK(cupool_fill, at, 0xee, 1, run.bytes, stream->value, copy_flags());
    mine.graph->nodes++;
    if (own)
        add_copy(at, own, run.bytes);
    else
        add_kernel(block->ptr, run, 0);
}

static void use_own_memory(const Handle *pool) {
    cupool_stream stream = mine.handle->value;
    cupool_pointer_info info = {.struct_size = sizeof info};
    Run run = {0, size_within(12), pattern_new()};
    cupool_ptr ptr;
    REFUSED(CAPTURE, cupool_buffer_alloc, pool->value, run.bytes, stream, &ptr);
    OK(cupool_alloc, pool->value, run.bytes, stream, &ptr);
    OK(cupool_pointer_get_info, ptr, &info);
    CHECK(info.flags & CUPOOL_POINTER_IN_GRAPH);
    add_kernel(ptr, run, 0);
    add_kernel(ptr, run, ++model.serials);
    use_older_block(ptr, run.bytes);
    bool named = one_in(2);
    OK(cupool_free, ptr, named ? stream : 0);
    if (!named)
        OK(cupool_stream_flush, stream);
    mine.graph->nodes += 2;
    mine.graph->allocates = true;
}

static void allocate(void) {
    const Handle *handle = pool_pick(mine.graph->device);
    if (!handle)
        return;
    const Pool *pool = handle->pool;
    const cupool_pool_options *options = &pool->options;
    mine.handle->stream->pools |= pool->bit;
    bool shares = mine.graph->shares;
    if (!shares && pool_is_driver_pool(pool) &&
        !(options->flags & CUPOOL_POOL_ORDINARY_IN_CAPTURE)) {
        /* A real driver gives a graph no memory that can be shared. */
        if (!(pool->fixed_flags & CUPOOL_POOL_SHAREABLE))
            use_own_memory(handle);
        return;
    }
    Block *block =
        block_allocate(handle, mine.handle, shares || one_in(2) ? OWNER_RAW : OWNER_BUFFER);
    if (!block)
        return;
    enlist(block);
    block->captured = true;
    Run run = {0, lesser(block->bytes, model.window), pattern_new()};
    if (kernel_reaches(block, mine.handle->stream)) {
        add_kernel(block->ptr, run, 0);
        add_kernel(block->ptr, run, block->serial);
    }
    if (block->owner == OWNER_RAW && (shares || one_in(2)))
        block_free(block, one_in(2) ? mine.handle : NULL);
}

static void try_what_would_spoil_it(const Handle *stream) {
    uint32_t word = 0;
    uint32_t other = 0;
    REFUSED(CAPTURE, cupool_stream_synchronize, stream->value);
    REFUSED(CAPTURE, cupool_stream_query, stream->value, &word);
    REFUSED(CAPTURE, cupool_copy, (uintptr_t)&word, (uintptr_t)&other, 4, stream->value, 0);
    REFUSED(CAPTURE, cupool_fill, (uintptr_t)&word, 1, 4, 4, stream->value, 0);
    OK(cupool_stream_flush, stream->value);
}

/* As a library does that is handed the native stream. The driver will not say which stream it is.
 */
static void use_through_a_new_wrap(void) {
    const Handle *device = handle_to(DEVICE, mine.graph->device);
    Handle *first = mine.handle;
    Handle second = *first;
    if (!device || first->stream->kind == STREAM_OWNED)
        return;
    OK(cupool_stream_wrap, device->value, first->stream->native, CUPOOL_BORROWED, 0, &second.value);
    mine.handle = &second;
    use_older_block(0, 0);
    mine.handle = first;
    OK(cupool_release, second.value);
}

void capture_go_on(bool must_end) {
    if (must_end || mine.graph->block_count == GRAPH_BLOCKS || one_in(6)) {
        if (be_alone())
            end_capture();
    } else if (one_in(6)) {
        try_what_would_spoil_it(mine.handle);
    } else if (one_in(8)) {
        use_through_a_new_wrap();
    } else if (one_in(2)) {
        allocate();
    } else {
        use_older_block(0, 0);
    }
}

/* The default stream, while a blocking stream captures. */
void act_use_blocked_stream(void) {
    const Device *device = &model.devices[below(model.device_count)];
    const Handle *stream = device->blocking_captures ? handle_to(STREAM, device->standard) : NULL;
    const Handle *pool = stream ? pool_pick(device) : NULL;
    Block *block = stream && one_in(2) ? block_claim(block_is_raw, NULL) : NULL;
    if (block)
        block_free(block, stream);
    else if (pool && model.blocks.count < model.block_room)
        block_allocate(pool, stream, OWNER_RAW);
    else if (stream)
        try_what_would_spoil_it(stream);
}

void act_launch_graph(void) {
    Graph *graph = set_pick(&model.graphs, NULL, NULL);
    const Handle *handle = graph ? stream_pick(graph->device) : NULL;
    if (!handle)
        return;
    Stream *stream = handle->stream;
    order_after(stream, graph->launched);
    if (graph->shares)
        order_after(stream, shared_launched);
    for (unsigned i = 0; i < graph->block_count && !graph->launched.stream; i++) {
        const Block *block = graph->blocks[i];
        order_after(stream, (Moment){block->home, block->born});
        order_for(stream, block, true);
    }
    SAY("    on stream %" PRIu32, stream->serial);
    gpu_enter(graph->device);
    CUresult result = cu.cuGraphLaunch(graph->executable, stream->native);
    /* A sync tells a fault on the GPU, which is sticky, from a launch that the driver refused. */
    CUresult synced = result ? cu.cuStreamSynchronize(stream->native) : CUDA_SUCCESS;
    gpu_leave(CUDA_SUCCESS, "cuGraphLaunch", __FILE__, __LINE__);
    if (result)
        FAIL("cuGraphLaunch gave %d, and then a sync %d, for a graph of %zu nodes and %u blocks, "
             "with %s, %s, that %s",
             result, synced, graph->nodes, graph->block_count,
             graph->shares ? "the shared heap" : "no shared heap",
             graph->allocates ? "with allocation nodes" : "with no allocation node",
             graph->launched.stream ? "has run before" : "has never run");
    graph->launched = moment_next(stream);
    if (graph->shares)
        shared_launched = graph->launched;
}

void graph_destroy(Graph *graph) {
    set_remove(&model.graphs, graph);
    for (unsigned i = 0; i < graph->block_count; i++) {
        Block *block = graph->blocks[i];
        SAY("    block %" PRIu32 " leaves its graph", block->serial);
        block->graph = NULL;
        block->captured = false;
        if (block->owner == OWNER_NONE)
            set_remove(&model.blocks, block);
        else if (graph->launched.stream)
            use_add(block, (Use){graph->launched, true, true});
    }
    NATIVE(graph->device, cuGraphExecDestroy(graph->executable));
    if (!model.graphs.count && !model.captures) {
        cupool_graph_heap heap = shared_heap;
        shared_heap = 0;
        shared_launched = (Moment){0};
        OK(cupool_release, heap);
    }
}

void act_destroy_graph(void) {
    Graph *graph = set_pick(&model.graphs, NULL, NULL);
    if (graph)
        graph_destroy(graph);
}
