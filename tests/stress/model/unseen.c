/* Reads on a stream that cupool is never told of: of exports, of an unmarked pool's blocks, and of
 * a graph's memory there. The reader falls behind first, so that it is still to come at the free.
 */
#include "model.h"

static void read_unseen(Block *block) {
    Stream *reader = block->home->device->unseen;
    stream_dawdle(reader);
    order_after(reader, (Moment){block->home, block->born});
    contents_check(block, reader);
    for (unsigned i = 0; i < block->use_count; i++)
        block->uses[i].unmarked |= block->uses[i].moment.stream == reader;
}

static bool may_be_exported(const void *item, const void *unused) {
    const Block *block = item;
    return block_is_usable(block, unused) && block_is_known(block) && !block->parent &&
           block->born && block->home->native && kernel_reaches(block, block->home->device->unseen);
}

void act_export_block(void) {
    Block *block = block_claim(may_be_exported, NULL);
    if (!block)
        return;
    const Handle *buffer = block->owner == OWNER_BUFFER ? handle_to(BUFFER, block) : NULL;
    if (buffer && one_in(2))
        OK(cupool_buffer_mark_exported, buffer->value);
    else
        OK(cupool_pointer_mark_exported, block->ptr + below((uint32_t)block->bytes));
    read_unseen(block);
    if (block->owner == OWNER_RAW && block->pins == 1 && one_in(2))
        block_free(block, one_in(2) ? stream_pick_for(block) : NULL);
}

/* ---- Unmarked pools ---- */

static bool is_unmarked(const void *item, const void *unused) {
    const Pool *pool = ((const Handle *)item)->pool;
    (void)unused;
    return pool->unmarked && pool->device->context && pool->memory != CUPOOL_MEMORY_HOST;
}

/* A block's own stream may reuse it at once, so this is one that no other step allocates on. */
static bool open_own_stream(const Pool *pool, Handle *out) {
    const Handle *device = handle_to(DEVICE, pool->device);
    void *native;
    if (!device)
        return false;
    *out = (Handle){.kind = STREAM};
    OK(cupool_stream_create, device->value, CUPOOL_STREAM_NON_BLOCKING, &out->value);
    OK(cupool_stream_get_native, out->value, &native);
    out->stream = stream_new(pool->device, STREAM_OWNED, native, false);
    return true;
}

static void close_own_stream(const Handle *stream) {
    if (one_in(2))
        OK(cupool_stream_flush, stream->value);
    if (one_in(2))
        OK(cupool_stream_synchronize, stream->value);
    stream_seal(stream->stream);
    OK(cupool_release, stream->value);
}

void act_drop_under_reader(void) {
    const Handle *pool = handle_pick(POOL, is_unmarked, NULL);
    Handle stream;
    if (!pool || !open_own_stream(pool->pool, &stream))
        return;
    Block *block = block_allocate(pool, &stream, OWNER_RAW);
    if (block) {
        contents_paint(block, stream.stream);
        read_unseen(block);
        block_free(block, one_in(2) ? &stream : NULL);
    }
    close_own_stream(&stream);
}

/* As a framework does, this reads a graph's output after freeing it, and then drops the graph. */
void act_drop_graph_under_reader(void) {
    const Handle *pool =
        be_alone() && !model.captures ? handle_pick(POOL, is_unmarked, NULL) : NULL;
    Handle stream;
    if (!pool || pool->pool->memory != CUPOOL_MEMORY_DEVICE ||
        (pool->pool->fixed_flags & CUPOOL_POOL_SHAREABLE) || pool->pool->options.spill_bytes ||
        !open_own_stream(pool->pool, &stream))
        return;
    Device *device = pool->pool->device;
    CUstream native = stream.stream->native;
    cupool_announcement announcement = capture_announce(device);
    cupool_graph_heap heap;
    CUgraph graph;
    CUgraphExec executable;
    model.had_graphs = true;
    OK(cupool_graph_heap_create, 0, &heap);
    model.captures++;
    NATIVE(device, cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cupool_graph_heap_join, heap, stream.value);
    Block *block = block_allocate(pool, &stream, OWNER_RAW);
    if (block) {
        contents_paint(block, stream.stream);
        block_free(block, &stream);
    }
    NATIVE(device, cuStreamEndCapture(native, &graph));
    model.captures--;
    OK(cupool_release, announcement);
    NATIVE(device, cuGraphInstantiateWithFlags(&executable, graph, 0));
    NATIVE(device, cuGraphDestroy(graph));
    NATIVE(device, cuGraphLaunch(executable, native));
    if (one_in(2))
        OK(cupool_pool_trim, pool->value, 0);
    if (block)
        read_unseen(block);
    NATIVE(device, cuGraphExecDestroy(executable));
    OK(cupool_release, heap);
    close_own_stream(&stream);
}
