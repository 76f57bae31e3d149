#include "core/address_map.h"

#include "base/process.h"
#include "core/device.h"

Segment *_Atomic address_hints[HINT_COUNT];

/* Written under table_lock. Loans have their own tree, since they may overlap anything. */
static Segment *_Atomic buckets[BUCKET_COUNT];
static Range *owned, *loans;
static atomic_bool any_loans;
static List pending; /* spans, oldest first */

/* For each hint, the driver pool that last had memory there. An entry's high bits are the pool's
 * id. Its low bits are the high bits of the address, which the position in the table leaves out. */
static _Atomic uint64_t reservations[HINT_COUNT];
#define POOL_ID_SHIFT 24

static Segment *_Atomic *bucket_for(uint64_t address) {
    return &buckets[((address >> 9) + (address >> 25) * 40503) & (BUCKET_COUNT - 1)];
}

static Segment *segment_of_range(Range *range) {
    return CONTAINER_OF(Segment, range, range);
}

static Range **tree_of(const Segment *segment) {
    return segment->origin == ORIGIN_LOAN ? &loans : &owned;
}

void address_map_remove(Segment *segment) {
    ASSERT_LOCKED(&table_lock);
    segment_unpublish(segment);
    if (segment->map_state == MAP_ABSENT)
        return;
    if (segment->map_state == MAP_PENDING)
        list_remove(&pending, &segment->span.link);
    else
        *tree_of(segment) = ranges_remove(*tree_of(segment), &segment->range);
    atomic_store_explicit(&any_loans, loans != NULL, memory_order_relaxed);
    segment->map_state = MAP_ABSENT;
    if (segment->origin != ORIGIN_DIRECT)
        return;
    Segment *_Atomic *link = bucket_for(segment->range.start);
    while (*link != segment)
        link = &(*link)->next_in_bucket;
    atomic_store_explicit(link, segment->next_in_bucket, memory_order_release);
}

/* The driver has just handed out these addresses. So any other segment that claims them is stale:
 * it is being freed, or its memory died unnoticed with its graph or its context. */
static void add_to_tree(Segment *segment) {
    Range *range = &segment->range;
    for (Range *stale; segment->origin != ORIGIN_LOAN &&
                       (stale = ranges_find(owned, range->start, range->end, (RangeKey){0}));)
        address_map_remove(segment_of_range(stale));
    *tree_of(segment) = ranges_insert(*tree_of(segment), range);
    segment->map_state = MAP_IN_TREE;
    atomic_store_explicit(&any_loans, loans != NULL, memory_order_relaxed);
}

static void add_pending_to_tree(void) {
    ASSERT_LOCKED(&table_lock);
    while (pending.first)
        add_to_tree(segment_of(LIST_POP(Span, &pending)));
}

void address_map_add(Segment *segment) {
    Range *range = &segment->range;
    range->start = segment->span.base;
    range->end = range->start + segment->span.bytes;
    atomic_store_explicit(&segment->published_on, segment->stream, memory_order_release);
    /* Most of a range is never used, so its hints are left to the searches that need them. */
    bool of_pool = (segment->origin == ORIGIN_HEAP || segment->origin == ORIGIN_DIRECT) &&
                   !segment_is_paged(segment);
    for (uint64_t at = range->start >> HINT_SHIFT; of_pool && at <= (range->end - 1) >> HINT_SHIFT;
         at++) {
        const Pool *pool = segment->arena->pool;
        if (pool->provider.ops == &driver_pool_ops)
            atomic_store_explicit(&reservations[at % HINT_COUNT],
                                  pool->id << POOL_ID_SHIFT | at / HINT_COUNT,
                                  memory_order_relaxed);
        if (segment->origin == ORIGIN_HEAP && (at + 1) << HINT_SHIFT <= range->end)
            atomic_store_explicit(&address_hints[at % HINT_COUNT], segment, memory_order_release);
    }
    if (segment->origin == ORIGIN_DIRECT) {
        Segment *_Atomic *bucket = bucket_for(range->start);
        atomic_store_explicit(&segment->next_in_bucket, *bucket, memory_order_relaxed);
        atomic_store_explicit(bucket, segment, memory_order_release);
        list_append(&pending, &segment->span.link);
        segment->map_state = MAP_PENDING;
        return;
    }
    add_pending_to_tree();
    add_to_tree(segment);
}

void segment_publish(Segment *segment) {
    WITH_LOCK (&table_lock) {
        address_map_remove(segment);
        address_map_add(segment);
    }
}

