#include "alloc/alloc.h"

#include "alloc/for_graphs.h"
#include "alloc/grow.h"
#include "alloc/guarded.h"
#include "alloc/host_blocks.h"
#include "alloc/lease.h"
#include "alloc/oom.h"
#include "alloc/shortage.h"
#include "alloc/steal.h"
#include "core/block.h"
#include "core/capture.h"
#include "core/pool.h"
#include "core/tracer.h"
#include "free/drain.h"
#include "free/free.h"
#include "free/reclaim.h"
#include "free/settle.h"
#include "free/stream_use.h"

#include <inttypes.h>

/* Leaves room for any rounding and padding. */
#define MAX_REQUEST (UINT64_MAX - 64 * MIB)

/* Recycles the freed blocks whose streams and graphs have finished with them. */
static void recycle_finished(Call *call, const Attempt *attempt) {
    Arena *arena = attempt->arena;
    Device *device = arena->pool->device;
    if (arena->graph_heap && arena->graph_heap->shared)
        graph_uses_end_in_heap(call, arena);
    if (call->capture)
        captures_await_deaths(call, device);
    settle_poll(call, device);
    graph_uses_complete(call, device);
    drain_awaited(call, false);
}

/* The ladder: each rung costs more than the one before, and none makes the host wait for device
 * memory. */
static Block *climb_and_lock(Call *call, Attempt *attempt) {
    Arena *arena = attempt->arena;
    Block *block = NULL;

    /* A direct pool comes here for every block, and has nothing to reuse unless some are queued. */
    if (attempt->origin != ORIGIN_HEAP && !arena->pool->queued_bytes && !call->capture)
        return grow_and_lock(call, attempt);

    /* 1. A fit that this stream may use at once. */
    steal_from_predecessor(call, attempt);
    if (attempt->origin == ORIGIN_HEAP && arena->host_visible && !attempt->on_side_stream)
        block = host_blocks_carve_and_lock(call, arena, attempt->bytes, attempt->alignment);
    if (block || (block = take_fit_and_lock(call, attempt)) || call->status)
        return block;

    /* 2. Memory that other streams have finished with. */
    recycle_finished(call, attempt);
    for (unsigned races = 0; races <= MAX_ALLOC_RACES; races++) {
        uint32_t growths = arena->pool->growths;
        if ((block = take_fit_and_lock(call, attempt)) || call->status)
            return block;
        Donors donors = {0};
        bool has_fit = steal_finished(call, attempt, &donors);

        /* 3. Past max_queued_bytes, memory that this stream has to wait for on the GPU. */
        if (!has_fit)
            steal_queued(call, attempt, &donors);
        donors_release(call, &donors);
        if ((block = take_fit_and_lock(call, attempt)) || call->status)
            return block;

        /* Look again if another thread has taken the fit, or has just grown the pool. */
        if (!has_fit && !growth_await_others(attempt, growths))
            break;
    }

    /* 4. New memory. */
    return grow_and_lock(call, attempt);
}

static Block *climb_within_limit_and_lock(Call *call, Attempt *attempt) {
    Arena *arena = attempt->arena;
    Lock *lock = &arena->stream->lock;
    uint64_t bytes = attempt->asked_bytes;
    if (attempt->origin == ORIGIN_GRAPH)
        return grow_and_lock(call, attempt);
    lock_take(lock);
    bool admitted = arena_admit(arena, bytes);
    arena->admitted_bytes += admitted ? bytes : 0;
    lock_drop(lock);
    attempt->oom_cause = admitted ? OOM_MEMORY : OOM_LIMIT;
    if (!admitted)
        return NULL;

    Block *block =
        attempt->address ? for_graphs_place_and_lock(call, attempt) : climb_and_lock(call, attempt);
    if (!block)
        lock_take(lock);
    arena->admitted_bytes -= bytes;
    if (block) {
        arena_count_alloc(arena, bytes);
        arena_note_holes(arena);
        arena->graph_freed_bytes = sub_sat(arena->graph_freed_bytes, bytes);
    } else {
        arena_unadmit(arena, bytes);
        lock_drop(lock);
    }
    return block;
}

