#include "free/settle.h"

#include "base/heap_range.h"
#include "base/process.h"
#include "core/arena.h"
#include "core/gpu_timeline.h"
#include "core/stream.h"
#include "core/teardown.h"
#include "free/drain.h"
#include "free/recycle.h"

/* Where no fence may be recorded, memory comes back only if the host waits. So it waits long before
 * max_queued_bytes, though not so soon that a server would wait for its whole GPU at every request.
 */
#define MAX_UNFENCED_GPU_BYTES (512 * MIB)

/* One wait for the GPU serves this many slow frees, or this many bytes of them. */
#define MAX_SLOW_FREES      32
#define MAX_SLOW_FREE_BYTES (256 * MIB)

static bool is_working_gpu(Device *device) {
    return device_is_gpu(device) && !device_check(device);
}

static void advance(Call *call, Device *device, FenceWait wait) {
    gpu_advance(call, device, wait);
    gpu_queue_collect(call, device);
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

/* ---- What waits for the timeline ---- */

/* The arena's idle bytes that were freed in an epoch or later. A range knows only its latest free.
 */
static uint64_t idle_since(Arena *arena, uint64_t epoch) {
    const Block *hole = pool_is_paged(arena->pool) ? heap_next_free(&arena->heap, NULL) : NULL;
    if (hole && segment_of(hole->span)->epoch >= epoch)
        return arena->heap.free_bytes;
    uint64_t bytes = 0;
    HEAP_FOR_EACH_IDLE (span, &arena->heap)
        bytes += segment_of(span)->epoch >= epoch ? span->bytes : 0;
    return bytes;
}

/* The freed blocks and retired segments that wait for a stream. */
static uint64_t queued_on(const Stream *stream) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (StreamUse, use, &stream->timeline.uses)
        bytes += use->block->bytes;
    LIST_FOR_EACH (Segment, segment, &stream->frees)
        bytes += segment->span.bytes;
    for (const Block *block = stream->pending_blocks.first; block; block = block->next_pending)
        bytes += block->bytes;
    return bytes;
}

typedef struct Unsettled {
    bool any;
    uint64_t dead_bytes;     /* in the GPU's queue, or behind streams that are known to be gone */
    uint64_t released_bytes; /* behind borrowed streams with no handle, which may be named again */
} Unsettled;

/* Under the stream's lock: what the growing arena could be given of it after the GPU. An unmarked
 * driver pool keeps even that arena's own idle segments until then. */
static uint64_t unsettled_on(Stream *stream, const Arena *growing) {
    const Pool *pool = growing->pool;
    bool is_stuck = stream_is_out_of_reach(stream);
    uint64_t bytes = is_stuck ? queued_on(stream) : 0;
    Arena *arena = is_stuck || pool_is_unmarked(pool) ? arena_find(stream, pool) : NULL;
    if (!arena || (arena == growing && pool_is_paged(pool)))
        return bytes;
    return bytes + idle_since(arena, pool_is_unmarked(pool) ? stream->device->gpu.completed_epoch
                                                            : stream->timeline.completed_epoch);
}

/* It looks at the streams that drain_schedule_orphans has just visited, and takes any others to be
 * like them. The largest released one is left out, so that one stream's cache, however large, makes
 * no other stream wait. */
static Unsettled survey(const Arena *growing) {
    Device *device = growing->stream->device;
    Unsettled unsettled = {0};
    uint64_t largest = 0;
    lock_take(&registry_lock);
    uint64_t count = device->stream_count;
    uint64_t visits = min_u64(count, VISITS_PER_GROWTH);
    Link *link = device->streams.last;
    for (uint64_t i = 0; i < visits; i++, link = link->prev) {
        Stream *stream = CONTAINER_OF(Stream, link, link);
        lock_take(&stream->lock);
        uint64_t bytes = unsettled_on(stream, growing);
        unsettled.any |= bytes != 0;
        if (stream->abandoned) {
            unsettled.dead_bytes += bytes * count / visits;
        } else if (stream_is_out_of_reach(stream)) {
            unsettled.released_bytes += bytes * count / visits;
            largest = max_u64(largest, bytes * count / visits);
        }
        lock_drop(&stream->lock);
    }
    lock_drop(&registry_lock);
    unsettled.released_bytes -= largest;
    unsettled.dead_bytes += device->gpu.waiting_bytes;
    unsettled.any |= unsettled.dead_bytes != 0;
    return unsettled;
}

/* ---- When to move it on ---- */

/* A shortage must spoil no capture, so an allocation that may yet run out records no fence. */
static bool is_sure_to_fit(const Pool *pool, uint64_t bytes) {
    uint64_t free_bytes = 0;
    return !pool_free_bytes(pool, &free_bytes) &&
           sub_sat(free_bytes, pool->headroom_bytes) >= bytes + 2 * DRIVER_POOL_STEP;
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
        strands = strands || segment_pool(segment) == pool;
    for (Block *block = stream->pending_blocks.first; block && !strands;
         block = block->next_pending)
        strands = segment_pool(segment_of(block->span)) == pool;
    lock_drop(&stream->lock);
    return strands;
}

/* Waiting for a fence holds up no other thread. */
static void wait_for_some(Call *call, Device *device) {
    if (gpu_is_fenced(device) && is_working_gpu(device))
        advance(call, device, FENCE_WAIT);
    else
        settle_all(call, device);
}

void settle_before_growth(Call *call, const Arena *arena, uint64_t bytes, bool is_short) {
    const Pool *pool = arena->pool;
    Device *device = pool->device;
    if (!device_is_gpu(device))
        return;
    if (capture_strands_memory(call, pool)) {
        settle_all(call, device);
        return;
    }
    Unsettled unsettled = survey(arena);
    if (!unsettled.any)
        return;
    if (!is_short && !gpu_is_fenced(device) && is_sure_to_fit(pool, bytes) && fence(call, device) &&
        !gpu_is_fenced(device))
        return;
    uint64_t cap = pool->max_queued_bytes;
    if (unsettled.dead_bytes + unsettled.released_bytes > cap ||
        (!gpu_is_fenced(device) && cap != UINT64_MAX &&
         unsettled.dead_bytes > MAX_UNFENCED_GPU_BYTES))
        wait_for_some(call, device);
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
    if (device->users || !device_is_gpu(device))
        return false;
    bool waiting = device->gpu.waiting_bytes;
    LIST_FOR_EACH (Stream, stream, &device->streams)
        WITH_LOCK (&stream->lock)
            waiting = waiting || (stream_is_out_of_reach(stream) && queued_on(stream));
    return waiting;
}

void settle_closed_devices(Call *call) {
    Device *device = NULL;
    while (process_is_running() && (device = device_next(device, is_closed_and_waiting, NULL))) {
        settle_all(call, device);
        drain_scheduled(call);
    }
}
