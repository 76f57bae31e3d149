#include "free/examine.h"

#include "core/damage.h"
#include "core/device.h"

#include <stdlib.h>

/* How much is read at a time of a block that is examined whole. */
#define PIECE_BYTES (4 * MIB)

bool pool_may_be_examined(Pool *pool) {
    return !pool->checker->leaves_it_to_tool && !pool->paused && !device_check(pool->device);
}

CUresult poison(const Pool *pool, uint64_t start, uint64_t end, CUstream on) {
    if (!pool_is_checked_by_cpu(pool))
        return DEVICE_CALL(pool->device, driver.cuMemsetD8Async(start, POISON, end - start, on));
    memset((void *)(uintptr_t)start, POISON, end - start);
    return CUDA_SUCCESS;
}

/* ---- What to read ---- */

typedef struct Part {
    uint64_t start, end;
} Part;

/* Chooses the two ranges to read, which depend on whether the block is poisoned. The second may be
 * empty. */
static void choose_parts(const Guard *guard, bool reads_all, Part parts[2]) {
    uint64_t start = guard->range.start;
    uint64_t end = guard->range.end;
    bool is_whole = guard->is_poisoned && (reads_all || end - start <= 2 * EXAMINED_END_BYTES);
    parts[0] = (Part){start, is_whole             ? end
                             : guard->is_poisoned ? start + EXAMINED_END_BYTES
                                                  : guard->address};
    parts[1] = (Part){is_whole             ? end
                      : guard->is_poisoned ? end - EXAMINED_END_BYTES
                                           : guard->address + guard->bytes,
                      end};
}

/* ---- Now ---- */

static CUresult download(CUstream on, uint8_t *to, uint64_t from, uint64_t bytes) {
    CUresult result = driver.cuMemcpyAsync((uintptr_t)to, from, bytes, on);
    /* The copy must not outlive its destination, so a wait that fails is repeated. */
    if (!result && (result = driver.cuStreamSynchronize(on)))
        driver.cuStreamSynchronize(on);
    return result;
}

static CUresult scan_part(const Pool *pool, Part part, Damage *damage) {
    Device *device = pool->device;
    if (pool_is_checked_by_cpu(pool) || part.start == part.end) {
        damage_scan(damage, part.start, (const uint8_t *)(uintptr_t)part.start,
                    part.end - part.start);
        return CUDA_SUCCESS;
    }
    uint8_t *copy = malloc(min_u64(part.end - part.start, PIECE_BYTES));
    CUresult result = copy ? CUDA_SUCCESS : RESULT_NO_RECORD;
    for (uint64_t at = part.start; at < part.end && !result; at += PIECE_BYTES) {
        uint64_t bytes = min_u64(part.end - at, PIECE_BYTES);
        if (!(result = DEVICE_CALL(device, download(device->free_stream, copy, at, bytes))))
            damage_scan(damage, at, copy, bytes);
    }
    free(copy);
    return result;
}

CUresult examine_now(Guard *guard, bool reads_all) {
    Damage damage = {0};
    Part parts[2];
    CUresult result = CUDA_SUCCESS;
    choose_parts(guard, reads_all, parts);
    for (int i = 0; i < 2 && guard->has_zones && !guard->is_reported && !result; i++)
        result = scan_part(guard->pool, parts[i], &damage);
    damage_report(&damage, guard);
    guard->was_examined = true;
    return result;
}

/* ---- In stream order ---- */

typedef struct Look {
    Link link;
    Guard *guard;
    uint64_t batch;
    CUevent event;
    uint64_t scratch, scratch_bytes; /* pinned, with room for both ends */
} Look;

/* Frees a look's event and its memory. Returns false if that has to be tried again. */
static bool look_empty(Pool *pool, Look *look) {
    Provider *scratch = &pool->checker->scratch;
    if (look->event && (device_check(pool->device) ||
                        !driver_free_may_be_retried(
                            DEVICE_CALL(pool->device, driver.cuEventDestroy(look->event)))))
        look->event = NULL;
    if (look->scratch && !scratch->ops->free(scratch, look->scratch, look->scratch_bytes, NULL))
        look->scratch = 0;
    return !look->event && !look->scratch;
}