static bool has_lost_its_context(const Segment *segment) {
    return process_is_running() &&
           device_check(segment->stream->device) == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* Whether a pool's segment has died with its context. Its addresses may be somebody else's by
 * now. */
static bool is_dead(const Segment *segment) {
    return segment->arena && segment_provider(segment)->ops->dies_with_context &&
           has_lost_its_context(segment);
}

/* The first published segment that overlaps a range. With usable, it must not be dead either. */
static Segment *search_tree(uint64_t start, uint64_t end, bool usable) {
    add_pending_to_tree();
    RangeKey position = {0};
    for (Range *range; (range = ranges_find(owned, start, end, position));
         position = range_key(range)) {
        Segment *segment = segment_of_range(range);
        if (segment->published_on && !(usable && is_dead(segment)))
            return segment;
    }
    return NULL;
}

bool address_map_overlaps(uint64_t start, uint64_t end) {
    return search_tree(start, end, true) != NULL;
}

static Segment *search(uint64_t address) {
    for (Segment *segment = *bucket_for(address); segment; segment = segment->next_in_bucket)
        if (segment->range.start == address && segment->published_on)
            return segment;
    Segment *segment = search_tree(address, address + 1, false);
    /* Distant addresses share a hint, so another segment may have taken this one's. */
    if (segment && segment->origin == ORIGIN_HEAP &&
        (address | ((1U << HINT_SHIFT) - 1)) < segment->range.end)
        *hint_for(address) = segment;
    return segment;
}

/* Checks a guess, and locks its stream if it is right. The record may since have been recycled as a
 * loan. Its memory may also have died with its context, and the addresses be somebody else's. */
static bool lock_if_owned(Segment *segment, uint64_t address) {
    if (!segment_try_lock(segment, address))
        return false;
    if (LIKELY(segment->arena && !is_dead(segment)))
        return true;
    if (segment->arena) {
        /* If a newer segment has taken the dead one's addresses, adding it to the tree unpublishes
         * this one. */
        WITH_LOCK (&table_lock)
            add_pending_to_tree();
        if (segment->published_on)
            return true;
        lock_drop(&segment->stream->lock);
        return false;
    }
    if (segment->origin != ORIGIN_POOLED && segment->memory != CUPOOL_MEMORY_HOST &&
        has_lost_its_context(segment))
        segment_unpublish(segment);
    else if (segment->origin != ORIGIN_LOAN)
        return true;
    lock_drop(&segment->stream->lock);
    return false;
}

Segment *segment_lock(uint64_t address) {
    Segment *segment = atomic_load_explicit(hint_for(address), memory_order_acquire);
    if (lock_if_owned(segment, address))
        return segment;
    segment = atomic_load_explicit(hint_for(address - (1U << HINT_SHIFT)), memory_order_acquire);
    if (lock_if_owned(segment, address))
        return segment;
    segment = atomic_load_explicit(bucket_for(address), memory_order_acquire);
    while (!lock_if_owned(segment, address)) {
        WITH_LOCK (&table_lock)
            segment = search(address);
        if (!segment)
            break;
    }
    return segment;
}

Segment *segment_lock_usable(uint64_t address) {
    Segment *segment = segment_lock(address);
    if (segment && (is_dead(segment) || (segment->origin == ORIGIN_REGISTERED &&
                                         segment->single.state == BLOCK_FREED))) {
        lock_drop(&segment->stream->lock);
        return NULL;
    }
    return segment;
}

bool address_is_registered(uint64_t address) {
    lock_take(&table_lock);
    Range *range = ranges_find(owned, address, address + 1, (RangeKey){0});
    bool registered = range && segment_of_range(range)->origin == ORIGIN_REGISTERED;
    lock_drop(&table_lock);
    return registered;
}

bool address_is_reserved_by_pool(uint64_t address) {
    uint64_t at = address >> HINT_SHIFT;
    uint64_t entry = atomic_load_explicit(&reservations[at % HINT_COUNT], memory_order_relaxed);
    if (!entry || entry % (1U << POOL_ID_SHIFT) != at / HINT_COUNT)
        return false;
    bool reserved = false;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, device, &devices) {
        LIST_FOR_EACH (Pool, pool, &device->pools)
            reserved =
                reserved || (pool->id == entry >> POOL_ID_SHIFT && pool->owned && !device->lost);
    }
    lock_drop(&registry_lock);
    return reserved;
}

Segment *segment_lock_next(bool loan, uint64_t start, uint64_t end, RangeKey *position) {
    while (!loan || atomic_load_explicit(&any_loans, memory_order_relaxed)) {
        lock_take(&table_lock);
        if (!loan)
            add_pending_to_tree();
        Range *range = ranges_find(loan ? loans : owned, start, end, *position);
        if (range)
            *position = range_key(range);
        lock_drop(&table_lock);
        Segment *segment = segment_of_range(range);
        if (!segment)
            break;
        if (!segment_try_lock(segment, position->start))
            continue;
        /* Its record may have been recycled meanwhile. */
        if (segment->span.base == position->start && (segment->origin == ORIGIN_LOAN) == loan)
            return segment;
        lock_drop(&segment->stream->lock);
    }
    return NULL;
}
