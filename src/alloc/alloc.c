#include "alloc/alloc.h"

#include "alloc/for_graphs.h"
#include "alloc/oom.h"
#include "alloc/pressure.h"
#include "core/label.h"
#include "core/pool.h"
#include "core/tracer.h"
#include "free/drain.h"
#include "free/free.h"
#include "free/reclaim.h"
#include "free/stream_use.h"

#include <inttypes.h>

/* Leaves room for any rounding and padding. */
#define MAX_REQUEST (UINT64_MAX - 64 * MIB)

/* The steps of an allocation, innermost first. Each returns a block with the stream locked.
 * Otherwise it returns null, and has either failed the call or left the reason in the attempt. */

static Block *note_oom(AllocAttempt *attempt, OomCause oom_cause) {
    attempt->result = CUDA_ERROR_OUT_OF_MEMORY;
    attempt->oom_cause = oom_cause;
    return NULL;
}

static Block *alloc_within_limit_and_lock(Call *call, AllocAttempt *attempt) {
    Arena *arena = attempt->arena;
    Lock *lock = &arena->stream->lock;
    uint64_t bytes = attempt->bytes;
    if (attempt->origin == ORIGIN_GRAPH)
        return grow_and_lock(call, attempt);
    lock_take(lock);
    bool admitted = arena_admit(arena, bytes);
    arena->pending_bytes += admitted ? bytes : 0;
    lock_drop(lock);
    if (!admitted)
        return note_oom(attempt, OOM_LIMIT);

    Block *block =
        attempt->address ? for_graphs_place_and_lock(call, attempt) : grow_and_lock(call, attempt);
    if (!block)
        lock_take(lock);
    arena->pending_bytes -= bytes;
    if (block) {
        arena_count_alloc(arena, bytes);
        arena->graph_freed_bytes = sub_sat(arena->graph_freed_bytes, bytes);
    } else {
        arena_unadmit(arena, bytes);
        lock_drop(lock);
    }
    return block;
}

static bool is_oom(const Call *call, const AllocAttempt *attempt) {
    return !call->status && attempt->result == CUDA_ERROR_OUT_OF_MEMORY;
}

/* Tries again after reclaiming, unless that cannot help. A pool's limit counts live bytes, which no
 * wait or trim would lower. */
static Block *alloc_or_reclaim_and_lock(Call *call, AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    Block *block = alloc_within_limit_and_lock(call, attempt);
    if (block || !is_oom(call, attempt) || attempt->oom_cause == OOM_LIMIT)
        return block;
    attempt->has_run_out = true;
    if (!attempt->overshot && oom_is_past_reclaiming(pool, attempt->bytes))
        return NULL;
    attempt->overshot = false;
    pool->retries++;
    reclaim(call, pool, true, 0);
    block = device_ready(call, pool->device) ? alloc_within_limit_and_lock(call, attempt) : NULL;
    if (block || !attempt->overshot)
        return block;
    attempt->overshot = false;
    reclaim(call, pool, false, 0);
    return NULL;
}

static Block *alloc_under_pressure_and_lock(Call *call, AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    if (attempt->bytes > min_u64(pool_capacity(pool), HEAP_MAX_BYTES))
        return note_oom(attempt, OOM_CAPACITY);
    if (attempt->bytes > pool->limit_bytes && attempt->origin != ORIGIN_GRAPH)
        return note_oom(attempt, OOM_LIMIT);
    Pressure pressure = {0};
    Block *block = alloc_or_reclaim_and_lock(call, attempt);
    while (!block && is_oom(call, attempt) && pressure_relieve(pool, attempt->bytes, &pressure) &&
           device_ready(call, pool->device)) {
        /* A release callback that is due may free blocks of this pool. */
        drain_named(call, RETIRE_NONE);
        drain_schedule_orphans(call, VISITS_PER_GROWTH);
        drain_scheduled(call);
        block = alloc_or_reclaim_and_lock(call, attempt);
    }
    pressure_end(pool, &pressure);
    return block;
}

/* Serves the request from host memory. The attempt keeps the reason why it had to spill, for the
 * message if this fails too. */
static Block *spill_and_lock(Call *call, AllocAttempt *attempt) {
    Pool *pool = attempt->arena->pool;
    uint64_t bytes = attempt->bytes;
    uint64_t before = pool->spilled_bytes;
    do {
        if (bytes > sub_sat(min_u64(pool->spill_bytes, pool->device->host_bytes), before))
            return NULL;
    } while (!atomic_compare_exchange_weak(&pool->spilled_bytes, &before, before + bytes));

    /* Spilled blocks that are freed but still wait for a stream are pinned too, so they are
     * reclaimed before the pinned memory would pass the cap. */
    uint64_t pinned = sub_sat(pool->spill.reserved, pool->spill.cached_bytes);
    if (pinned > before && pinned + bytes > pool->spill_bytes)
        reclaim(call, pool, false, UINT64_MAX);
    AllocAttempt spill = *attempt;
    spill.has_run_out = true;
    spill.origin = ORIGIN_SPILLED;
    Block *block = device_ready(call, pool->device) ? grow_and_lock(call, &spill) : NULL;
    if (block) {
        pool->spilled_blocks++;
        pool->spill_count++;
    } else {
        pool->spilled_bytes -= bytes;
        attempt->result = spill.result;
        attempt->spill_failed = true;
    }
    return block;
}

