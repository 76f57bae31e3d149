#include "core/address_map.h"

#include "base/process.h"
#include "core/device.h"

Segment *_Atomic region_hints[REGION_HINTS];
Segment *_Atomic block_hints[BLOCK_HINTS];

/* Under table_lock. Loans have their own tree, since they may overlap anything. */
static Range *owned, *loans;
static atomic_bool any_loans;

/* For each region, the driver pool that last had memory there. An entry's high bits are the pool's
 * id. Its low bits are the high bits of the address, which the position in the table leaves out. */
static _Atomic uint64_t reservations[REGION_HINTS];
#define POOL_ID_SHIFT 24

static Segment *segment_of_range(Range *range) {
    return CONTAINER_OF(Segment, range, range);
}

static Range **tree_of(const Segment *segment) {
    return segment->origin == ORIGIN_LOAN ? &loans : &owned;
}

static Segment *first_overlap(uint64_t start, uint64_t end) {
    return segment_of_range(ranges_find(owned, start, end, (RangeKey){0}));
}

/* ---- Changing the map ---- */

static void leave_tree(Segment *segment) {
    ASSERT_LOCKED(&table_lock);
    if (segment->in_tree)
        *tree_of(segment) = ranges_remove(*tree_of(segment), &segment->range);
    segment->in_tree = false;
}

static void join_tree(Segment *segment) {
    segment->range = (Range){.start = segment->layout.base, .end = layout_end(&segment->layout)};
    atomic_store_explicit(&segment->start, segment->range.start, memory_order_relaxed);
    atomic_store_explicit(&segment->end, segment->range.end, memory_order_relaxed);
    *tree_of(segment) = ranges_insert(*tree_of(segment), &segment->range);
    segment->in_tree = true;
}

void address_map_remove(Segment *segment) {
    segment_unpublish(segment);
    leave_tree(segment);
    if (segment->origin == ORIGIN_LOAN)
        any_loans = loans != NULL;
}

/* The driver has just handed these addresses out, so any other segment that claims them is stale.
 * Either it is being freed, or its memory died unnoticed with its graph or its context. */
void address_map_add(Segment *segment) {
    uint64_t start = segment->layout.base;
    uint64_t end = layout_end(&segment->layout);
    for (Segment *stale; segment->origin != ORIGIN_LOAN && (stale = first_overlap(start, end));) {
        if (stale->chunk)
            stale->chunk->is_stale = true;
        address_map_remove(stale);
    }
    join_tree(segment);
    if (segment->origin == ORIGIN_LOAN)
        any_loans = true;
    atomic_store_explicit(&segment->published_on, segment->stream, memory_order_release);
    if (segment->origin == ORIGIN_DIRECT)
        atomic_store_explicit(block_hint(start), segment, memory_order_release);
    if (!segment->pool || segment->origin == ORIGIN_GRAPH ||
        !segment_provider(segment)->ops->remaps)
        return;
    for (uint64_t at = start >> REGION_SHIFT; at <= (end - 1) >> REGION_SHIFT; at++)
        atomic_store_explicit(&reservations[at % REGION_HINTS],
                              segment->pool->id << POOL_ID_SHIFT | at / REGION_HINTS,
                              memory_order_relaxed);
}

void address_map_update(Segment *segment) {
    const SegmentLayout *layout = &segment->layout;
    if (segment->range.start != layout->base || segment->range.end != layout_end(layout))
        leave_tree(segment);
    if (!segment->in_tree &&
        !(segment->chunk->is_stale && first_overlap(layout->base, layout_end(layout))))
        join_tree(segment);
    atomic_store_explicit(&segment->published_on, segment->in_tree ? segment->stream : NULL,
                          memory_order_release);
}

void segment_publish(Segment *segment) {
    WITH_LOCK (&table_lock) {
        address_map_remove(segment);
        address_map_add(segment);
    }
}

/* ---- Searching ---- */

