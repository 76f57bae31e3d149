#include "feature/pause.h"

#include "alloc/pressure.h"
#include "base/gate.h"
#include "base/text.h"
#include "copy/staged_sync.h"
#include "core/device.h"
#include "core/fence.h"
#include "core/gpu_timeline.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/reclaim.h"
#include "provider/pages.h"

_Static_assert(MAX_PAGE_USERS <= GATES, "each GPU that can have pages needs a gate");

static bool check_pool(Call *call, Pool *pool) {
    if (!(pool->fixed_flags & CUPOOL_POOL_EXPANDABLE))
        return FAIL(
            call, NOT_SUPPORTED,
            "pool \"%s\" is not expandable, and no other kind can be paused; create it with "
            "CUPOOL_POOL_EXPANDABLE, or for a default pool set CUPOOL_EXPANDABLE=1",
            pool->name);
    return device_ready(call, pool->device);
}

/* Frees that came while the pages were frozen were put off, so this has the call drain them. */
static void thaw(Call *call, Pool *pool) {
    pages_thaw(&pool->provider);
    WITH_LOCK (&registry_lock)
        pool_schedule_streams(call, pool);
    drain_scheduled(call);
}

/* ---- Moving the contents ---- */

static bool copy_run(Call *call, PageRun run, bool to_backup) {
    PointerInfo gpu = {.address = run.address,
                       .memory = CUPOOL_MEMORY_DEVICE,
                       .ordinal = call->stream->device->info.ordinal};
    PointerInfo host = {.address = (uintptr_t)run.backup, .memory = CUPOOL_MEMORY_HOST};
    Copy copy = copy_of_range(0, 0, run.bytes);
    copy.to = to_backup ? host : gpu;
    copy.from = to_backup ? gpu : host;
    return staged_copy_sync(call, &copy, false) ? !call->status : transfer_enqueue(call, &copy);
}

/* Copies every page to or from the backup, if there is one, on the stream that the call names. */
static bool copy_pages(Call *call, Pool *pool, bool to_backup) {
    bool ok = true;
    for (PageRun run = {0}; ok && pages_next_run(&pool->provider, &run);)
        ok = copy_run(call, run, to_backup);
    /* Wait even after a failure, since the backup or the pages are about to go. */
    CUresult result = stream_wait(call->stream);
    if (result && !pool->device->lost)
        stream_wait(call->stream);
    return ok && driver_ok(call, result, "wait for the copy");
}

/* Gives the call a stream of its own. Making one may wait, so it comes before freezing. */
static bool open_stream(Call *call, Pool *pool) {
    call->stream = stream_create(call, pool->device, true);
    call->access = ACCESS_OPEN;
    return call->stream != NULL;
}

/* ---- Pausing ---- */

/* Whether the device may have work on the pool's blocks. */
static bool may_use(Device *device, const void *argument) {
    const Pool *pool = argument;
    return device_is_gpu(device) &&
           (pool->used_elsewhere || device->info.ordinal == pool->device->info.ordinal);
}

static bool check_no_capture(Call *call, const Pool *pool) {
    bool capturing = false;
    for (Device *device = NULL; (device = device_next(device, may_use, pool));)
        capturing =
            capturing || (!device_check(device) && device_is_capturing(call, device, false));
    return !capturing ||
           FAIL(call, CAPTURE,
                "a stream is capturing a graph, which may need the memory; pause pool "
                "\"%s\" before or after the capture",
                pool->name);
}

/* cupool cannot see which kernels and graphs use the pool's blocks, so this waits for them all. The
 * steps before it may have taken long, so it looks for a capture again. */
static bool wait_for_work(Call *call, const Pool *pool) {
    if (!check_no_capture(call, pool))
        return false;
    CUresult failure = CUDA_SUCCESS;
    for (Device *device = NULL; (device = device_next(device, may_use, pool));) {
        CUresult result = device_check(device);
        if (!result)
            result = gpu_wait(call, device);
        if (result && (device == pool->device || !device->lost))
            failure = result;
    }
    return driver_ok(call, failure, "wait for the pool's work");
}