/* Decides where the block comes from. If that is a graph heap, the attempt moves to its arena, and
 * has a ref on it. */
static bool plan(Call *call, AllocAttempt *attempt, BlockState state) {
    Pool *pool = attempt->arena->pool;
    if (attempt->bytes > MAX_REQUEST)
        return FAIL(call, OVERFLOW,
                    "%" PRIu64 " bytes would wrap when rounded up; check for a negative size",
                    attempt->bytes);
    if (!pool->provider.ops->alloc)
        return FAIL(call, NOT_SUPPORTED,
                    "pool \"%s\" is another process's, and only that one can allocate from it; use "
                    "cupool_buffer_import",
                    pool->name);
    bool captured = call->access == ACCESS_CAPTURED;
    /* A scope may be released where it cannot add free nodes, so its members are ordinary. */
    bool ordinary = state >= BLOCK_MEMBER || (pool->flags & CUPOOL_POOL_ORDINARY_IN_CAPTURE) ||
                    pool->provider.ops != &driver_pool_ops;
    GraphHeap *graph_heap = NULL;
    if (!pool_check_running(call, pool) ||
        !for_graphs_choose_heap(call, pool, &ordinary, &graph_heap))
        return false;
    attempt->on_side_stream = captured ? ordinary : call->access == ACCESS_BLOCKED;
    attempt->origin = graph_heap                 ? ORIGIN_HEAP
                      : captured && !ordinary    ? ORIGIN_GRAPH
                      : captured || pool->direct ? ORIGIN_DIRECT
                                                 : ORIGIN_HEAP;
    if (attempt->origin == ORIGIN_GRAPH && state == BLOCK_BUFFER)
        return FAIL(call, CAPTURE,
                    "the stream is capturing a graph, whose memory a buffer cannot own; use "
                    "cupool_alloc, or a pool with CUPOOL_POOL_ORDINARY_IN_CAPTURE");
    return !graph_heap || (attempt->arena = arena_open(call, pool, graph_heap));
}

/* A graph holds a spilled block only if it was allocated during the capture. */
static bool may_spill(const Call *call, const AllocAttempt *attempt) {
    return attempt->origin != ORIGIN_GRAPH && !attempt->address &&
           (call->capture || !attempt->arena->graph_heap);
}

static Block *alloc_as_planned_and_lock(Call *call, AllocAttempt attempt, AllocRequest request) {
    Arena *arena = attempt.arena;
    Block *block = alloc_under_pressure_and_lock(call, &attempt);
    Provider *provider = &arena->pool->provider;
    if (!block && attempt.refused && provider->ops->remaps && !device_check(arena->pool->device))
        DEVICE_CALL(arena->pool->device, provider->ops->trim(provider, attempt.reserved_before));
    if (!block && is_oom(call, &attempt) && may_spill(call, &attempt))
        block = spill_and_lock(call, &attempt);
    if (!block) {
        /* A device that has faulted is not short of memory. */
        if (is_oom(call, &attempt) && device_ready(call, arena->pool->device))
            oom_explain(call, &attempt);
        else if (!call->status && attempt.result == RESULT_PAUSED)
            pool_fail_paused(call, arena->pool);
        else if (!call->status)
            driver_ok(call, attempt.result, "allocate");
        return NULL;
    }
    block_begin(block, arena->stream, request.bytes, request.state);
    Origin origin = segment_of(block->span)->origin;
    bool single = origin != ORIGIN_HEAP && origin != ORIGIN_GRAPH;
    if (single && attempt.on_side_stream)
        block->epoch = 0;
    if ((!single || stream_use_record(call, block)) &&
        (label_begin(block, request.label) || FAIL_NO_RECORD(call)))
        return block;
    block_free_and_unlock(call, block);
    return NULL;
}

/* Drops a ref on the arena that gave a block, or failed to. */
static Block *leave_arena(Call *call, Arena *arena, Block *block) {
    if (block)
        arena_drop_ref(call, arena);
    else
        WITH_LOCK (&call->stream->lock)
            arena_drop_ref(call, arena);
    return block;
}

Block *alloc_and_lock(Call *call, Arena *arena, AllocRequest request) {
    AllocAttempt attempt = {.arena = arena,
                            .bytes = request.bytes,
                            .alignment = max_u64(request.alignment, HEAP_UNIT),
                            .address = request.address};
    Block *block = NULL;
    if (plan(call, &attempt, request.state)) {
        block = alloc_as_planned_and_lock(call, attempt, request);
        if (attempt.arena != arena)
            leave_arena(call, attempt.arena, block);
    }
    if (!block && tracer_is_on()) {
        tracer_failure(call, arena->pool, request.bytes, request.label);
        call->untraced = true;
    }
    return block;
}

Block *alloc_from_pool_and_lock(Call *call, Pool *pool, AllocRequest request) {
    Arena *arena = arena_open(call, pool, NULL);
    return arena ? leave_arena(call, arena, alloc_and_lock(call, arena, request)) : NULL;
}
