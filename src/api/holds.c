#include "api/holds.h"

#include "api/sender.h"
#include "api/wire.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/pool.h"
#include "core/segment.h"
#include "os/socket.h"

#include <stdlib.h>

/* A process that closes its socket and lives on, as after an exec, is waited for only this long. */
#define MAX_DYING_MS 5000
/* A release takes microseconds, unless it runs a callback that is waiting for the caller. */
#define MAX_RELEASE_NS 200000000

atomic_bool sending_has_stopped;

static bool check_sendable(Call *call, const Segment *segment) {
    const Pool *pool = segment->pool;
    if (segment->origin == ORIGIN_GRAPH)
        return FAIL(call, CAPTURE,
                    "the buffer is a graph's memory; allocate it outside the capture");
    if (segment->origin == ORIGIN_SPILLED)
        return FAIL(call, NOT_SUPPORTED,
                    "the buffer has spilled to host memory; send from a pool that does not spill");
    return (pool && (pool->provider.shareable || pool->provider.exports_pages)) ||
           FAIL(call, NOT_SUPPORTED,
                "the buffer's memory cannot be sent; allocate it from a shareable pool, or from an "
                "expandable one that is not direct, under Linux and on a GPU that can export "
                "memory");
}

/* A buffer may only borrow its memory, so its block is found by the address. */
static bool find_block(Call *call, Hold *hold) {
    Segment *segment = hold->range.bytes ? segment_lock_usable(hold->range.ptr) : NULL;
    if (!segment)
        return FAIL(call, NOT_SUPPORTED,
                    "the buffer is empty, or in none of this process's own pools; send a copy that "
                    "is in a shareable one");
    const Block *block = block_in(call, segment, hold->range.ptr);
    bool ok = block && check_sendable(call, segment) &&
              block_check_range(call, block, hold->range.ptr, hold->range.bytes);
    hold->block_start = ok ? block_address(block) : 0;
    lock_drop(&segment->stream->lock);
    return ok;
}

/* Adds the hold to its pool's list, unless the pool is paused. A pause sets its flag before it
 * reads that list. So either the pause sees the hold, or this sees the flag. */
static bool join_pool(Call *call, Hold *hold) {
    Pool *pool = handle_peek(hold->pool_handle, KIND_POOL);
    WITH_LOCK (&table_lock)
        if (!pool->paused) {
            hold->pool = pool;
            list_append(&pool->held_ranges, &hold->range.link);
            pool->hear_receivers = sender_catch_up;
            pool->hold_count++;
        }
    return hold->pool || pool_fail_paused(call, pool);
}

Hold *hold_take(Call *call, cupool_buffer buffer, List *ended) {
    Hold *hold = call_alloc(call, sizeof *hold);
    if (!hold)
        return NULL;
    if (api_ok(call, cupool_buffer_get_range(buffer, &hold->range.ptr, &hold->range.bytes)) &&
        api_ok(call, cupool_share(buffer, &hold->buffer)) && find_block(call, hold) &&
        api_ok(call, cupool_pointer_get_pool(hold->range.ptr, &hold->pool_handle)) &&
        join_pool(call, hold))
        return hold;
    hold_end(hold, ended);
    return NULL;
}

void hold_end(Hold *hold, List *ended) {
    if (hold->pool)
        WITH_LOCK (&table_lock)
            list_remove(&hold->pool->held_ranges, &hold->range.link);
    list_append(ended, &hold->link);
}

void holds_release(List *ended) {
    for (Hold *hold; (hold = LIST_POP(Hold, ended));) {
        cupool_release(sending_has_stopped ? 0 : hold->buffer);
        cupool_release(sending_has_stopped ? 0 : hold->written);
        if (hold->pool)
            hold->pool->hold_count--;
        cupool_release(sending_has_stopped ? 0 : hold->pool_handle);
        os_record_free(hold);
    }
}

/* ---- On other threads ---- */

static _Atomic uint32_t releasing;

typedef struct Batch {
    List holds;
    int process; /* to wait for first, or 0 if the holds have ended */
} Batch;

static void finish(Batch batch) {
    List ended = batch.process ? (List){0} : batch.holds;
    if (batch.process) {
        os_process_wait(batch.process, MAX_DYING_MS);
        releasing++;
        for (Hold *hold; (hold = LIST_POP(Hold, &batch.holds));)
            hold_end(hold, &ended);
    }
    holds_release(&ended);
    releasing--;
}

static void *finish_and_free(void *batch) {
    finish(*(Batch *)batch);
    free(batch);
    return NULL;
}

/* Returns false if there is no thread to be had. */
static bool start_finishing(Batch batch) {
    Batch *copy = malloc(sizeof *copy);
    if (copy)
        *copy = batch;
    if (copy && os_thread_start(finish_and_free, copy))
        return true;
    free(copy);
    return false;
}

void holds_release_later(List *ended) {
    if (!ended->first)
        return;
    releasing++;
    if (start_finishing((Batch){*ended, 0}))
        *ended = (List){0};
    else
        releasing--;
}

void holds_end_after(List *holds, int process) {
    if (holds->first && process && (uint64_t)process != os_process_id() &&
        start_finishing((Batch){*holds, process}))
        *holds = (List){0};
}

void holds_await_releases(void) {
    uint64_t start = os_now_ns();
    for (unsigned tries = 0; releasing && os_now_ns() - start < MAX_RELEASE_NS; tries++)
        os_back_off(tries);
}
