#include "feature/share.h"

#include "alloc/alloc.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/pool.h"
#include "core/segment.h"
#include "feature/buffer.h"
#include "free/stream_use.h"

#include <inttypes.h>
#include <string.h>

static _Atomic uint64_t last_serial;

/* Held from looking for an earlier import until a new one is recorded. */
static OsMutex importing;

/* ---- Exporting ---- */

static bool check_shareable(Call *call, const Pool *pool) {
    if (pool && pool->provider.exports_pages)
        return FAIL(
            call, NOT_SUPPORTED,
            "pool \"%s\" is expandable, and so has no driver pool to export; send its "
            "buffers with cupool_buffer_send, or create one with only CUPOOL_POOL_SHAREABLE",
            pool->name);
    return (pool && pool->provider.shareable) ||
           FAIL(call, NOT_SUPPORTED,
                "this memory is not from a shareable pool; create one with CUPOOL_POOL_SHAREABLE");
}

void share_export_pool(Call *call, void *out, uint64_t *os_handle) {
    Pool *pool = call->pool;
    int file = -1;
    if (!check_shareable(call, pool))
        return;
    CUresult result = DEVICE_CALL(pool->device, driver.cuMemPoolExportToShareableHandle(
                                                    &file, pool->provider.native,
                                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    if (!driver_ok(call, result, "export the pool"))
        return;
    *os_handle = (uint64_t)file;
    os_handle_keep_private(*os_handle);
    pool->exported = true;
    descriptor_write((Descriptor){.token = pool->token, .gpu = pool->device->uuid}, DESCRIBES_POOL,
                     out);
}

static bool may_export(Call *call, const Block *block, uint64_t ptr) {
    const Segment *segment = block_segment(block);
    const Pool *pool = segment->pool;
    if (!check_shareable(call, pool) ||
        !block_check_start(call, block, ptr, "export its start, and send the offset beside it"))
        return false;
    if (segment->origin == ORIGIN_GRAPH)
        return FAIL(call, CAPTURE,
                    "%#" PRIx64 " is a graph's memory; allocate it outside the capture", ptr);
    return pool->exported ||
           FAIL(call, INVALID_ARGUMENT,
                "pool \"%s\" has not been exported; call cupool_pool_export first", pool->name);
}

void share_export_block(Call *call, uint64_t ptr, void *out) {
    lock_take(&registry_lock);
    Block *block = block_lock(call, ptr);
    Segment *segment = block ? block_segment(block) : NULL;
    Descriptor descriptor = {0};
    if (block && may_export(call, block, ptr)) {
        pool_add_user(call->pool = segment->pool);
        if (!segment->serial)
            segment->serial = ++last_serial;
        descriptor = (Descriptor){.token = call->pool->token,
                                  .serial = segment->serial,
                                  .offset = ptr - segment->layout.base,
                                  .bytes = block->bytes,
                                  .gpu = call->pool->device->uuid};
    }
    if (block)
        lock_drop(&segment->stream->lock);
    lock_drop(&registry_lock);
    if (!call->pool || !device_ready(call, call->pool->device))
        return;
    CUresult result =
        DEVICE_CALL(call->pool->device,
                    driver.cuMemPoolExportPointer(&descriptor.data, ptr - descriptor.offset));
    if (driver_ok(call, result, "export the block"))
        descriptor_write(descriptor, DESCRIBES_BLOCK, out);
}

/* ---- Importing ---- */

Pool *share_import_pool(Call *call, const Descriptor *descriptor, uint64_t os_handle) {
    Device *device = call->device;
    if (!descriptor_check_gpu(call, descriptor, device))
        return NULL;
    if (!os_handle_is_open(os_handle))
        return FAIL_NULL(call, BAD_DESCRIPTOR,
                         "file descriptor %" PRIu64 " is not open in this process; pass on the "
                         "exporter's by inheritance or over a Unix socket",
                         os_handle);
    mutex_take(&importing);
    Pool *pool = pool_import(call, device, descriptor->token, os_handle);
    os_mutex_drop(&importing);
    return pool;
}

/* Issues another handle to an earlier import, and returns true, if that import is still live. */
static bool share_again(Call *call, const Descriptor *descriptor, uint64_t ptr,
                        cupool_buffer *out) {
    Segment *segment = segment_lock(ptr);
    if (!segment)
        return false;
    Block *block = &segment->single;
    bool live = segment->pool == call->pool && segment->serial == descriptor->serial &&
                block->state == BLOCK_BUFFER;
    if (live && buffer_reserve_slot(call, segment->stream) && stream_use_record(call, block)) {
        block->handle_count++;
        *out = buffer_issue(segment->stream, block, ptr, block->bytes);
    }
    lock_drop(&segment->stream->lock);
    return live;
}

/* Makes a segment and a buffer for an import. If it returns false, the caller must undo the
 * import. */
static bool share_anew(Call *call, Arena *arena, const Descriptor *descriptor, uint64_t base,
                       cupool_buffer *out) {
    Stream *stream = call->stream;
    lock_take(&stream->lock);
    Segment *segment = buffer_reserve_slot(call, stream)
                           ? segment_create(call, stream, arena, ORIGIN_DIRECT, base,
                                            descriptor->offset + descriptor->bytes)
                           : NULL;
    if (segment) {
        Block *block = &segment->single;
        segment->serial = descriptor->serial;
        block_begin(block, stream, descriptor->bytes, BLOCK_BUFFER);
        block->offset = (uint32_t)(descriptor->offset >> HEAP_UNIT_SHIFT);
        block->epoch = 0;
        arena_count_alloc(arena, block->bytes);
        *out = buffer_issue(stream, block, block_address(block), block->bytes);
    }
    lock_drop(&stream->lock);
    return segment != NULL;
}

bool share_import_block(Call *call, const Descriptor *descriptor, cupool_buffer *out) {
    Pool *pool = call->pool;
    if (!pool_is_imported(pool) || pool->token != descriptor->token)
        return FAIL(call, BAD_DESCRIPTOR,
                    "the block is not from pool \"%s\"; pass the pool that cupool_pool_import gave "
                    "for its exporter",
                    pool->name);
    Arena *arena = stream_require_open(call, "an import") ? arena_open(call, pool, NULL) : NULL;
    if (!arena)
        return false;
    uint64_t bytes = descriptor->offset + descriptor->bytes;
    uint64_t base = 0;
    mutex_take(&importing);
    CUresult result = DEVICE_CALL(pool->device, imported_open(&pool->provider, descriptor->serial,
                                                              descriptor->data, descriptor->offset,
                                                              bytes, &base));
    if (result == CUDA_ERROR_INVALID_VALUE)
        call_fail(call, CUPOOL_ERROR_BAD_DESCRIPTOR,
                  "the driver does not know the block as it is described; the exporter must not "
                  "have freed it");
    else if (driver_ok(call, result, "import the block") &&
             (share_again(call, descriptor, base + descriptor->offset, out) ||
              !share_anew(call, arena, descriptor, base, out)))
        DEVICE_CALL(pool->device, pool->provider.ops->free(&pool->provider, base, bytes, NULL));
    os_mutex_drop(&importing);
    WITH_LOCK (&call->stream->lock)
        arena_drop_ref(call, arena);
    return !call->status;
}
