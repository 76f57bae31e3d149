#include "copy/staged_async.h"

#include "alloc/alloc.h"
#include "core/pool_create.h"
#include "free/free.h"

#define MIN_CHUNK (16 * MIB)
/* Each chunk needs a host function, and cuLaunchHostFunc blocks once a stream has 56 pending. */
#define MAX_CHUNKS 16

/* Sets call->pool to the device's staging pool, reopening the device if need be. */
static bool use_staging_pool(Call *call) {
    if (call->pool)
        return true;
    call->device = call->stream->device;
    WITH_LOCK (&registry_lock)
        call->device->users++;
    if (stream_open_default(call, call->device))
        call->pool = pool_of_device(call, call->device, OWN_STAGING);
    return call->pool != NULL;
}

static bool stage_part(Call *call, const Copy *part, uint64_t staging) {
    Copy in = *part;
    Copy out = *part;
    in.to = out.from = (PointerInfo){.address = staging, .memory = CUPOOL_MEMORY_PINNED};
    in.to_pitch = out.from_pitch = part->width;
    return transfer_enqueue(call, &in) && transfer_enqueue(call, &out);
}

bool staged_copy_async(Call *call, const Copy *copy) {
    uint64_t bytes = copy->width * copy->rows;
    uint64_t chunk =
        min_u64(bytes, max_u64(MIN_CHUNK, round_up((bytes - 1) / MAX_CHUNKS + 1, MIB)));
    AllocRequest request = {.bytes = chunk, .state = BLOCK_RAW};
    Block *block =
        use_staging_pool(call) ? alloc_from_pool_and_lock(call, call->pool, request) : NULL;
    if (!block)
        return false;
    uint64_t staging = block_address(block);
    lock_drop(&call->stream->lock);

    uint64_t rows = max_u64(chunk / copy->width, 1);
    bool ok = true;
    for (uint64_t row = 0; ok && row < copy->rows; row += rows) {
        for (uint64_t offset = 0; ok && offset < copy->width; offset += chunk) {
            Copy part = *copy;
            part.to.address += row * copy->to_pitch + offset;
            part.from.address += row * copy->from_pitch + offset;
            part.width = min_u64(chunk, copy->width - offset);
            part.rows = min_u64(rows, copy->rows - row);
            ok = stage_part(call, &part, staging);
        }
    }
    lock_take(&call->stream->lock);
    block_free_and_unlock(call, block);
    return ok;
}
