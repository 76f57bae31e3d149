/* Allocating and freeing, within limits or past them. */
#include "model.h"

/* A larger block may take a segment of 64 MiB, so a program may have them in only so many heaps. */
#define SMALL_BITS      18
#define MAX_LARGE_HEAPS 8

#define TEMPORARIES 4

Block *block_add(Block described) {
    Block *block = record_new(sizeof *block);
    *block = described;
    block->serial = ++model.serials;
    SAY("    block %" PRIu32 " is %" PRIu64 " bytes at %#" PRIx64 ", of memory %" PRIu32
        ", pool %" PRIu64 " and stream %" PRIu32,
        block->serial, block->bytes, block->ptr, block->memory, block->pool ? block->pool->id : 0,
        block->home ? block->home->serial : 0);
    EACH (Block, other, model.blocks)
        if (block->ptr < other->ptr + other->bytes && other->ptr < block->ptr + block->bytes &&
            other != block->parent && !capture_may_reuse(other, block))
            FAIL("block %" PRIu32 " at %#" PRIx64 " overlaps block %" PRIu32 " at %#" PRIx64,
                 block->serial, block->ptr, other->serial, other->ptr);
    set_add(&model.blocks, block);
    hold(&block->pins);
    hold(&block->claimed);
    return block;
}

typedef struct Wish {
    Test *test;
    const void *argument;
} Wish;

static bool is_unclaimed_and(const void *block, const void *argument) {
    const Wish *wish = argument;
    return !((const Block *)block)->claimed && wish->test(block, wish->argument);
}

Block *block_claim(Test *test, const void *argument) {
    Block *block = set_pick(&model.blocks, is_unclaimed_and, &(Wish){test, argument});
    if (block) {
        hold(&block->pins);
        hold(&block->claimed);
    }
    return block;
}

bool block_is_usable(const void *item, const void *unused) {
    const Block *block = item;
    (void)unused;
    return block->owner != OWNER_NONE && block->owner != OWNER_BATCH && !block->lent &&
           !block->graph;
}

bool block_is_raw(const void *item, const void *pool) {
    const Block *block = item;
    return block->owner == OWNER_RAW && !block->pins && (!pool || block->pool == pool);
}

bool block_is_known(const Block *block) {
    return block->owner > OWNER_CALLER && !block->loaned;
}

static bool may_be_large(Pool *pool, Stream *stream) {
    Set *heaps = &model.large_heaps;
    if (pool->memory == CUPOOL_MEMORY_MANAGED || (pool->fixed_flags & CUPOOL_POOL_LOCKED))
        return false;
    for (uint32_t i = 0; i < heaps->count; i += 2)
        if (heaps->items[i] == pool && heaps->items[i + 1] == stream)
            return true;
    if (heaps->count == 2 * MAX_LARGE_HEAPS)
        return false;
    set_add(heaps, pool);
    set_add(heaps, stream);
    return true;
}

uint64_t block_size_for(Pool *pool, Stream *stream) {
    uint64_t bytes = size_within(model.size_bits);
    stream->pools |= pool->bit;
    if (crowd_squeezes(pool) && !one_in(3))
        return crowd_size();
    if (one_in(4))
        bytes = round_up(bytes, 512);
    return bytes >> SMALL_BITS && !may_be_large(pool, stream) ? size_within(SMALL_BITS - 1) : bytes;
}

/* The model counts a block from after its allocation until before its free. So its counts are
 * never too high, and are exact if no other thread was at the pool. */
Block *block_allocated(Visit visit, cupool_status status, Block block) {
    Pool *pool = visit.pool;
    cupool_pool_stats *stats = &pool->stats;
    cupool_pointer_info info = {.struct_size = sizeof info};
    if (!status && pool->options.spill_bytes)
        OK(cupool_pointer_get_info, block.ptr, &info);
    block.spilled = info.flags & CUPOOL_POINTER_SPILLED;

    uint64_t limit = pool->options.limit_bytes;
    bool within_limit = !limit || stats->live_bytes + block.bytes <= limit;
    bool can_spill = stats->spilled_bytes + block.bytes <= pool->options.spill_bytes;
    bool exact = visit_was_undisturbed(visit);
    bool must_fit = !pool_may_run_out(pool) && (!limit || (exact && within_limit));
    if (status) {
        STATUS(status, must_fit || (exact && can_spill) ? CUPOOL_OK : CUPOOL_ERROR_OUT_OF_MEMORY);
        EQUAL(block.ptr, 0);
        crowd_check_refusal(pool, block.bytes, visit.free_bytes);
        return NULL;
    }
    CHECK(block.spilled ? can_spill && !must_fit : within_limit);
    EQUAL(block.ptr % 512, 0);
    if (block.spilled) {
        stats->spilled_bytes += block.bytes;
        stats->spilled_blocks++;
        stats->spill_count++;
    } else {
        stats->live_bytes += block.bytes;
        stats->alloc_count++;
    }
    if (stats->peak_live_bytes < stats->live_bytes)
        stats->peak_live_bytes = stats->live_bytes;
    block.pool = pool;
    block.device = pool->device;
    block.memory = block.spilled && pool->device->context ? CUPOOL_MEMORY_PINNED : pool->memory;
    block.born = stream_is_open(block.home) ? moment_next(block.home).tick : 0;
    return block_add(block);
}

