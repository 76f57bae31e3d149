#include "copy/transfer.h"

#include "base/workers.h"
#include "core/device.h"
#include "core/stream.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void transfer_by_cpu(const Copy *copy) {
    for (uint64_t row = 0; row < copy->rows; row++)
        memcpy((void *)(uintptr_t)(copy->to.address + row * copy->to_pitch),
               (const void *)(uintptr_t)(copy->from.address + row * copy->from_pitch), copy->width);
}

/* ---- Within host memory ---- */

/* Threads claim small shares, so that they all finish at about the same time. */
#define SHARE_BYTES      (256 * KIB)
#define BYTES_PER_WORKER (512 * KIB)
#define MIN_SHARED       (2 * MIB)

typedef struct HostCopyJob {
    Copy copy;
    /* The first byte that no thread has claimed. The enqueuing thread writes it last and the host
     * function reads it first. That lets a race detector see an order which only the driver
     * guarantees. */
    _Atomic uint64_t next;
} HostCopyJob;

static void copy_shares(void *argument) {
    HostCopyJob *job = argument;
    const Copy *copy = &job->copy;
    for (uint64_t at; (at = atomic_fetch_add(&job->next, SHARE_BYTES)) < copy->width;)
        os_memory_copy_past_cache((void *)(uintptr_t)(copy->to.address + at),
                                  (const void *)(uintptr_t)(copy->from.address + at),
                                  min_u64(SHARE_BYTES, copy->width - at));
}

static void run_host_copy(void *argument) {
    HostCopyJob *job = argument;
    if (job->next == 0 && job->copy.rows == 1 && job->copy.width >= MIN_SHARED)
        workers_run((uint32_t)min_u64(job->copy.width / BYTES_PER_WORKER - 1, MAX_WORKERS),
                    copy_shares, copy_shares, job);
    else
        transfer_by_cpu(&job->copy);
    free(job);
}

/* cuMemcpyAsync between two host ranges blocks until the stream is idle, even if both are pinned. A
 * host function does not. */
static CUresult enqueue_host_copy(const Copy *copy, CUstream on) {
    HostCopyJob *job = malloc(sizeof *job);
    if (!job)
        return RESULT_NO_RECORD;
    job->copy = *copy;
    job->next = 0;
    CUresult result = driver.cuLaunchHostFunc(on, run_host_copy, job);
    if (result)
        free(job);
    return result;
}

/* ---- On one GPU ---- */

/* How many of the bytes at an address on one side of a copy the driver takes in one call. */
static uint64_t piece_at(const PointerInfo *side, uint64_t address, uint64_t bytes) {
    DriverMemory found;
    if (!side->straddles || driver_describe(address, &found) || found.base + found.bytes <= address)
        return bytes;
    return min_u64(bytes, found.base + found.bytes - address);
}

static CUresult enqueue_row(const Copy *copy, uint64_t to, uint64_t from, CUstream on) {
    CUresult result = CUDA_SUCCESS;
    for (uint64_t done = 0, bytes; done < copy->width && !result; done += bytes) {
        bytes = piece_at(&copy->to, to + done, copy->width - done);
        bytes = piece_at(&copy->from, from + done, bytes);
        result = driver.cuMemcpyAsync(to + done, from + done, bytes, on);
    }
    return result;
}

static CUresult enqueue(const Copy *copy, uint64_t max_pitch, CUstream on) {
    if (copy->rows > 1 && !copy->to.straddles && !copy->from.straddles &&
        max_u64(copy->to_pitch, copy->from_pitch) <= max_pitch) {
        CUDA_MEMCPY2D rows = {.from = {.type = CU_MEMORYTYPE_UNIFIED,
                                       .address = copy->from.address,
                                       .pitch = copy->from_pitch},
                              .to = {.type = CU_MEMORYTYPE_UNIFIED,
                                     .address = copy->to.address,
                                     .pitch = copy->to_pitch},
                              .width = copy->width,
                              .rows = copy->rows};
        return driver.cuMemcpy2DAsync(&rows, on);
    }
    CUresult result = CUDA_SUCCESS;
    for (uint64_t row = 0; row < copy->rows && !result; row++)
        result = enqueue_row(copy, copy->to.address + row * copy->to_pitch,
                             copy->from.address + row * copy->from_pitch, on);
    return result;
}

