#include "copy/staged_async.h"

#include "alloc/alloc.h"
#include "core/device.h"
#include "core/pool.h"
#include "free/free.h"

/* A stream does one thing at a time, so on one stream the CPU and the GPU would take turns to be
 * idle. A larger copy is therefore spread over lanes. Three keep both busy, even while the driver
 * is slow to start a host function. */
#define MAX_SINGLE_LANE (16 * MIB)
#define LANES           3

/* Each burst costs a host function, whose start takes as long as copying a few MiB. So bursts grow
 * with the copy, up to the size at which that no longer shows. Past it they grow only because
 * cuLaunchHostFunc blocks once a stream has 56 unfinished. */
#define MIN_LANE_BURST      (4 * MIB)
#define AMPLE_BURST         (16 * MIB)
#define MAX_BURSTS_PER_LANE 16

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

/* The bursts of a copy go round its lanes. A lane is a stream, with its own part of the pinned
 * block. */
typedef struct Lanes {
    uint64_t count, burst_bytes, staging;
    CUstream streams[LANES];
} Lanes;

static CUresult stage_burst(const Copy *burst, uint64_t staging, const Device *device,
                            CUstream on) {
    Copy in = *burst;
    Copy out = *burst;
    in.to = out.from = (PointerInfo){.address = staging, .memory = CUPOOL_MEMORY_PINNED};
    in.to_pitch = out.from_pitch = burst->width;
    CUresult result = transfer_enqueue_on(&in, device, on);
    return result ? result : transfer_enqueue_on(&out, device, on);
}

static CUresult stage_bursts(const Copy *copy, const Lanes *lanes, const Device *device) {
    uint64_t bytes = lanes->burst_bytes;
    uint64_t rows = max_u64(bytes / copy->width, 1);
    uint64_t index = 0;
    CUresult result = CUDA_SUCCESS;
    for (uint64_t row = 0; !result && row < copy->rows; row += rows) {
        for (uint64_t offset = 0; !result && offset < copy->width; offset += bytes) {
            Copy burst = *copy;
            burst.to.address += row * copy->to_pitch + offset;
            burst.from.address += row * copy->from_pitch + offset;
            burst.width = min_u64(bytes, copy->width - offset);
            burst.rows = min_u64(rows, copy->rows - row);
            uint64_t lane = index++ % lanes->count;
            result =
                stage_burst(&burst, lanes->staging + lane * bytes, device, lanes->streams[lane]);
        }
    }
    return result;
}

/* The first lane is the caller's stream, and the others are side streams. */
static CUresult stage_on_lanes(const Copy *copy, Lanes *lanes, const Stream *stream) {
    lanes->streams[0] = stream->native;
    CUresult result = CUDA_SUCCESS;
    for (uint64_t i = 1; !result && i < lanes->count; i++)
        result = transfer_fork(stream, stream->device->context, &lanes->streams[i]);
    if (!result)
        result = stage_bursts(copy, lanes, stream->device);
    for (uint64_t i = 1; i < lanes->count && lanes->streams[i]; i++)
        transfer_join(stream, lanes->streams[i]);
    return result;
}

static Lanes plan_lanes(uint64_t bytes) {
    if (bytes <= MAX_SINGLE_LANE)
        return (Lanes){.count = 1, .burst_bytes = bytes};
    uint64_t share = (bytes - 1) / MAX_BURSTS_PER_LANE + 1;
    uint64_t burst =
        max_u64(min_u64(max_u64(share, MIN_LANE_BURST), AMPLE_BURST), (share - 1) / LANES + 1);
    return (Lanes){.count = LANES, .burst_bytes = round_up(burst, MIB)};
}

bool staged_copy_async(Call *call, const Copy *copy) {
    Stream *stream = call->stream;
    Lanes lanes = plan_lanes(copy->width * copy->rows);
    AllocRequest request = {.bytes = lanes.count * lanes.burst_bytes, .state = BLOCK_RAW};
    Block *block =
        use_staging_pool(call) ? alloc_from_pool_and_lock(call, call->pool, request) : NULL;
    if (!block)
        return false;
    lanes.staging = block_address(block);
    lock_drop(&stream->lock);
    bool ok =
        driver_ok(call, DEVICE_CALL(stream->device, stage_on_lanes(copy, &lanes, stream)), "copy");
    lock_take(&stream->lock);
    block_free_and_unlock(call, block);
    return ok;
}
