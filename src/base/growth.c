#include "base/growth.h"
#include "base/heap_range.h"

#define USUAL_SPAN   (64 * MIB)
#define MINIMAL_STEP (64 * KIB)
/* Up to this size a heap doubles, so that a stream with a few blocks holds little more than those.
 */
#define YOUNG_BYTES (8 * MIB)

/* The limits on a pool's bets, as fractions of its room: one split span, all of them, and the holes
 * in one heap's. Tighter limits pack no better, and soon make a training step call the driver. */
#define ONE_SPAN_SHARE  64
#define ALL_SPANS_SHARE 4
#define HOLES_SHARE     100

/* Past those limits, blocks up to this size still share a span, so many to each. That is at most
 * one of the driver pool's steps, which a single block would pin there too. */
#define MAX_GROUPED_BYTES (2 * MIB)
#define GROUP_BLOCKS      16

/* A graph's heap grows by about this fraction of what it has. */
#define GRAPH_SHARE 8

static uint64_t minimal_span(uint64_t needed) {
    return round_up(max_u64(needed, HEAP_MIN_SPAN), MINIMAL_STEP);
}

/* A block of exactly one driver step would pin two in a usual span. The workspace that cuBLAS keeps
 * for each stream is such a block. */
static uint64_t usual_span(uint64_t needed, uint64_t usual) {
    return needed < usual && needed != DRIVER_POOL_STEP
               ? usual
               : round_up(needed, usual < DRIVER_POOL_STEP ? HEAP_MIN_SPAN : DRIVER_POOL_STEP);
}

/* What a heap will hold for large blocks once it has released its idle spans. */
typedef struct Holdings {
    uint64_t bytes, split_bytes;
    uint64_t holes; /* the free bytes in all the spans that stay */
} Holdings;

static Holdings holdings_of(Heap *heap) {
    Holdings held = {heap_large_bytes(heap), heap->span_bytes[HEAP_LARGE], heap->free_bytes};
    HEAP_FOR_EACH_IDLE (span, heap) {
        held.holes -= span->bytes;
        held.bytes -= span->size_class != HEAP_SMALL ? span->bytes : 0;
        held.split_bytes -= span->size_class == HEAP_LARGE ? span->bytes : 0;
    }
    return held;
}

static SpanPlan plan_in_room(Heap *heap, uint64_t needed, Supply supply) {
    Holdings held = holdings_of(heap);
    uint64_t largest = supply.room / ONE_SPAN_SHARE;
    uint64_t usual = min_u64(USUAL_SPAN, round_up(largest, HEAP_MIN_SPAN));
    bool young = held.bytes + needed <= YOUNG_BYTES;
    uint64_t bytes =
        usual_span(needed, young ? min_u64(usual, round_up(held.bytes, HEAP_MIN_SPAN)) : usual);

    uint64_t split = held.split_bytes + sub_sat(supply.split_bytes, heap->span_bytes[HEAP_LARGE]);
    bool few_holes = !held.split_bytes || held.holes <= supply.room / HOLES_SHARE;
    if (bytes <= largest && split + bytes <= supply.room / ALL_SPANS_SHARE && few_holes)
        return (SpanPlan){HEAP_LARGE, bytes};
    if (needed <= MAX_GROUPED_BYTES && needed * GROUP_BLOCKS <= largest && !young)
        return (SpanPlan){HEAP_LARGE, needed * GROUP_BLOCKS};
    return (SpanPlan){HEAP_WHOLE, needed};
}

static Growth plan_large(Heap *heap, uint64_t needed, Supply supply) {
    if (supply.room)
        return (Growth){.best = plan_in_room(heap, needed, supply), .least = {HEAP_WHOLE, needed}};
    if (!supply.grows_minimally)
        return (Growth){.best = {HEAP_LARGE, usual_span(needed, USUAL_SPAN)},
                        .least = {HEAP_LARGE, round_up(needed, HEAP_MIN_SPAN)}};
    /* Size the span for a whole number of such blocks, so that none of it is wasted. */
    uint64_t count = min_u64(heap_large_bytes(heap) / 8, USUAL_SPAN) / needed;
    return (Growth){.best = {HEAP_LARGE, minimal_span(needed * max_u64(count, 1))},
                    .least = {HEAP_LARGE, minimal_span(needed)}};
}

