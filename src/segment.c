#include "segment.h"

#include "arena.h"
#include "stream.h"

#include <inttypes.h>

Segment *_Atomic segment_hints[HINT_COUNT];

/* Under tables. Loans have their own tree, since they may overlap anything. */
static Range *owned, *loans;
static List spare_segments;

static Segment *segment_of_range(Range *range) {
    return range ? (Segment *)((char *)range - offsetof(Segment, range)) : NULL;
}

static Segment *find_owned(uint64_t start, uint64_t end) {
    return segment_of_range(ranges_find(owned, start, end, (RangeKey){0}));
}

Segment *segment_lock(uint64_t address) {
    Segment *segment = segment_lock_by_hint(address);
    while (!segment) {
        lock_take(&tables);
        Segment *found = find_owned(address, address + 1);
        if (found)
            *hint_for(address) = found;
        lock_drop(&tables);
        if (!found)
            return NULL;
        if (segment_try_lock(found, address))
            segment = found;
    }
    return segment;
}

Segment *segment_lock_next_loan(uint64_t start, uint64_t end, RangeKey *position) {
    for (;;) {
        lock_take(&tables);
        Range *range = ranges_find(loans, start, end, *position);
        if (range)
            *position = range_key(range);
        lock_drop(&tables);
        if (!range)
            return NULL;
        Segment *segment = segment_of_range(range);
        if (segment_try_lock(segment, position->start > start ? position->start : start))
            return segment;
    }
}

/* Under tables. */
static void unindex(Segment *segment) {
    if (!atomic_load_explicit(&segment->found_on, memory_order_relaxed))
        return;
    Range **tree = segment->origin == ORIGIN_LOAN ? &loans : &owned;
    *tree = ranges_remove(*tree, &segment->range);
    atomic_store_explicit(&segment->found_on, NULL, memory_order_release);
}

/* Under tables. */
static void add_to_index(Segment *segment) {
    Range *range = &segment->range;
    range->start = segment->span.base;
    range->end = range->start + segment->span.bytes;
    atomic_store_explicit(&segment->found_on, segment->stream, memory_order_release);
    if (segment->origin == ORIGIN_LOAN) {
        loans = ranges_insert(loans, range);
        return;
    }
    /* The driver has just handed these addresses out, so whatever claims them died unseen: with
     * its graph, or its context. */
    for (Segment *stale; (stale = find_owned(range->start, range->end));)
        unindex(stale);
    owned = ranges_insert(owned, range);
    uint64_t last = segment->origin == ORIGIN_HEAP ? range->end - 1 : range->start;
    for (uint64_t at = range->start >> HINT_SHIFT; at <= last >> HINT_SHIFT; at++)
        atomic_store_explicit(hint_for(at << HINT_SHIFT), segment, memory_order_release);
}

/* Under tables. */
static Segment *take_record(void) {
    Segment *segment = LIST_FIRST(Segment, &spare_segments);
    if (!segment)
        return os_record_alloc(sizeof *segment);
    list_remove(&spare_segments, &segment->link);
    segment->span = (Span){0};
    segment->single = (Block){0};
    segment->release = NULL;
    return segment;
}

Segment *segment_create(Call *call, Stream *stream, Arena *arena, Origin origin, uint64_t base,
                        uint64_t bytes) {
    bool indexed = bytes && origin != ORIGIN_BORROWED;
    bool adopting = indexed && !arena && origin != ORIGIN_LOAN;
    lock_take(&tables);
    if (adopting && find_owned(base, base + bytes)) {
        lock_drop(&tables);
        call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                  "cupool already owns memory in the %" PRIu64 " bytes at %#" PRIx64
                  "; share or view its buffer, or pass CUPOOL_BORROWED",
                  bytes, base);
        return NULL;
    }
    Segment *segment = take_record();
    if (segment) {
        segment->span.base = base;
        segment->span.bytes = bytes;
        segment->single.span = &segment->span;
        segment->stream = stream;
        segment->arena = arena;
        segment->origin = origin;
        segment->memory = arena ? arena->pool->store.source->memory : CUPOOL_MEMORY_HOST;
        segment->stamp = stream->epoch;
        if (indexed)
            add_to_index(segment);
    }
    lock_drop(&tables);
    if (!segment)
        (void)FAIL_NO_RECORD(call);
    else if (arena)
        arena->refs++;
    else
        stream->refs++;
    return segment;
}

void segment_hide(Segment *segment) {
    lock_take(&tables);
    unindex(segment);
    lock_drop(&tables);
}

void segment_destroy(Call *call, Segment *segment) {
    if (segment->arena)
        arena_drop_ref(call, segment->arena);
    else
        stream_drop_ref(call, segment->stream);
    lock_take(&tables);
    unindex(segment);
    list_prepend(&spare_segments, &segment->link);
    lock_drop(&tables);
}

Block *segment_find(Segment *segment, uint64_t address) {
    Block *block = &segment->single;
    if (segment->origin == ORIGIN_HEAP)
        block = segment->span.starts ? span_find(&segment->span, address) : NULL;
    return block && block->state != BLOCK_FREED && block_address(block) <= address ? block : NULL;
}