static bool back_up(Call *call, Pool *pool) {
    uint64_t bytes = pages_total_bytes(&pool->provider);
    uint64_t free_bytes;
    uint64_t total_bytes;
    /* The system would promise the memory, and then kill the process for touching it. */
    os_memory_measure(&free_bytes, &total_bytes);
    free_bytes = min_u64(free_bytes, os_memory_left_in(CONTAINER_CGROUP));
    if (bytes > free_bytes || !pages_make_backup(&pool->provider))
        return FAIL(
            call, OUT_OF_MEMORY,
            "pool \"%s\" could not get %s of host memory for its contents, and is still "
            "running: it may have %s of the host's %s; free some, check this process's limits, "
            "or pause without keeping the contents",
            pool->name, size_text(bytes).text, size_text(free_bytes).text,
            size_text(total_bytes).text);
    if (!copy_pages(call, pool, true))
        pages_drop_backup(&pool->provider);
    return !call->status;
}

/* The pages are frozen. If the driver will not unmap one, the pool stays paused, and the next pause
 * tries again. */
static void move_off_device(Call *call, Pool *pool, bool keep) {
    if (!atomic_exchange(&pool->paused, true)) {
        gate_wait(pool->device->info.ordinal);
        if (!wait_for_work(call, pool) || (keep && !back_up(call, pool))) {
            pool->paused = false;
            return;
        }
    }
    driver_ok(call, DEVICE_CALL(pool->device, pages_evict(&pool->provider)),
              "unmap all of the paused pool");
}

bool pool_pause(Call *call, Pool *pool, bool keep) {
    if (!check_pool(call, pool))
        return false;
    /* Trimming first leaves only the pages that have live blocks to be copied. */
    if (!pool->paused && !(check_no_capture(call, pool) &&
                           driver_ok(call, reclaim(call, pool, false, 0), "trim the pool")))
        return false;
    if (pool->provider.ops->can_pause && (!keep || open_stream(call, pool))) {
        pages_freeze(&pool->provider);
        move_off_device(call, pool, keep);
        thaw(call, pool);
    } else if (!pool->provider.ops->can_pause && !pool->paused && wait_for_work(call, pool)) {
        pool->paused = true;
    }
    return !call->status;
}

/* ---- Resuming ---- */

/* The pages are frozen. Returns how many bytes it needs if they do not fit, and otherwise 0. */
static uint64_t move_onto_device(Call *call, Pool *pool) {
    Provider *provider = &pool->provider;
    uint64_t bytes = pages_total_bytes(provider) - provider->reserved;
    uint64_t spare_bytes = 0;
    CUresult result = pool_spare_bytes(pool, &spare_bytes);
    if (!result && bytes > spare_bytes)
        return bytes;
    if (!result)
        result = DEVICE_CALL(pool->device, pages_restore(provider));
    if (result == CUDA_ERROR_OUT_OF_MEMORY && bytes)
        return bytes;
    if (!driver_ok(call, result, "map the pool's memory"))
        return 0;
    if (pages_backup_bytes(provider) && !copy_pages(call, pool, false)) {
        DEVICE_CALL(pool->device, pages_evict(provider));
        return 0;
    }
    pages_drop_backup(provider);
    pool->paused = false;
    return 0;
}

/* Drops the pages that were freed during the pause, and with all_pools trims the pool's rivals too.
 * Then it does move_onto_device. */
static uint64_t try_resume(Call *call, Pool *pool, bool all_pools) {
    if (!driver_ok(call, reclaim(call, pool, all_pools, 0), "trim the pool"))
        return 0;
    pages_freeze(&pool->provider);
    uint64_t needed = pool->paused ? move_onto_device(call, pool) : 0;
    thaw(call, pool);
    return needed;
}

bool pool_resume(Call *call, Pool *pool) {
    if (!check_pool(call, pool))
        return false;
    if (!pool->provider.ops->can_pause)
        pool->paused = false;
    if (!pool->paused || !open_stream(call, pool))
        return !call->status;
    uint64_t needed = try_resume(call, pool, false);
    if (needed)
        needed = try_resume(call, pool, true);
    Pressure pressure = {0};
    while (needed && pressure_relieve(pool, needed, &pressure))
        needed = try_resume(call, pool, true);
    pressure_end(pool, &pressure);
    if (!needed)
        return !call->status;
    uint64_t free_bytes = 0;
    pool_free_bytes(pool, &free_bytes);
    return FAIL(
        call, OUT_OF_MEMORY,
        "pool \"%s\" needs %s to resume, with a headroom of %s, and GPU %d has %s of %s free; "
        "it stays paused with nothing lost, so pause another pool or free some memory, and "
        "resume it again",
        pool->name, size_text(needed).text, size_text(pool->headroom_bytes).text,
        pool->device->info.ordinal, size_text(free_bytes).text,
        size_text(pool_total_bytes(pool)).text);
}