CUresult transfer_enqueue_on(const Copy *copy, const Device *device, CUstream on) {
    return copy_is_within_host_memory(copy) ? enqueue_host_copy(copy, on)
                                            : enqueue(copy, device->max_pitch, on);
}

/* ---- On a side stream ---- */

CUresult transfer_fork(const Stream *stream, CUcontext there, CUstream *out) {
    CUstream side_stream;
    CUresult result = driver.cuStreamCreate(&side_stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    result = DRIVER_CALL(stream->device->context,
                         driver_order_streams(stream->native, there, side_stream));
    if (result)
        driver.cuStreamDestroy(side_stream);
    else
        *out = side_stream;
    return result;
}

void transfer_join(const Stream *stream, CUstream side_stream) {
    const Device *device = stream->device;
    if (driver_order_streams(side_stream, device->context, stream->native))
        driver.cuStreamSynchronize(side_stream);
    driver.cuStreamDestroy(side_stream);
}

/* ---- Between GPUs ---- */

/* Only cuMemcpyPeerAsync can copy the memory of another GPU's driver pool without access to it. */
static CUresult enqueue_between(const Copy *copy, CUcontext to, CUcontext from, CUstream on) {
    CUresult result = CUDA_SUCCESS;
    for (uint64_t row = 0; row < copy->rows && !result; row++)
        result = driver.cuMemcpyPeerAsync(copy->to.address + row * copy->to_pitch, to,
                                          copy->from.address + row * copy->from_pitch, from,
                                          copy->width, on);
    return result;
}

/* cuMemcpyPeerAsync refuses host memory, which a spilled block is. So the other GPU makes the copy
 * on a side stream. The other GPU's context is current. */
static CUresult enqueue_there(const Copy *copy, CUcontext there, const Stream *stream) {
    CUstream side_stream;
    CUresult result = transfer_fork(stream, there, &side_stream);
    if (result)
        return result;
    result = enqueue(copy, stream->device->max_pitch, side_stream);
    transfer_join(stream, side_stream);
    return result;
}

/* The context to use for another GPU's memory, or fails the call. A driver pool's memory belongs to
 * no context, so that of any open device on its GPU will do. If this sets other, the caller must
 * drop a ref on it. */
static CUcontext remote_context(Call *call, const PointerInfo *remote, Device **other) {
    *other = device_find(remote->ordinal);
    if (remote->context && (!remote->owned || !*other))
        return remote->context;
    if (!*other)
        return FAIL_NULL(call, WRONG_DEVICE,
                         "%#" PRIx64 " is memory of GPU %d, which is not open; open it first",
                         remote->address, remote->ordinal);
    return (*other)->context;
}

bool transfer_check_reach(Call *call, const PointerInfo *remote) {
    Device *other = NULL;
    bool ok =
        stream_require_open(call, "a copy between GPUs") && remote_context(call, remote, &other);
    if (other)
        device_drop_ref(other);
    return ok;
}

static bool transfer_between(Call *call, const Copy *copy) {
    Stream *stream = call->stream;
    bool out = pointer_is_remote(call, &copy->to);
    Device *other;
    CUcontext here = stream->device->context;
    CUcontext there = remote_context(call, out ? &copy->to : &copy->from, &other);
    if (!there)
        return false;
    CUresult result;
    if (copy->to.spilled || copy->from.spilled)
        result = DRIVER_CALL(there, enqueue_there(copy, there, stream));
    else
        result = DRIVER_CALL(
            here, enqueue_between(copy, out ? there : here, out ? here : there, stream->native));
    if (other)
        device_drop_ref(other);
    /* This avoids DEVICE_CALL: a fatal error may be the other GPU's, and must not mark this one
     * lost. */
    return driver_ok(call, result, "copy between the GPUs");
}

bool transfer_enqueue(Call *call, const Copy *copy) {
    Stream *stream = call->stream;
    if (pointer_is_remote(call, &copy->to) || pointer_is_remote(call, &copy->from))
        return transfer_between(call, copy);
    CUresult result =
        DEVICE_CALL(stream->device, call->access == ACCESS_OPEN
                                        ? transfer_enqueue_on(copy, stream->device, stream->native)
                                        : enqueue(copy, stream->device->max_pitch, stream->native));
    return driver_ok(call, result, "copy");
}
