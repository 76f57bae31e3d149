/* Sending, exporting and importing. Only the simulated driver lets a process import its own pool.
 */
#include "model.h"

#include <unistd.h>

static bool is_exportable(const void *item, const void *pool) {
    const Block *block = item;
    return block_is_usable(block, NULL) && block->pool == pool && block->run_count;
}

static void import_block(cupool_pool pool, const Block *block, const Handle *stream,
                         const unsigned char *descriptor) {
    cupool_buffer buffers[2];
    cupool_ptr ptrs[2];
    uint64_t bytes;
    for (int i = 0; i < 2; i++) {
        OK(cupool_buffer_import, pool, descriptor, CUPOOL_DESCRIPTOR_BYTES, stream->value,
           &buffers[i]);
        OK(cupool_buffer_get_range, buffers[i], &ptrs[i], &bytes);
        CHECK(bytes == block->bytes && ptrs[i] == ptrs[0]);
    }
    OK(cupool_release, buffers[0]);
    gpu_launch(block->device, stream->stream->native, ptrs[1], run_pick(block), block->serial);
    OK(cupool_release, buffers[1]);
    OK(cupool_stream_synchronize, stream->value);
}

void act_export(void) {
    unsigned char of_pool[CUPOOL_DESCRIPTOR_BYTES];
    unsigned char of_block[CUPOOL_DESCRIPTOR_BYTES];
    uint64_t file;
    cupool_pool imported;
    const Handle *pool = be_alone() ? pool_pick(NULL) : NULL;
    if (!pool)
        return;
    bool shareable = pool->pool->fixed_flags & CUPOOL_POOL_SHAREABLE;
    WANT(shareable ? CUPOOL_OK : CUPOOL_ERROR_NOT_SUPPORTED, cupool_pool_export, pool->value,
         of_pool, sizeof of_pool, &file);
    if (!shareable)
        return;
    const Block *block = block_claim(is_exportable, pool->pool);
    const Handle *device = handle_to(DEVICE, pool->pool->device);
    const Handle *stream = stream_pick(pool->pool->device);
    if (block)
        OK(cupool_pointer_export, block->ptr, of_block, sizeof of_block);
    if (block && device && stream && cu.sim) {
        order_for(NULL, block, false);
        REFUSED(BAD_DESCRIPTOR, cupool_pool_import, device->value, of_block, sizeof of_block, file,
                &imported);
        OK(cupool_pool_import, device->value, of_pool, sizeof of_pool, file, &imported);
        import_block(imported, block, stream, of_block);
        OK(cupool_release, imported);
    }
    CHECK(close((int)file) == 0);
}

static bool is_sendable(const void *item, const void *unused) {
    const Handle *handle = item;
    const Pool *pool = handle->block->pool;
    return handle_may_go(item, unused) && handle->bytes && pool && !handle->block->spilled &&
           is_exportable(handle->block, pool) &&
           (pool->has_pages || (pool->fixed_flags & CUPOOL_POOL_SHAREABLE));
}

/* The descriptor alone holds the block for a while, and the sender then receives it itself. */
void act_send(void) {
    unsigned char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    Handle *handle =
        be_alone() && !model.captures ? set_pick(&model.handles[BUFFER], is_sendable, NULL) : NULL;
    const Handle *home = handle && stream_is_open(handle->block->home)
                             ? handle_to(STREAM, handle->block->home)
                             : NULL;
    const Handle *pool = home ? handle_to(POOL, handle->block->pool) : NULL;
    if (!pool)
        return;
#ifdef _WIN32
    REFUSED(NOT_SUPPORTED, cupool_buffer_send, handle->value, 0, descriptor, sizeof descriptor);
    return;
#endif
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    OK(cupool_buffer_send, handle->value, 0, descriptor, sizeof descriptor);
    OK(cupool_release, handle->value);
    OK(cupool_pool_get_stats, pool->value, &stats);
    EQUAL(stats.sent_buffers, 1);
    EQUAL(stats.live_bytes, pool->pool->stats.live_bytes);
    OK(cupool_buffer_receive, descriptor, sizeof descriptor, home->value, &handle->value);
    cupool_buffer again;
    REFUSED(BAD_DESCRIPTOR, cupool_buffer_receive, descriptor, sizeof descriptor, home->value,
            &again);
}
