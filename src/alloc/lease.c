#include "alloc/lease.h"

#include "base/process.h"
#include "core/arena.h"
#include "core/chunk.h"
#include "core/stream.h"
#include "free/retire.h"

uint64_t own_hole_at_edge(const Arena *arena, const Segment *segment, bool at_top) {
    if (!segment || segment->arena != arena)
        return 0;
    const Block *block = at_top ? segment->layout.ends.before : segment->layout.ends.after;
    return block->binned ? block_extent(block) : 0;
}

static uint64_t least_lease(const Arena *arena, Fit fit) {
    Pool *pool = arena->pool;
    if (fit.size_class == HEAP_SMALL || stream_standing(arena->stream, true) < STREAM_EXISTS)
        return MIN_LEASE;
    bool follows_another = pool->lessee_thread && pool->lessee_thread != thread_serial();
    pool->lessee_thread = thread_serial();
    return follows_another ? MIN_THREAD_LEASE : MIN_LEASE;
}

/* A pool's only stream takes the whole segment, so that it needs no further lease. Any other takes
 * only what it needs, since its next free would merge with the rest and stamp that too. */
bool lease(Arena *arena, Segment *idle, Fit fit) {
    const SegmentLayout *layout = &idle->layout;
    uint64_t lack = sub_sat(fit.padded * HEAP_UNIT, own_hole_at_edge(arena, idle->lower, true));
    uint64_t bytes = min_u64(max_u64(lack, least_lease(arena, fit)), layout->bytes);
    bool is_alone = arena->pool->arena_count == 1 && !arena->graph_heap;
    if (is_alone || layout->size_class == HEAP_WHOLE)
        bytes = layout->bytes;
    Segment *segment = segment_take(idle, layout->base, layout->base + bytes);
    if (segment) {
        arena_adopt(arena, segment, 0);
        ebb_after_taking(arena);
    }
    return segment != NULL;
}

/* A graph heap could not reuse the parts of a whole chunk. */
Segment *find_idle(const Attempt *attempt) {
    Block *hole = holes_find(attempt->arena->pool->idle, attempt->fit);
    bool will_do = hole && !(attempt->arena->graph_heap && hole->segment->size_class == HEAP_WHOLE);
    return will_do ? block_segment(hole) : NULL;
}

static Block *carve(const Attempt *attempt) {
    Heap *heap = &attempt->arena->heap;
    Block *block = heap_alloc(heap, attempt->bytes, attempt->alignment);
    if (!block && holes_find(heap->bins, attempt->fit))
        block = heap_alloc(heap, attempt->bytes, attempt->alignment);
    return block;
}

/* Under table_lock: an idle segment that makes a fit with the arena's holes beside it, or null. */
static Segment *find_idle_between(const Attempt *attempt) {
    const Arena *arena = attempt->arena;
    uint32_t looks = MAX_LOOKED;
    BINS_FOR_EACH(hole, &arena->pool->idle[attempt->fit.size_class]) {
        Segment *idle = block_segment(hole);
        uint64_t bytes = own_hole_at_edge(arena, idle->lower, true) + idle->layout.bytes +
                         own_hole_at_edge(arena, idle->higher, false);
        if (bytes >= attempt->fit.padded * HEAP_UNIT)
            return idle;
        if (!--looks)
            break;
    }
    return NULL;
}

Block *take_fit_and_lock(Call *call, Attempt *attempt) {
    Arena *arena = attempt->arena;
    if (attempt->origin != ORIGIN_HEAP || call->status)
        return NULL;
    lock_take(&arena->stream->lock);
    bool ok = heap_prepare(&arena->heap);
    Block *block = ok ? carve(attempt) : NULL;
    if (!block && ok && arena->pool->idle_bytes) {
        lock_take(&table_lock);
        Segment *idle = find_idle(attempt);
        idle = idle ? idle : find_idle_between(attempt);
        ok = !idle || lease(arena, idle, attempt->fit);
        lock_drop(&table_lock);
        block = idle && ok ? carve(attempt) : NULL;
    }
    if (!block)
        lock_drop(&arena->stream->lock);
    if (!ok)
        (void)FAIL_NO_RECORD(call);
    return block;
}

static bool is_others(const Segment *segment, const Arena *arena) {
    return segment && segment->arena && segment->arena != arena;
}

void take_back_holes(Arena *arena) {
    lock_take(&table_lock);
    for (HeapClass size_class = HEAP_SMALL; size_class <= HEAP_LARGE; size_class++) {
        BINS_FOR_EACH(hole, &arena->pool->idle[size_class]) {
            Segment *idle = block_segment(hole);
            bool adjoins =
                (idle->lower && idle->lower->arena) || (idle->higher && idle->higher->arena);
            if (adjoins && !is_others(idle->lower, arena) && !is_others(idle->higher, arena))
                arena_adopt_idle(arena, idle);
        }
    }
    lock_drop(&table_lock);
}