static bool has_lost_its_context(Device *device) {
    return process_is_running() && device_check(device) == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* Whether a pool's segment has died with its context. Its addresses may be somebody else's by
 * now. */
static bool is_dead(const Segment *segment) {
    return segment->pool && segment_provider(segment)->ops->dies_with_context &&
           has_lost_its_context(segment->pool->device);
}

static bool is_published(const Segment *segment) {
    return segment->published_on != NULL;
}

static bool is_idle(const Segment *segment) {
    return segment->place == PLACE_IDLE;
}

static bool is_kept_by_pool(const Segment *segment) {
    return segment->place != PLACE_OTHER && !is_dead(segment);
}

static bool is_taken(const Segment *segment) {
    return (is_published(segment) || segment->place != PLACE_OTHER) && !is_dead(segment);
}

/* The first segment that overlaps a range and passes a test. */
static Segment *search(uint64_t start, uint64_t end, bool (*accepts)(const Segment *)) {
    ASSERT_LOCKED(&table_lock);
    RangeKey position = {0};
    for (Range *range; (range = ranges_find(owned, start, end, position));
         position = range_key(range))
        if (accepts(segment_of_range(range)))
            return segment_of_range(range);
    return NULL;
}

bool address_map_overlaps(uint64_t start, uint64_t end) {
    return search(start, end, is_taken) != NULL;
}

Segment *segment_find_idle(uint64_t start, uint64_t end) {
    return start < end ? search(start, end, is_idle) : NULL;
}

bool address_is_idle(uint64_t address) {
    lock_take(&table_lock);
    bool found = search(address, address + 1, is_kept_by_pool) != NULL;
    lock_drop(&table_lock);
    return found;
}

/* Under table_lock: remembers a search's answer. It takes the region's hint, unless that points to
 * another published segment in the same region. Then it takes the hint for the exact address. */
static void leave_hint(Segment *segment, uint64_t address) {
    const Segment *rival = *region_hint(address);
    uint64_t region = address >> REGION_SHIFT;
    bool is_used = rival && rival->published_on && rival->start >> REGION_SHIFT <= region &&
                   region <= (rival->end - 1) >> REGION_SHIFT;
    atomic_store_explicit(is_used ? block_hint(address) : region_hint(address), segment,
                          memory_order_release);
}

/* Checks a segment that a lookup has just locked. If it is no valid answer, this drops the lock and
 * returns false. That happens in two cases. A hint's record may have been recycled as a loan. And
 * adopted memory may have died with its context, so that its addresses are somebody else's. */
static bool stays_locked(Segment *segment) {
    if (LIKELY(segment->pool))
        return true;
    if (segment->origin != ORIGIN_POOLED && segment->memory != CUPOOL_MEMORY_HOST &&
        has_lost_its_context(segment->stream->device))
        segment_unpublish(segment);
    else if (segment->origin != ORIGIN_LOAN)
        return true;
    lock_drop(&segment->stream->lock);
    return false;
}

Segment *segment_lock(uint64_t address) {
    Segment *segment = segment_lock_by_hint(address);
    if (segment && stays_locked(segment))
        return segment;
    do {
        WITH_LOCK (&table_lock)
            if ((segment = search(address, address + 1, is_published)))
                leave_hint(segment, address);
    } while (segment && !(segment_try_lock(segment, address) && stays_locked(segment)));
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

static Segment *first_from(uint64_t address) {
    lock_take(&table_lock);
    Segment *segment = search(address, UINT64_MAX, is_published);
    lock_drop(&table_lock);
    return segment;
}

Segment *segment_lock_from(uint64_t address) {
    for (Segment *segment; (segment = first_from(address));) {
        if (!segment_try_lock(segment, segment->start))
            continue;
        if (first_from(address) == segment)
            return segment;
        lock_drop(&segment->stream->lock);
    }
    return NULL;
}

Segment *loan_lock_next(uint64_t start, uint64_t end, RangeKey *position) {
    while (atomic_load_explicit(&any_loans, memory_order_relaxed)) {
        lock_take(&table_lock);
        Range *range = ranges_find(loans, start, end, *position);
        if (range)
            *position = range_key(range);
        lock_drop(&table_lock);
        Segment *segment = segment_of_range(range);
        if (!segment)
            break;
        if (!segment_try_lock(segment, position->start))
            continue;
        /* Its record may have been recycled meanwhile. */
        if (segment->layout.base == position->start && segment->origin == ORIGIN_LOAN)
            return segment;
        lock_drop(&segment->stream->lock);
    }
    return NULL;
}

bool address_is_registered(uint64_t address) {
    lock_take(&table_lock);
    const Segment *segment = first_overlap(address, address + 1);
    bool registered = segment && segment->origin == ORIGIN_REGISTERED;
    lock_drop(&table_lock);
    return registered;
}

bool address_is_reserved_by_pool(uint64_t address) {
    uint64_t at = address >> REGION_SHIFT;
    uint64_t entry = atomic_load_explicit(&reservations[at % REGION_HINTS], memory_order_relaxed);
    if (!entry || entry % (1U << POOL_ID_SHIFT) != at / REGION_HINTS)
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
