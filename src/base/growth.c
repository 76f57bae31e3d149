#include "base/growth.h"

static uint64_t minimal_chunk(uint64_t needed) {
    return round_up(max_u64(needed, MIN_CHUNK), MINIMAL_STEP);
}

/* A block of exactly one driver step would pin two in a usual chunk. The workspace that cuBLAS
 * keeps for each stream is such a block. */
static uint64_t usual_chunk(uint64_t needed, uint64_t usual) {
    return needed < usual && needed != DRIVER_POOL_STEP
               ? usual
               : round_up(needed, usual < DRIVER_POOL_STEP ? MIN_CHUNK : DRIVER_POOL_STEP);
}

static ChunkPlan plan_in_room(uint64_t needed, Supply supply, ChunkPlan least) {
    uint64_t largest = supply.room / ONE_CHUNK_SHARE;
    uint64_t usual = min_u64(USUAL_CHUNK, round_up(largest, MIN_CHUNK));
    bool young = supply.large_bytes + needed <= YOUNG_BYTES;
    uint64_t bytes = usual_chunk(
        needed, young ? min_u64(usual, round_up(supply.large_bytes, MIN_CHUNK)) : usual);
    bool few_holes = !supply.split_bytes || supply.hole_bytes <= supply.room / HOLES_SHARE;
    if (bytes <= largest && supply.split_bytes + bytes <= supply.room / ALL_CHUNKS_SHARE &&
        few_holes)
        return (ChunkPlan){HEAP_LARGE, bytes};
    if (needed <= MIN_CHUNK && needed * GROUP_BLOCKS <= largest && !young)
        return (ChunkPlan){HEAP_LARGE, needed * GROUP_BLOCKS};
    return least;
}

/* Rounds down to a size of page. */
static uint64_t page_size_near(uint64_t bytes) {
    return MIN_CHUNK << highest_bit((uint32_t)(bytes / MIN_CHUNK) | 1);
}

/* The driver maps and unmaps each chunk by itself, so thousands of them would slow a pause. A
 * driver pool packs small chunks into its own larger steps, and pinned memory is too scarce. */
static uint64_t small_chunk(Supply supply) {
    return supply.room || supply.grows_minimally
               ? MIN_CHUNK
               : page_size_near(min_u64(supply.small_bytes / SMALL_CHUNK_SHARE, DRIVER_POOL_STEP));
}

Growth growth_plan(Fit fit, Supply supply) {
    uint64_t needed = fit.padded * HEAP_UNIT;
    if (fit.size_class == HEAP_SMALL)
        return (Growth){.best = {HEAP_SMALL, small_chunk(supply)},
                        .least = {HEAP_SMALL, MIN_CHUNK}};
    if (supply.room) {
        ChunkPlan least = {supply.must_split ? HEAP_LARGE : HEAP_WHOLE, needed};
        return (Growth){.best = plan_in_room(needed, supply, least), .least = least};
    }
    if (!supply.grows_minimally)
        return (Growth){.best = {HEAP_LARGE, usual_chunk(needed, USUAL_CHUNK)},
                        .least = {HEAP_LARGE, round_up(needed, MIN_CHUNK)}};
    /* Size the chunk for a whole number of such blocks, so that none of it is wasted. */
    uint64_t count = min_u64(supply.large_bytes / 8, USUAL_CHUNK) / needed;
    return (Growth){.best = {HEAP_LARGE, minimal_chunk(needed * max_u64(count, 1))},
                    .least = {HEAP_LARGE, minimal_chunk(needed)}};
}

/* Smaller blocks may come to pin a page, so once room is scarce it is no larger than the step that
 * a driver pool would lose. A pool that grows because its memory is stranded is not tight anyway,
 * and takes longer steps. */
PagePlan growth_plan_pages(Fit fit, uint64_t reserved, uint64_t stranded, uint64_t room) {
    uint64_t needed = fit.padded * HEAP_UNIT;
    uint64_t wanted = reserved + needed <= room / SPARE_SHARE
                          ? max_u64(needed / SPARE_PAGES_PER_BLOCK, room / SPARE_PAGE_SHARE)
                          : min_u64(needed / PAGES_PER_BLOCK, DRIVER_POOL_STEP);
    uint64_t page = page_size_near(min_u64(wanted, room / PAGE_SHARE));
    uint64_t step = page_size_near(max_u64(reserved / STEP_SHARE, stranded / SPARE_SHARE));
    return (PagePlan){min_u64(step, page), page};
}