Block *block_allocate(const Handle *pool, const Handle *stream, Owner owner) {
    cupool_alloc_options options = {.struct_size = sizeof options};
    Block made = {.owner = owner, .home = stream->stream};
    uint64_t bytes = made.bytes = block_size_for(pool->pool, made.home);
    bool plain = !one_in(4);
    cupool_buffer buffer = 0;
    cupool_status status;
    if (!plain && one_in(2))
        options.alignment = UINT64_C(1) << below(may_be_large(pool->pool, made.home) ? 22 : 17);
    options.tag = made.tag = plain ? NULL : label_pick();
    options.source = made.source = plain ? NULL : label_pick();
    Visit visit = pool_visit_to_allocate(pool->pool);
    if (owner == OWNER_RAW && plain)
        status = CALL(cupool_alloc, pool->value, bytes, stream->value, &made.ptr);
    else if (owner == OWNER_RAW)
        status = CALL(cupool_alloc_ex, pool->value, bytes, stream->value, &options, &made.ptr);
    else if (plain)
        status = CALL(cupool_buffer_alloc, pool->value, bytes, stream->value, &buffer);
    else
        status = CALL(cupool_buffer_alloc_ex, pool->value, bytes, stream->value, &options, &buffer);
    if (buffer) {
        OK(cupool_buffer_get_range, buffer, &made.ptr, &bytes);
        EQUAL(bytes, made.bytes);
    }
    CHECK(!options.alignment || made.ptr % options.alignment == 0);
    Block *block = block_allocated(visit, status, made);
    if (buffer)
        buffer_add(buffer, block, 0, bytes);
    if (!block)
        pool_checked_stats(pool);
    return block;
}

static void allocate(Owner owner) {
    const Handle *pool = model.blocks.count < model.block_room ? pool_pick(NULL) : NULL;
    const Handle *stream = pool ? stream_pick(pool->pool->device) : NULL;
    Block *block = stream ? block_allocate(pool, stream, owner) : NULL;
    if (block)
        contents_first_use(block, stream->stream);
}

void act_alloc(void) {
    allocate(OWNER_RAW);
}

void act_alloc_buffer(void) {
    if (has_room(BUFFER))
        allocate(OWNER_BUFFER);
}

void block_end(Block *block) {
    Pool *pool = pool_visit(block->pool).pool;
    SAY("    block %" PRIu32 " is freed", block->serial);
    if (pool && block->spilled) {
        pool->stats.spilled_bytes -= block->bytes;
        pool->stats.spilled_blocks--;
    } else if (pool) {
        pool->stats.live_bytes -= block->bytes;
        pool->stats.free_count++;
    }
    block->owner = OWNER_NONE;
    if (!block->graph)
        set_remove(&model.blocks, block);
}

void block_free(Block *block, const Handle *stream) {
    block_end(block);
    OK(cupool_free, block->ptr, stream ? stream->value : 0);
}

void act_free(void) {
    Block *block = block_claim(block_is_raw, NULL);
    if (!block)
        return;
    contents_last_use(block);
    block_free(block, one_in(2) ? stream_pick_for(block) : NULL);
}

/* A job's temporaries, on one pool and stream: the fast paths, while other threads get in the way.
 */
void act_churn(void) {
    const Handle *pool = pool_pick(NULL);
    const Handle *stream = pool ? stream_pick(pool->pool->device) : NULL;
    Block *blocks[TEMPORARIES] = {0};
    if (!stream)
        return;
    for (uint32_t left = TEMPORARIES + below(40); left--;) {
        bool ending = left < TEMPORARIES;
        Block **block = &blocks[ending ? left : below(TEMPORARIES)];
        if (*block) {
            contents_last_use(*block);
            block_free(*block, one_in(2) ? stream : NULL);
        }
        *block = ending ? NULL : block_allocate(pool, stream, OWNER_RAW);
        if (*block)
            contents_first_use(*block, stream->stream);
    }
}

/* A free on a stream needs no mark for it. */
void act_free_elsewhere(void) {
    Block *block = block_claim(block_is_raw, NULL);
    const Handle *stream = block ? stream_pick_for(block) : NULL;
    if (!stream || block->graph || !kernel_reaches(block, stream->stream))
        return;
    order_after(stream->stream, (Moment){block->home, block->born});
    contents_check(block, stream->stream);
    block_free(block, stream);
}

static bool is_known(const void *block, const void *unused) {
    (void)unused;
    return block_is_known(block);
}

void act_ask_pointer(void) {
    const Block *part = block_claim(is_known, NULL);
    cupool_pointer_info info = {.struct_size = sizeof info};
    cupool_pool pool;
    if (!part || part->owner == OWNER_BATCH || part->lent)
        return;
    const Block *block = block_whole(part);
    cupool_ptr ptr = part->ptr + below((uint32_t)part->bytes);
    OK(cupool_pointer_get_info, ptr, &info);
    EQUAL(info.base, block->ptr);
    CHECK(block->pool ? info.bytes == block->bytes : info.bytes >= block->bytes);
    CHECK(info.given_bytes >= info.bytes && info.ordinal == block->home->device->ordinal);
    EQUAL(info.pool_id, block->pool ? block->pool->id : 0);
    EQUAL(info.memory, block->memory);
    EQUAL(info.flags, block_flags(block));
    int32_t ordinal;
    uint32_t memory;
    OK(cupool_pointer_locate, ptr, &ordinal, &memory);
    CHECK(ordinal == info.ordinal && memory == info.memory);
    if (!has_room(POOL) || !one_in(4))
        return;
    OK(cupool_pointer_get_pool, ptr, &pool);
    EQUAL(pool != 0, block->pool != NULL);
    if (pool)
        handle_add(POOL, pool, block->pool);
}
