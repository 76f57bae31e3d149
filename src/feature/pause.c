#include "feature/pause.h"

#include "alloc/pressure.h"
#include "base/gate.h"
#include "base/text.h"
#include "base/tuning.h"
#include "core/device.h"
#include "core/gpu_timeline.h"
#include "core/pool.h"
#include "core/stream.h"
#include "feature/backup.h"
#include "feature/check.h"
#include "free/drain.h"
#include "free/reclaim.h"
#include "provider/pages.h"

_Static_assert(MAX_PAGE_USERS <= GATES, "each GPU that can have pages needs a gate");

static bool check_pausable(Call *call, Pool *pool) {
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

/* Unmapping a page that another process has mapped would free nothing, and the two would no longer
 * share it after the resume. */
static void keep_held_pages(Pool *pool) {
    lock_take(&table_lock);
    pages_keep_none(&pool->provider);
    LIST_FOR_EACH (HeldRange, held, &pool->held_ranges)
        pages_keep(&pool->provider, held->ptr, held->bytes);
    lock_drop(&table_lock);
}

/* The pages are frozen. If the driver will not unmap one, the pool stays paused, and the next pause
 * tries again. */
static void move_off_device(Call *call, Pool *pool, bool keep) {
    if (!atomic_exchange(&pool->paused, true)) {
        gate_wait(pool->device->info.ordinal);
        check_await_fills(pool);
        keep_held_pages(pool);
        if (!wait_for_work(call, pool) || (keep && !backup_save(call, pool))) {
            pages_drop_backup(&pool->provider);
            pool->paused = false;
            return;
        }
        if (!keep)
            check_before_discard(pool);
    }
    driver_ok(call, DEVICE_CALL(pool->device, pages_evict(&pool->provider)),
              "unmap all of the paused pool");
}

bool pool_pause(Call *call, Pool *pool, bool keep) {
    if (!check_pausable(call, pool))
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

/* What the last attempt to resume found. */
typedef struct Shortfall {
    uint64_t needed; /* 0 unless the pages did not fit */
    uint64_t free_bytes;
    uint64_t raced_ns; /* how long it took, if the room was there at first and then ran out */
    unsigned races;    /* how many attempts have ended so */
} Shortfall;

/* The pages are frozen. */
static void move_onto_device(Call *call, Pool *pool, Shortfall *shortfall) {
    Provider *provider = &pool->provider;
    uint64_t bytes = pages_evicted_bytes(provider);
    uint64_t start = os_now_ns();
    CUresult result = pool_free_bytes(pool, &shortfall->free_bytes);
    if (!result && bytes > pool_spare_of(pool, shortfall->free_bytes)) {
        shortfall->needed = bytes;
        return;
    }
    if (!result)
        result = DEVICE_CALL(pool->device, pages_restore(provider));
    if (result == CUDA_ERROR_OUT_OF_MEMORY && bytes) {
        shortfall->needed = bytes;
        shortfall->raced_ns = os_now_ns() - start + 1;
        return;
    }
    if (!driver_ok(call, result, "map the pool's memory"))
        return;
    if (pages_backup_bytes(provider) && !backup_restore(call, pool)) {
        DEVICE_CALL(pool->device, pages_evict(provider));
        return;
    }
    pages_drop_backup(provider);
    pool->paused = false;
    check_after_resume(pool);
}

/* Two processes that resume at once can each take half of the room that either one needs, and both
 * give it back. So each waits until the other has done that, and then a random time longer, which
 * lets one of them go first. */
static void back_off(uint64_t attempt_ns) {
    uint64_t random = (os_now_ns() + os_process_id()) * UINT64_C(0x9E3779B97F4A7C15) >> 16;
    uint64_t wait_ns = attempt_ns + random % (BACK_OFF_ATTEMPTS * attempt_ns);
    os_sleep((uint32_t)(wait_ns / 1000000) + 1);
}

/* Drops the pages that were freed during the pause, and with all_pools trims the pool's rivals too.
 * Then it does move_onto_device, and returns whether the pool is still short of room. */
static bool try_resume(Call *call, Pool *pool, bool all_pools, Shortfall *shortfall) {
    for (;;) {
        *shortfall = (Shortfall){.races = shortfall->races};
        if (!driver_ok(call, reclaim(call, pool, all_pools, 0), "trim the pool"))
            return false;
        pages_freeze(&pool->provider);
        if (pool->paused)
            move_onto_device(call, pool, shortfall);
        thaw(call, pool);
        if (!shortfall->raced_ns || ++shortfall->races > MAX_RESUME_RACES)
            return shortfall->needed;
        back_off(shortfall->raced_ns);
    }
}

static bool fail_no_room(Call *call, const Pool *pool, const Shortfall *shortfall) {
    uint64_t spare_bytes = sub_sat(shortfall->free_bytes, pool->headroom_bytes);
    const char *cause = shortfall->raced_ns ? ", but the driver refused it, as when others take it"
                        : shortfall->needed <= spare_bytes
                            ? ", but that would pass its max_reserved_bytes"
                            : "";
    return FAIL(
        call, OUT_OF_MEMORY,
        "pool \"%s\" needs %s to resume, with a headroom of %s, and GPU %d has %s of %s free%s; "
        "it stays paused with nothing lost, so pause another pool or free some memory, and "
        "resume it again",
        pool->name, size_text(shortfall->needed).text, size_text(pool->headroom_bytes).text,
        pool->device->info.ordinal, size_text(shortfall->free_bytes).text,
        size_text(pool_total_bytes(pool)).text, cause);
}

bool pool_resume(Call *call, Pool *pool) {
    if (!check_pausable(call, pool))
        return false;
    if (!pool->provider.ops->can_pause)
        pool->paused = false;
    if (!pool->paused || !open_stream(call, pool))
        return !call->status;
    Shortfall shortfall = {0};
    Pressure pressure = {0};
    bool is_short =
        try_resume(call, pool, false, &shortfall) && try_resume(call, pool, true, &shortfall);
    while (is_short && pressure_relieve(pool, shortfall.needed, &pressure))
        is_short = try_resume(call, pool, true, &shortfall);
    pressure_end(pool, &pressure);
    return is_short ? fail_no_room(call, pool, &shortfall) : !call->status;
}
