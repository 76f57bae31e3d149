#include "alloc/guarded.h"

#include "core/block.h"
#include "core/damage.h"
#include "core/device.h"
#include "core/stream.h"
#include "free/examine.h"
#include "free/quarantine.h"
#include "provider/sanitizer.h"

/* While a green context is current, stream 0 means that context's to the caller's kernels, but the
 * primary context's to cupool's fills, and neither follows the other. So an allocation orders the
 * two before and after its fills. This returns that green context, or null if there is none. */
static CUcontext green_context_of(const Call *call) {
    const Stream *stream = call->stream;
    CUcontext context = NULL;
    CUgreenCtx green = NULL;
    bool is_green =
        call->access == ACCESS_OPEN && (stream_is_legacy(stream) || stream_is_per_thread(stream)) &&
        driver.cuStreamGetCtx_v2 && !driver.cuStreamGetCtx_v2(stream->native, &context, &green) &&
        green && context == stream->device->context;
    return is_green && !driver.cuCtxGetCurrent(&context) ? context : NULL;
}

/* Makes the call's default stream in one context wait for the same stream in another. */
static CUresult order_contexts(const Call *call, CUcontext first, CUcontext second) {
    CUstream native = call->stream->native;
    return first && second ? DRIVER_CALL(first, driver_order_streams(native, second, native))
                           : CUDA_SUCCESS;
}

bool guarded_prepare(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    if (!driver_ok(call, order_contexts(call, green_context_of(call), pool->device->context),
                   "follow the green context"))
        return false;
    quarantine_tend(call, pool);
    if (call->access == ACCESS_OPEN && !attempt->arena->graph_heap)
        attempt->bytes += guard_padding(attempt->bytes, attempt->alignment);
    return damage_check_none(call, pool->device, pool);
}

bool guarded_begin(Call *call, const Attempt *attempt, Block *block, Label label) {
    const Segment *segment = block_segment(block);
    Stream *stream = segment->stream;
    Pool *pool = segment->pool;
    bool is_padded = attempt->bytes > attempt->asked_bytes && segment->origin != ORIGIN_SPILLED;
    Guard *guard = is_padded ? guard_begin(call, block, attempt->alignment, label) : NULL;
    /* A graph's blocks have no guards, and the graph uses them after their frees. */
    if (pool->checker->leaves_it_to_tool && segment->chunk) {
        if (guard)
            sanitizer_begin_block(guard->address, guard->bytes);
        else
            sanitizer_allow_all(block_address(block));
    }
    if ((is_padded && !guard) || !(label_begin(block, label) || FAIL_NO_RECORD(call)))
        return false;
    if (!guard)
        return true;
    lock_drop(&stream->lock);
    CUresult result = CUDA_SUCCESS;
    mutex_take(&pool->checker->mutex);
    if (pool_may_be_examined(pool)) {
        result = poison(pool, guard->range.start, guard->range.end, stream->native);
        guard->has_zones = !result;
    }
    /* Another stream must wait for that fill as it would for the allocation. */
    uint64_t epoch = guard->laid_epoch = device_epoch_now(stream->device);
    os_mutex_drop(&pool->checker->mutex);
    if (!result)
        result = order_contexts(call, pool->device->context, green_context_of(call));
    lock_take(&stream->lock);
    block->epoch = epoch;
    return driver_ok(call, result, "poison the block");
}
