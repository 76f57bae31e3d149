#include "base/growth.h"

#define USUAL_SPAN   (64 * MIB)
#define MINIMAL_STEP (64 * KIB)
/* Up to this size a heap doubles, so that a stream with a few blocks holds little more than those.
 */
#define YOUNG_BYTES (8 * MIB)

/* The limits on a pool's bets, as fractions of its room: one split span, all of them, and the holes
 * in them. Tighter limits pack no better, and soon make a training step call the driver. */
#define ONE_SPAN_SHARE  64
#define ALL_SPANS_SHARE 4
#define HOLES_SHARE     100

/* Past those limits, blocks up to this size still share a span, so many to each. That is at most
 * one of the driver pool's steps, which a single block would pin there too. */
#define MAX_GROUPED_BYTES (2 * MIB)
#define GROUP_BLOCKS      16

static uint64_t minimal_span(uint64_t needed) {
    return round_up(max_u64(needed, HEAP_MIN_SPAN), MINIMAL_STEP);
}

static uint64_t usual_span(uint64_t needed, uint64_t usual) {
    return needed < usual
               ? usual
               : round_up(needed, usual < DRIVER_POOL_STEP ? HEAP_MIN_SPAN : DRIVER_POOL_STEP);
}

/* Whether the pool may bet on one more split span, once this heap has released its idle ones. */
static bool may_split(Heap *heap, uint64_t bytes, Supply supply) {
    uint64_t holes = heap->free_bytes;
    uint64_t idle_split = 0;
    HEAP_FOR_EACH_IDLE (span, heap) {
        holes -= span->bytes;
        idle_split += span->size_class == HEAP_LARGE ? span->bytes : 0;
    }
    uint64_t own = heap->span_bytes[HEAP_LARGE] - idle_split;
    uint64_t all = max_u64(sub_sat(supply.split_bytes, idle_split), own);
    /* The pool's other heaps are taken to have holes in the same proportion. */
    double all_holes = own ? (double)holes * (double)all / (double)own : 0;
    return bytes <= supply.room / ONE_SPAN_SHARE && all + bytes <= supply.room / ALL_SPANS_SHARE &&
           all_holes * HOLES_SHARE <= (double)supply.room;
}

static SpanPlan plan_in_room(Heap *heap, uint64_t needed, Supply supply) {
    uint64_t held = heap_large_bytes(heap);
    uint64_t largest = supply.room / ONE_SPAN_SHARE;
    uint64_t usual = min_u64(USUAL_SPAN, round_up(largest, HEAP_MIN_SPAN));
    if (held + needed <= YOUNG_BYTES)
        usual = min_u64(usual, round_up(held, HEAP_MIN_SPAN));
    uint64_t bytes = usual_span(needed, usual);
    if (may_split(heap, bytes, supply))
        return (SpanPlan){HEAP_LARGE, bytes};
    if (needed <= MAX_GROUPED_BYTES && needed * GROUP_BLOCKS <= largest && held >= YOUNG_BYTES)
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

Growth growth_plan(Heap *heap, uint64_t bytes, uint64_t alignment, Supply supply) {
    Fit fit = heap_fit(bytes, alignment);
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
