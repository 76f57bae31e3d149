/* Pausing a pool, and resuming it within the same step. Later steps check its blocks' contents. */
#include "model.h"

static void forget_contents(const Pool *pool) {
    EACH (Block, block, model.blocks)
        if (block_whole(block)->pool == pool)
            block->run_count = 0;
}

static void check_refusals(const Handle *handle) {
    const Handle *stream = stream_pick(handle->pool->device);
    const Block *block = set_pick(&model.blocks, block_is_raw, handle->pool);
    cupool_ptr ptr;
    if (!stream)
        return;
    stream->stream->pools |= handle->pool->bit;
    REFUSED(PAUSED, cupool_alloc, handle->value, 1, stream->value, &ptr);
    if (block)
        REFUSED(PAUSED, cupool_fill, block->ptr, 0, 1, 1, stream->value, 0);
}

void act_pause(void) {
    const Handle *handle = be_alone() && !model.captures ? pool_pick(NULL) : NULL;
    if (!handle)
        return;
    const Pool *pool = handle->pool;
    if (!(pool->fixed_flags & CUPOOL_POOL_EXPANDABLE)) {
        REFUSED(NOT_SUPPORTED, cupool_pool_pause, handle->value, 0);
        return;
    }
    /* A pool may have grown past a bound that was set later, and could not come back. */
    if (pool->options.headroom_ppm || pool->options.max_reserved_bytes)
        return;
    /* Keeping a crowd's blocks is slow in simulation. A graph needs its blocks' contents. */
    bool discards = !model.graphs.count && (crowd_squeezes(pool) || one_in(4));
    if (crowd_squeezes(pool) && !discards)
        return;
    SAY("    pool %" PRIu64 ", %s its contents", pool->id, discards ? "without" : "with");
    OK(cupool_pool_pause, handle->value, discards ? CUPOOL_PAUSE_DISCARD : 0);
    if (discards)
        forget_contents(pool);
    check_refusals(handle);
    for (Block *block; one_in(2) && (block = block_claim(block_is_raw, pool));)
        block_free(block, NULL);
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    OK(cupool_pool_get_stats, handle->value, &stats);
    EQUAL(stats.paused_bytes, pool->stats.live_bytes);
    CHECK(stats.flags == CUPOOL_STATS_PAUSED && !(pool->has_pages && stats.reserved_bytes));
    OK(cupool_pool_resume, handle->value);
}
