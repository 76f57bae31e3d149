#include "free/settle.h"

#include "base/process.h"
#include "core/arena.h"
#include "core/device.h"
#include "core/gpu_timeline.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/recycle.h"

static bool is_working_gpu(Device *device) {
    return device_is_gpu(device) && !device_check(device);
}

static CUresult advance(Call *call, Device *device, FenceWait wait) {
    CUresult result = gpu_advance(call, device, wait);
    gpu_queue_collect(call, device);
    return result;
}

void settle_poll(Call *call, Device *device) {
    if (gpu_is_fenced(device) && is_working_gpu(device))
        gpu_advance(call, device, FENCE_QUERY);
    gpu_queue_collect(call, device);
}

CUresult settle_all(Call *call, Device *device) {
    CUresult result = is_working_gpu(device) ? gpu_wait(call, device) : CUDA_SUCCESS;
    gpu_queue_collect(call, device);
    return device->lost ? CUDA_SUCCESS : result;
}

/* Returns whether a fence is in flight, or has just finished. On an idle GPU a new one finishes in
 * a few microseconds, which is worth waiting for. */
static bool fence(Call *call, Device *device) {
    if (gpu_is_fenced(device))
        return true;
    if (!is_working_gpu(device) || !gpu_fence(call, device))
        return false;
    advance(call, device, FENCE_POLL_BRIEFLY);
    return true;
}

/* cuCtxRecordEvent could spoil a capture that cupool cannot see, and running out of memory must
 * never do that. So an allocation fences the GPU only if it is sure not to run out. */
static bool is_sure_to_fit(Pool *pool, uint64_t bytes) {
    uint64_t spare_bytes = 0;
    return !pool_spare_bytes(pool, &spare_bytes) && spare_bytes >= bytes + 2 * DRIVER_POOL_STEP;
}

/* A capturing stream cannot be fenced. In a loop that captures one graph after another, every call
 * may find it capturing, and nothing else would ever free the earlier graphs' memory. */
static bool capture_strands_memory(const Call *call, const Pool *pool) {
    Stream *stream = call->stream;
    if (!call->capture)
        return false;
    bool strands = pool->dead_graph_bytes || (pool->direct && pool->device->gpu.waiting_bytes);
    lock_take(&stream->lock);
    LIST_FOR_EACH (Segment, segment, &stream->frees)
        strands = strands || segment->pool == pool;
    for (Block *block = stream->pending_blocks.first; block && !strands; block = block->next_queued)
        strands = block_segment(block)->pool == pool;
    lock_drop(&stream->lock);
    return strands;
}

CUresult settle_some(Call *call, Device *device) {
    if (!gpu_is_fenced(device) || !is_working_gpu(device))
        return settle_all(call, device);
    return advance(call, device, FENCE_WAIT);
}

bool settle_before_growth(Call *call, Pool *pool, uint64_t bytes, Stranded stranded,
                          bool is_short) {
    Device *device = pool->device;
    GpuTimeline *gpu = &device->gpu;
    if (!device_is_gpu(device))
        return false;
    uint64_t completed = gpu->completed_epoch;
    uint64_t queued = max_u64(gpu->waiting_bytes, gpu->is_awaited ? pool->queued_bytes : 0);
    uint64_t cap = pool->max_queued_bytes;
    bool must_wait = capture_strands_memory(call, pool);
    bool is_worth_it = gpu_is_awaited(device) || stranded.gpu_bytes >= MIN_CHUNK;
    if (!must_wait && is_worth_it && !gpu_is_fenced(device) && !is_short &&
        !(is_sure_to_fit(pool, bytes) && fence(call, device)))
        must_wait = cap != UINT64_MAX && (queued + stranded.unreachable_bytes > cap ||
                                          queued + stranded.dead_bytes > MAX_UNFENCED_GPU_BYTES);
    if (must_wait)
        settle_all(call, device);
    return gpu->completed_epoch != completed;
}

void settle_before_wrapping(Call *call) {
    Device *device = call->stream->device;
    settle_poll(call, device);
    if (device->gpu.waiting_bytes && !fence(call, device) &&
        device->gpu.waiting_bytes > MAX_UNFENCED_GPU_BYTES)
        settle_all(call, device);
    if (device->slow_free_count >= MAX_SLOW_FREES || device->slow_free_bytes >= MAX_SLOW_FREE_BYTES)
        cleanup_run(call, device, AT_SYNC);
}

void settle_after_sync(Call *call, bool wants_idle) {
    Device *device = call->stream->device;
    settle_poll(call, device);
    if (device->gpu.waiting_bytes || wants_idle)
        fence(call, device);
}

/* Under registry_lock. */
static bool is_closed_and_waiting(Device *device, const void *unused) {
    (void)unused;
    return !device->users && device_is_gpu(device) && gpu_is_awaited(device);
}

void settle_closed_devices(Call *call) {
    Device *device = NULL;
    while (process_is_running() && (device = device_next(device, is_closed_and_waiting, NULL))) {
        settle_all(call, device);
        drain_scheduled(call);
    }
}
