#include "copy/staged_sync.h"

#include "base/workers.h"
#include "copy/slabs.h"
#include "core/device.h"
#include "core/fence.h"
#include "free/drain.h"

#include <string.h>

/* Staging beats the driver's copy only for small and for large sizes. docs/performance.md has the
 * figures. */
#define MAX_TINY_UPLOAD    (32 * KIB)
#define MAX_SMALL_UPLOAD   (64 * KIB)
#define MAX_SMALL_DOWNLOAD (512 * KIB)
#define MIN_LARGE          (4 * MIB)

/* For an upload, the caller has already waited for the stream, which may have been writing the
 * source. Returns false if there is no slab. */
static bool copy_small(Call *call, const StagedCopy *job) {
    char *slab = staging_acquire(job->stream->device);
    if (!slab)
        return false;
    if (job->upload)
        memcpy(slab, job->host, job->bytes);
    CUresult result = DEVICE_CALL(job->stream->device, staged_enqueue(job, slab, 0, job->bytes));
    /* Wait even after a failure: the GPU must finish with the slab before another thread gets
     * it. */
    if (!driver_ok(call, result, "copy") || !sync_and_drain(call))
        stream_wait(job->stream);
    else if (!job->upload)
        memcpy(job->host, slab, job->bytes);
    staging_release(slab);
    return true;
}

bool staged_copy_large(Call *call, const StagedCopy *job) {
    /* The workers enqueue on the stream, which they cannot do on another thread's default one. */
    if (!workers_limit() || stream_is_per_thread(job->stream))
        return false;
    /* Wait for the stream's earlier work first, or the copy would hold cores and slabs during it.
     */
    if (!sync_and_drain(call))
        return true;
    return staged_ring_copy(call, *job);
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
    return job.bytes >= MIN_LARGE && staged_copy_large(call, &job);
}