/* Gives a look its event and its memory, where it lacks them. */
static bool look_fill(Pool *pool, Look *look) {
    Provider *scratch = &pool->checker->scratch;
    uint64_t address = 0;
    CUevent event = NULL;
    look->scratch_bytes = max_u64(look->scratch_bytes, 2 * EXAMINED_END_BYTES);
    if (!look->scratch &&
        !DEVICE_CALL(pool->device,
                     scratch->ops->alloc(scratch, &look->scratch_bytes, NULL, &address)))
        look->scratch = address;
    if (!look->event &&
        !DEVICE_CALL(pool->device, driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING)))
        look->event = event;
    return look->scratch && look->event;
}

/* The pool has a ref for as long as it has any look. */
static Look *spare_look(Pool *pool) {
    Checker *checker = pool->checker;
    Look *look = LIST_FIRST(Look, &checker->spare_looks);
    if (!look && (look = calloc(1, sizeof *look))) {
        if (!checker->looks.first)
            WITH_LOCK (&registry_lock)
                pool->refs++;
        list_append(&checker->spare_looks, &look->link);
    }
    return look && look_fill(pool, look) ? look : NULL;
}

static CUresult copy_parts(const Look *look, const Part parts[2], CUstream on) {
    CUresult result = CUDA_SUCCESS;
    for (uint64_t i = 0; i < 2 && parts[i].start < parts[i].end && !result; i++)
        result = driver.cuMemcpyAsync(look->scratch + i * EXAMINED_END_BYTES, parts[i].start,
                                      parts[i].end - parts[i].start, on);
    return result ? result : driver.cuEventRecord(look->event, on);
}

bool look_enqueue(const Guard *guard, CUstream on) {
    Pool *pool = guard->pool;
    Part parts[2];
    choose_parts(guard, false, parts);
    const Look *look = spare_look(pool);
    return look && !DEVICE_CALL(pool->device, copy_parts(look, parts, on));
}

void look_keep(Guard *guard) {
    Checker *checker = guard->pool->checker;
    Look *look = LIST_POP(Look, &checker->spare_looks);
    look->guard = guard;
    look->batch = checker->batch;
    list_append(&checker->looks, &look->link);
}

static void judge(const Look *look) {
    Damage damage = {0};
    Part parts[2];
    choose_parts(look->guard, false, parts);
    for (uint64_t i = 0; i < 2; i++)
        damage_scan(&damage, parts[i].start,
                    (const uint8_t *)(uintptr_t)(look->scratch + i * EXAMINED_END_BYTES),
                    parts[i].end - parts[i].start);
    damage_report(&damage, look->guard);
}

/* Asks about a look and the rest of its batch at once, by the event of the last. */
static CUresult ask_batch(Device *device, const Look *look, bool waits) {
    for (const Look *next; (next = LIST_NEXT(Look, look)) && next->batch == look->batch;)
        look = next;
    CUresult result = device_check(device);
    FenceWait wait = waits ? FENCE_WAIT : FENCE_QUERY;
    return result ? result : DEVICE_CALL(device, driver_ask_event(look->event, wait));
}

/* A stream's looks finish in order. So after one that has not finished, this skips the following
 * looks of the same stream. */
void looks_judge(Pool *pool, bool waits) {
    Checker *checker = pool->checker;
    const Stream *behind = NULL;
    uint64_t finished_batch = 0;
    LIST_FOR_EACH (Look, look, &checker->looks) {
        if (look->guard->home == behind)
            continue;
        CUresult result =
            look->batch == finished_batch ? CUDA_SUCCESS : ask_batch(pool->device, look, waits);
        if (result && !pool->device->lost) {
            behind = look->guard->home;
            continue;
        }
        if (!result) {
            finished_batch = look->batch;
            judge(look);
        }
        free(look->guard);
        list_move(&checker->looks, &checker->spare_looks, &look->link);
    }
}

bool looks_discard(Pool *pool) {
    Checker *checker = pool->checker;
    if (checker->looks.first || !checker->spare_looks.first)
        return false;
    LIST_FOR_EACH (Look, look, &checker->spare_looks) {
        if (look_empty(pool, look)) {
            list_remove(&checker->spare_looks, &look->link);
            free(look);
        }
    }
    return !checker->spare_looks.first;
}