/* 5. Only when there is no room does the host wait, and it climbs again after each remedy. */
static Block *find_and_lock(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    bool is_too_large = attempt->bytes > min_u64(pool_capacity(pool), HEAP_MAX_BYTES);
    if (is_too_large ||
        (attempt->asked_bytes > pool->limit_bytes && attempt->origin != ORIGIN_GRAPH)) {
        attempt->oom_cause = is_too_large ? OOM_CAPACITY : OOM_LIMIT;
        return NULL;
    }
    attempt->fit = heap_fit(attempt->bytes, attempt->alignment);
    Block *block;
    while (!(block = climb_within_limit_and_lock(call, attempt)) && !call->status &&
           shortage_relieve(call, attempt))
        continue;
    pressure_end(pool, &attempt->pressure);
    if (!block)
        shortage_give_up(attempt);
    else if (attempt->is_short && !attempt->arena->graph_heap)
        take_back_holes(attempt->arena);
    return block;
}

/* Serves the request from host memory. The attempt keeps the reason why it had to spill, for the
 * message if this fails too. */
static Block *spill_and_lock(Call *call, Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    uint64_t bytes = attempt->asked_bytes;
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
    Attempt spill = *attempt;
    spill.bytes = bytes;
    spill.is_short = true;
    spill.origin = ORIGIN_SPILLED;
    recycle_finished(call, &spill);
    Block *block = device_ready(call, pool->device) ? grow_and_lock(call, &spill) : NULL;
    if (block) {
        pool->spilled_blocks++;
        pool->spill_count++;
    } else {
        pool->spilled_bytes -= bytes;
        attempt->spill_failed = true;
    }
    return block;
}

/* Decides where the block comes from. If that is a graph heap, the attempt moves to its arena, and
 * has a ref on it. */
static bool plan(Call *call, Attempt *attempt, BlockState state) {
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
                    !pool->provider.ops->remaps;
    GraphHeap *graph_heap = NULL;
    if (!pool_check_running(call, pool) ||
        !for_graphs_choose_heap(call, pool, &ordinary, &graph_heap))
        return false;
    attempt->on_side_stream = captured ? ordinary : call->access == ACCESS_BLOCKED;
    attempt->origin = graph_heap                      ? ORIGIN_HEAP
                      : captured && !ordinary         ? ORIGIN_GRAPH
                      : call->capture || pool->direct ? ORIGIN_DIRECT
                                                      : ORIGIN_HEAP;
    if (attempt->origin == ORIGIN_GRAPH && state == BLOCK_BUFFER)
        return FAIL(call, CAPTURE,
                    "the stream is capturing a graph, whose memory a buffer cannot own; use "
                    "cupool_alloc, or a pool with CUPOOL_POOL_ORDINARY_IN_CAPTURE");
    return !graph_heap || (attempt->arena = arena_open(call, pool, graph_heap));
}

/* A graph holds a spilled block only if it was allocated during the capture. */
static bool may_spill(const Call *call, const Attempt *attempt) {
    return attempt->origin != ORIGIN_GRAPH && !attempt->address &&
           (call->capture || !attempt->arena->graph_heap);
}

static Block *alloc_as_planned_and_lock(Call *call, Attempt attempt, AllocRequest request) {
    Arena *arena = attempt.arena;
    bool is_checked = arena->pool->checker != NULL;
    if (is_checked && !guarded_prepare(call, &attempt))
        return NULL;
    Block *block = find_and_lock(call, &attempt);
    if (!block && !call->status && may_spill(call, &attempt))
        block = spill_and_lock(call, &attempt);
    /* A device that has faulted is not short of memory. */
    if (!block && !call->status && device_ready(call, arena->pool->device))
        oom_explain(call, &attempt);
    if (!block)
        return NULL;
    block_begin(block, arena->stream, request.bytes, request.state);
    Origin origin = block_segment(block)->origin;
    bool single = origin != ORIGIN_HEAP && origin != ORIGIN_GRAPH;
    if (single && attempt.on_side_stream)
        block->epoch = 0;
    if ((!is_checked || guarded_begin(call, &attempt, block, request.label)) &&
        (!single || stream_use_record(call, block)) &&
        (is_checked || label_begin(block, request.label) || FAIL_NO_RECORD(call)))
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
    Attempt attempt = {.arena = arena,
                       .asked_bytes = request.bytes,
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
