#include "feature/backup.h"

#include "base/text.h"
#include "base/tuning.h"
#include "copy/slabs.h"
#include "copy/staged_sync.h"
#include "core/device.h"
#include "core/fence.h"
#include "provider/pages.h"

/* Chunks for small blocks have addresses of their own, and are too short to be staged well alone.
 * So all runs are cut into pieces of MIN_CHUNK, and gathered for as long as their backups are
 * adjacent. */
typedef struct Batch {
    bool to_backup;
    char *backup;
    uint64_t count, addresses[512];
} Batch;

/* NOLINTNEXTLINE(misc-redundant-expression): the two are defined separately. */
_Static_assert(BURST_BYTES == MIN_CHUNK, "a staged copy has an address for each of its bursts");

static bool flush(Call *call, Batch *batch) {
    StagedCopy job = {.stream = call->stream,
                      .upload = !batch->to_backup,
                      .host = batch->backup,
                      .bytes = batch->count * MIN_CHUNK,
                      .scattered = batch->addresses};
    if (batch->count < 2 || !staged_copy_large(call, &job)) {
        for (uint64_t at = 0; at < job.bytes && !call->status; at += MIN_CHUNK) {
            CUresult result = DEVICE_CALL(call->stream->device,
                                          staged_enqueue(&job, job.host + at, at, MIN_CHUNK));
            driver_ok(call, result, "copy");
        }
    }
    batch->count = 0;
    return !call->status;
}

static bool add_run(Call *call, Batch *batch, PageRun run) {
    for (uint64_t at = 0; at < run.bytes; at += MIN_CHUNK) {
        bool fits = batch->count &&
                    batch->count < sizeof batch->addresses / sizeof *batch->addresses &&
                    run.backup + at == batch->backup + batch->count * MIN_CHUNK;
        if (!fits && !flush(call, batch))
            return false;
        batch->backup = fits ? batch->backup : run.backup + at;
        batch->addresses[batch->count++] = run.address + at;
    }
    return true;
}

static bool finish(Call *call, Batch *batch) {
    if (!call->status)
        flush(call, batch);
    CUresult result = stream_wait(call->stream);
    if (result && !call->stream->device->lost)
        stream_wait(call->stream);
    return !call->status && driver_ok(call, result, "wait for the copy");
}

static uint64_t host_free_bytes(uint64_t *total_bytes) {
    uint64_t free_bytes;
    os_memory_measure(&free_bytes, total_bytes);
    return min_u64(free_bytes, os_memory_left_under_limits());
}

static bool fail_no_backup(Call *call, const Pool *pool, uint64_t bytes, uint64_t free_bytes,
                           uint64_t total_bytes) {
    return FAIL(call, OUT_OF_MEMORY,
                "pool \"%s\" could not get %s of host memory for its contents, and is still "
                "running: it may have %s of the host's %s; free some, check this process's limits, "
                "or pause without keeping the contents",
                pool->name, size_text(bytes).text, size_text(free_bytes).text,
                size_text(total_bytes).text);
}

/* The system promises more memory than it has, and kills the process that touches too much. Other
 * processes may be pausing too, as a job's ranks do together. So this fills only a small share of
 * what is free before it asks again whether the rest still fits. */
static bool save_runs(Call *call, Pool *pool, Batch *batch) {
    uint64_t bytes = pages_leaving_bytes(&pool->provider);
    uint64_t allowed = 0;
    uint64_t copied = 0;
    for (PageRun run = {0}; copied < bytes; copied += run.bytes, allowed -= run.bytes) {
        if (!allowed) {
            if (!flush(call, batch))
                return false;
            uint64_t total_bytes;
            uint64_t free_bytes = host_free_bytes(&total_bytes);
            if (bytes - copied > free_bytes || (!copied && !pages_make_backup(&pool->provider)))
                return fail_no_backup(call, pool, bytes, copied + free_bytes, total_bytes);
            allowed = round_up(free_bytes / BACKUP_STEP_SHARE + 1, MIN_CHUNK);
        }
        pages_next_run(&pool->provider, &run, allowed);
        if (!add_run(call, batch, run))
            return false;
    }
    return true;
}

bool backup_save(Call *call, Pool *pool) {
    Batch batch = {.to_backup = true};
    save_runs(call, pool, &batch);
    return finish(call, &batch);
}

bool backup_restore(Call *call, Pool *pool) {
    Batch batch = {.to_backup = false};
    for (PageRun run = {0}; !call->status && pages_next_run(&pool->provider, &run, UINT64_MAX);)
        add_run(call, &batch, run);
    return finish(call, &batch);
}
