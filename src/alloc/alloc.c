#include "alloc/alloc.h"

#include "alloc/obtain.h"
#include "alloc/pressure.h"
#include "alloc/shortage.h"
#include "core/note.h"
#include "core/pool.h"
#include "core/tracer.h"
#include "free/free.h"
#include "free/mark.h"
#include "free/reclaim.h"
#include "free/settle.h"

#include <inttypes.h>

/* Leaves room for any rounding and padding. */
#define LARGEST_REQUEST (UINT64_MAX - 64 * MIB)

/* Each of these returns as obtain does. */

static Block *fall_short(Request *request, Shortage shortage) {
    request->result = CUDA_ERROR_OUT_OF_MEMORY;
    request->shortage = shortage;
    return NULL;
}

static Block *within_limit(Call *call, Request *request) {
    Arena *arena = request->arena;
    Lock *lock = &arena->stream->lock;
    uint64_t bytes = request->bytes;
    if (request->origin == ORIGIN_GRAPH)
        return obtain(call, request);
    lock_take(lock);
    bool admitted = arena_admit(arena, bytes);
    arena->pending_bytes += admitted ? bytes : 0;
    lock_drop(lock);
    if (!admitted)
        return fall_short(request, SHORT_OF_LIMIT);

    Block *block = obtain(call, request);
    if (!block)
        lock_take(lock);
    arena->pending_bytes -= bytes;
    if (block) {
        arena_count_alloc(arena, bytes);
    } else {
        arena_dismiss(arena, bytes);
        lock_drop(lock);
    }
    return block;
}

static bool is_short(const Call *call, const Request *request) {
    return !call->status && request->result == CUDA_ERROR_OUT_OF_MEMORY;
}

/* A limit counts live bytes, which no wait or trim would lower. */
static Block *after_reclaiming(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    Block *block = within_limit(call, request);
    if (block || !is_short(call, request) || request->shortage == SHORT_OF_LIMIT)
        return block;
    request->overshot = false;
    reclaim(call, pool, true, 0);
    block = device_ready(call, pool->device) ? within_limit(call, request) : NULL;
    if (block || !request->overshot)
        return block;
    request->overshot = false;
    reclaim(call, pool, false, 0);
    return NULL;
}

static Block *under_pressure(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    if (request->bytes > lesser(pool_capacity(pool), HEAP_MAX_BYTES))
        return fall_short(request, SHORT_OF_CAPACITY);
    if (request->bytes > pool->limit_bytes && request->origin != ORIGIN_GRAPH)
        return fall_short(request, SHORT_OF_LIMIT);
    Pressure pressure = {0};
    Block *block = after_reclaiming(call, request);
    while (!block && is_short(call, request) && pressure_relieve(pool, request->bytes, &pressure) &&
           device_ready(call, pool->device)) {
        /* A release callback that is due may free blocks of this pool. */
        settle_named(call, RETIRE_NONE);
        settle_strays(call, VISITS_PER_GROWTH);
        settle_scheduled(call);
        block = after_reclaiming(call, request);
    }
    return block;
}

/* The request keeps the reason why it had to spill. */
static Block *spilled(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    uint64_t bytes = request->bytes;
    uint64_t before = pool->spilled_bytes;
    do {
        if (bytes > excess(lesser(pool->spill_bytes, pool->device->host_bytes), before))
            return NULL;
    } while (!atomic_compare_exchange_weak(&pool->spilled_bytes, &before, before + bytes));

    /* Freed blocks that still wait for a stream are pinned too. */
    uint64_t pinned = excess(pool->spill.reserved, pool->spill.spare);
    if (pinned > before && pinned + bytes > pool->spill_bytes)
        reclaim(call, pool, false, UINT64_MAX);
    Request spill = *request;
    spill.origin = ORIGIN_SPILLED;
    Block *block = device_ready(call, pool->device) ? obtain(call, &spill) : NULL;
    if (block) {
        pool->spilled_blocks++;
        pool->spill_count++;
    } else {
        pool->spilled_bytes -= bytes;
        request->result = spill.result;
        request->spill_failed = true;
    }
    return block;
}

static bool plan(Call *call, Request *request, BlockState state) {
    const Pool *pool = request->arena->pool;
    if (request->bytes > LARGEST_REQUEST)
        return FAIL(call, OVERFLOW,
                    "%" PRIu64 " bytes would wrap when rounded up; check for a negative size",
                    request->bytes);
    if (!pool->store.source->take)
        return FAIL(call, NOT_SUPPORTED,
                    "pool \"%s\" is another process's, and only that one can allocate from it; use "
                    "cupool_buffer_import",
                    pool->name);
    request->origin = pool->direct ? ORIGIN_DIRECT : ORIGIN_HEAP;
    request->aside = call->access == ACCESS_BLOCKED;
    if (call->access != ACCESS_CAPTURED)
        return true;
    request->aside =
        (pool->flags & CUPOOL_POOL_ORDINARY_IN_CAPTURE) || pool->store.source != &device_source;
    request->origin = request->aside ? ORIGIN_DIRECT : ORIGIN_GRAPH;
    return state != BLOCK_BUFFER || request->aside ||
           FAIL(call, CAPTURE,
                "the stream is capturing a graph, whose memory a buffer cannot own; use "
                "cupool_alloc, or a pool with CUPOOL_POOL_ORDINARY_IN_CAPTURE");
}

static Block *fulfil(Call *call, Arena *arena, Order order) {
    Request request = {
        .arena = arena, .bytes = order.bytes, .alignment = greater(order.alignment, HEAP_UNIT)};
    if (!plan(call, &request, order.state))
        return NULL;
    Block *block = under_pressure(call, &request);
    if (!block && is_short(call, &request) && request.origin != ORIGIN_GRAPH)
        block = spilled(call, &request);
    if (!block) {
        /* A device that has faulted is not short of memory. */
        if (is_short(call, &request) && device_ready(call, arena->pool->device))
            shortage_explain(call, &request);
        else if (!call->status)
            driver_fail(call, request.result, "allocate");
        return NULL;
    }
    block_begin(block, arena->stream, order.bytes, order.state);
    Origin origin = segment_of(block->span)->origin;
    bool single = origin != ORIGIN_HEAP && origin != ORIGIN_GRAPH;
    if (single && request.aside)
        block->stamp = 0;
    if ((!single || mark_follow(call, block)) &&
        (note_begin(block, order.label) || FAIL_NO_RECORD(call)))
        return block;
    block_free(call, block);
    return NULL;
}

Block *alloc_block(Call *call, Arena *arena, Order order) {
    Block *block = fulfil(call, arena, order);
    if (!block && tracer_is_on()) {
        tracer_failure(call, arena->pool, order.bytes, order.label);
        call->untraced = true;
    }
    return block;
}

Block *alloc_from(Call *call, Pool *pool, Order order) {
    Arena *arena = arena_open(call, pool);
    if (!arena)
        return NULL;
    Block *block = alloc_block(call, arena, order);
    if (!block)
        lock_take(&call->stream->lock);
    arena_drop_ref(call, arena);
    if (!block)
        lock_drop(&call->stream->lock);
    return block;
}
