#include "copy/staged_sync.h"

#include "base/process.h"
#include "base/workers.h"
#include "copy/staging_pool.h"
#include "core/device.h"
#include "core/fence.h"
#include "free/drain.h"

#include <string.h>

/* Staging beats the driver's copy only for small and for large sizes. docs/performance.md has the
 * figures. */
#define MAX_TINY_UPLOAD    (16 * KIB)
#define MAX_SMALL_UPLOAD   (64 * KIB)
#define MAX_SMALL_DOWNLOAD (512 * KIB)
#define MIN_LARGE          (4 * MIB)
#define BYTES_PER_LANE     MIB
#define MIN_CHUNK          (512 * KIB)

typedef struct StagedCopy {
    Stream *stream;
    bool upload;
    char *host;
    uint64_t device, bytes, chunk_bytes;
    _Atomic uint64_t next; /* the first byte that no lane has claimed */
    _Atomic CUresult failure;
} StagedCopy;

static CUresult enqueue(const StagedCopy *job, char *staged, uint64_t offset, uint64_t bytes) {
    CUdeviceptr device = job->device + offset;
    CUdeviceptr pinned = (uintptr_t)staged;
    return driver.cuMemcpyAsync(job->upload ? device : pinned, job->upload ? pinned : device, bytes,
                                job->stream->native);
}

/* ---- Small copies ---- */

/* For an upload, the caller has already waited for the stream, which may have been writing the
 * source. Returns false if there is no slab. */
static bool copy_small(Call *call, const StagedCopy *job) {
    char *slab = staging_acquire(job->stream->device);
    if (!slab)
        return false;
    if (job->upload)
        memcpy(slab, job->host, job->bytes);
    CUresult result = DEVICE_CALL(job->stream->device, enqueue(job, slab, 0, job->bytes));
    /* Wait even after a failure: the GPU must finish with the slab before another thread gets
     * it. */
    if (!driver_ok(call, result, "copy") || !sync_and_drain(call))
        stream_wait(job->stream);
    else if (!job->upload)
        memcpy(job->host, slab, job->bytes);
    staging_release(slab);
    return true;
}

/* ---- Large copies ---- */

/* A large copy is shared among lanes. A lane is one thread with one slab, which it splits in two:
 * the CPU works on one half while the GPU works on the other. */
typedef struct HalfSlab {
    char *memory;
    CUevent event;
    uint64_t offset, bytes; /* of the chunk in flight; bytes is 0 if there is none */
} HalfSlab;

static CUresult start_chunk(StagedCopy *job, HalfSlab *chunk) {
    chunk->offset = atomic_fetch_add(&job->next, job->chunk_bytes);
    chunk->bytes = min_u64(job->chunk_bytes, sub_sat(job->bytes, chunk->offset));
    if (!chunk->bytes)
        return CUDA_SUCCESS;
    /* memcpy is faster than non-temporal stores only when the chunks are full size. */
    if (job->upload && job->chunk_bytes == CHUNK_BYTES)
        memcpy(chunk->memory, job->host + chunk->offset, chunk->bytes);
    else if (job->upload)
        os_memory_copy_past_cache(chunk->memory, job->host + chunk->offset, chunk->bytes);
    if (!process_is_running())
        return CUDA_ERROR_DEINITIALIZED;
    CUresult result = enqueue(job, chunk->memory, chunk->offset, chunk->bytes);
    return result ? result : driver.cuEventRecord(chunk->event, job->stream->native);
}

static CUresult finish_chunk(const StagedCopy *job, const HalfSlab *chunk) {
    if (!process_is_running())
        return CUDA_ERROR_DEINITIALIZED;
    CUresult result = chunk->bytes ? driver.cuEventSynchronize(chunk->event) : CUDA_SUCCESS;
    if (!result && chunk->bytes && !job->upload)
        os_memory_copy_past_cache(job->host + chunk->offset, chunk->memory, chunk->bytes);
    return result;
}

static CUresult copy_chunks(StagedCopy *job, char *slab) {
    HalfSlab halves[2] = {{.memory = slab}, {.memory = slab + CHUNK_BYTES}};
    CUresult result = CUDA_SUCCESS;
    for (int i = 0; i < 2 && !result; i++)
        result = driver.cuEventCreate(&halves[i].event, CU_EVENT_DISABLE_TIMING);
    for (int i = 0; !result && !job->failure; i = !i) {
        result = finish_chunk(job, &halves[i]);
        if (!result)
            result = start_chunk(job, &halves[i]);
        if (!halves[0].bytes && !halves[1].bytes)
            break;
    }
    if (!process_is_running())
        return CUDA_ERROR_DEINITIALIZED;
    /* After a failure, chunks may still be in flight. They must finish before the slab is
     * reused. */
    if (result || job->failure)
        driver.cuStreamSynchronize(job->stream->native);
    for (int i = 0; i < 2; i++)
        if (halves[i].event)
            driver.cuEventDestroy(halves[i].event);
    return result;
}

static void run_lane(void *argument) {
    StagedCopy *job = argument;
    Device *device = job->stream->device;
    char *slab = job->next < job->bytes && process_is_running() ? staging_acquire(device) : NULL;
    if (!slab)
        return;
    DriverScope scope;
    CUresult result = driver_enter(&scope, device->context);
    if (!result)
        result = copy_chunks(job, slab);
    if (process_is_running())
        driver_leave(&scope);
    if (result)
        job->failure = device_check_result(device, result);
    staging_release(slab);
}

static bool copy_large(Call *call, StagedCopy *job) {
    uint64_t lanes = min_u64(job->bytes / BYTES_PER_LANE, workers_limit() + 1);
    if (lanes < 2)
        return false;
    job->chunk_bytes =
        min_u64(CHUNK_BYTES, round_up(max_u64(job->bytes / lanes / 4, MIN_CHUNK), 64 * KIB));
    /* Wait for the stream's earlier work first, or the lanes would hold cores and slabs during
     * it. */
    if (!sync_and_drain(call))
        return true;
    workers_run((uint32_t)lanes - 1, run_lane, job);
    /* If no lane found a slab, nothing has been copied. */
    return !driver_ok(call, job->failure, "copy") || job->next;
}

bool staged_copy_sync(Call *call, const Copy *copy, bool alone) {
    bool upload = pointer_is_pageable(&copy->from);
    StagedCopy job = {.stream = call->stream,
                      .upload = upload,
                      .host = (char *)(uintptr_t)(upload ? copy->from.address : copy->to.address),
                      .device = upload ? copy->to.address : copy->from.address,
                      .bytes = copy->width};
    if (copy->rows > 1 || !copy_is_known_to_fit(copy))
        return false;
    if (job.bytes <= (upload ? MAX_SMALL_UPLOAD : MAX_SMALL_DOWNLOAD))
        return alone && (!upload || job.bytes > MAX_TINY_UPLOAD) && copy_small(call, &job);
    return job.bytes >= MIN_LARGE && copy_large(call, &job);
}