/* A graph's heap keeps every span, so each must be fit to split, and a program may have thousands
 * of graphs, so each starts small. */
static Growth plan_for_graphs(const Heap *heap, Fit fit) {
    uint64_t needed = fit.padded * HEAP_UNIT;
    if (fit.size_class == HEAP_SMALL) {
        uint64_t bytes = round_up(max_u64(needed, heap->span_bytes[HEAP_SMALL]), MINIMAL_STEP);
        SpanPlan span = {HEAP_SMALL, bytes > HEAP_MIN_SPAN / 4 ? HEAP_MIN_SPAN : bytes};
        return (Growth){.best = span, .least = span};
    }
    uint64_t usual = min_u64(heap_large_bytes(heap) / GRAPH_SHARE, USUAL_SPAN);
    return (Growth){
        .best = {HEAP_LARGE, round_up(max_u64(usual / needed, 1) * needed, HEAP_MIN_SPAN)},
        .least = {HEAP_LARGE, needed}};
}

Growth growth_plan(Heap *heap, uint64_t bytes, uint64_t alignment, Supply supply) {
    Fit fit = heap_fit(bytes, alignment);
    if (supply.for_graphs)
        return plan_for_graphs(heap, fit);
    bool is_small = fit.size_class == HEAP_SMALL;
    SpanPlan small_span = {HEAP_SMALL, HEAP_MIN_SPAN};
    Growth growth = is_small ? (Growth){.best = small_span, .least = small_span}
                             : plan_large(heap, fit.padded * HEAP_UNIT, supply);
    /* Release the other size's idle spans only when this size passes its own peak. Otherwise a job
     * that alternates small and large blocks remaps the same memory at each switch. */
    uint64_t held = is_small ? heap->span_bytes[HEAP_SMALL] : heap_large_bytes(heap);
    uint64_t peak = is_small ? heap->peak_small_bytes : heap->peak_large_bytes;
    growth.other_bytes = sub_sat(round_up(held + growth.best.bytes, DRIVER_POOL_STEP),
                                 round_up(peak, DRIVER_POOL_STEP));
    return growth;
}

/* ---- Pages ---- */

/* A range grows by at least this fraction of the heap, which is then the most that it wastes. */
#define STEP_SHARE 128

/* A hole is of use to others only in its whole pages, so it loses about one page. A page is
 * therefore a small part of the room, and of the block that it is mapped for. Smaller blocks may
 * come to pin it, so it is also no larger than the steps that a driver pool would lose. */
#define PAGE_SHARE      256
#define PAGES_PER_BLOCK 16

/* Larger pages are faster to map. A pool bets this first share of its room on them. */
#define SPARE_SHARE           8
#define SPARE_PAGE_SHARE      1024
#define SPARE_PAGES_PER_BLOCK 2

/* Rounds down to a size of page. */
static uint64_t page_size_near(uint64_t bytes) {
    return MIN_PAGE << highest_bit((uint32_t)(bytes / MIN_PAGE) | 1);
}

PagePlan growth_plan_pages(const Heap *heap, Fit fit, uint64_t reserved, uint64_t room) {
    uint64_t needed = fit.padded * HEAP_UNIT;
    uint64_t wanted = reserved + needed <= room / SPARE_SHARE
                          ? max_u64(needed / SPARE_PAGES_PER_BLOCK, room / SPARE_PAGE_SHARE)
                          : min_u64(needed / PAGES_PER_BLOCK, DRIVER_POOL_STEP);
    uint64_t page = page_size_near(min_u64(wanted, room / PAGE_SHARE));
    return (PagePlan){min_u64(page_size_near(heap_bytes(heap) / STEP_SHARE), page), page};
}
