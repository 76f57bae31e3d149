#include "alloc/steal.h"

#include "alloc/lease.h"
#include "core/arena.h"
#include "core/chunk.h"
#include "core/fence.h"
#include "core/pool.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/reclaim.h"
#include "free/recycle.h"
#include "free/settle.h"
#include "free/stream_use.h"

/* ---- Asking the donors ---- */

static uint64_t calls_of(const Arena *arena) {
    return arena->alloc_count + arena->free_count;
}

/* Under the stream's lock: takes what the donor has finished with, and returns whether it has any
 * more. Its pending blocks count, since they become holes when its stream has passed them. */
static bool collect(Call *call, Arena *arena) {
    Stream *stream = arena->stream;
    pending_blocks_collect(call, stream);
    stream_update_drain_state(stream);
    arena_yield(call, arena, MAX_LOOKED);
    arena_note_holes(arena);
    bool has_more = arena->heap.free_bytes || (arena->host_visible && stream->pending_blocks.first);
    if (!has_more)
        WITH_LOCK (&table_lock)
            arena_set_donor(arena, false);
    return has_more;
}

/* Moves the first donor to the back of the list, and adds it to the call's if it has more to give.
 * No arena ends while registry_lock is held. */
static void ask_next(Call *call, Pool *pool, const Arena *asker, Donors *donors) {
    lock_take(&registry_lock);
    lock_take(&table_lock);
    Arena *arena = CONTAINER_OF(Arena, donor_link, pool->donors.first);
    if (arena)
        list_move(&pool->donors, &pool->donors, &arena->donor_link);
    lock_drop(&table_lock);
    if (arena && arena != asker) {
        lock_take(&arena->stream->lock);
        if (collect(call, arena)) {
            arena->refs++;
            donors->all[donors->count++] = (struct Donor){arena, calls_of(arena), false};
        }
        lock_drop(&arena->stream->lock);
    }
    lock_drop(&registry_lock);
}

/* Records a fence after the donor's holes. A stream that may be gone gets it at the next call that
 * names it, and a framework's holes need the GPU's. */
static void fence_donor(struct Donor *donor) {
    Stream *stream = donor->arena->stream;
    if (pool_is_unmarked(donor->arena->pool) || device_check(stream->device))
        return;
    fences_poll(stream);
    donor->is_fenced = fence_record_unnamed(stream);
    WITH_LOCK (&stream->lock)
        if (stream_standing(stream, false) == STREAM_IF_NAMED && !stream->fences.first)
            stream_want(stream, stream->device->epoch);
}

/* Returns whether a fence that the call has recorded is still in flight. A donor that has allocated
 * or freed since it was asked is in use on another thread, and would only take its holes back. So
 * it keeps them, unless there is no other room. */
static bool collect_again(Call *call, Donors *donors) {
    bool any_in_flight = false;
    for (struct Donor *donor = donors->all; donor < donors->all + donors->count; donor++) {
        Stream *stream = donor->arena->stream;
        if (donor->is_fenced)
            fences_poll(stream);
        lock_take(&stream->lock);
        bool may_take = donors->is_short || calls_of(donor->arena) == donor->calls;
        if (may_take)
            collect(call, donor->arena);
        donor->is_fenced &= may_take && stream->fences.first;
        lock_drop(&stream->lock);
        any_in_flight |= donor->is_fenced;
    }
    return any_in_flight;
}

/* Estimates the stranded bytes, assuming that the donors not asked are like those that were. */
static Stranded add_up(const Donors *donors) {
    Stranded sum = {0};
    for (const struct Donor *donor = donors->all; donor < donors->all + donors->count; donor++) {
        const Arena *arena = donor->arena;
        lock_take(&arena->stream->lock);
        uint64_t each = arena->heap.free_bytes;
        each = arena->stream->abandoned ? max_u64(each, MIN_DEAD_BYTES) : each;
        uint64_t bytes = each * (donors->count + donors->unasked) / donors->count;
        Standing standing = stream_standing(arena->stream, false);
        sum.gpu_bytes += standing < STREAM_EXISTS || pool_is_unmarked(arena->pool) ? bytes : 0;
        sum.unreachable_bytes += standing == STREAM_OUT_OF_REACH ? bytes : 0;
        sum.dead_bytes += arena->stream->abandoned ? bytes : 0;
        lock_drop(&arena->stream->lock);
    }
    return sum;
}

/* The bytes of the other arenas' holes. */
static uint64_t stranded_bytes(Arena *arena) {
    lock_take(&arena->stream->lock);
    uint64_t bytes = sub_sat(arena->pool->hole_bytes, arena->noted_bytes);
    lock_drop(&arena->stream->lock);
    return bytes;
}

/* Whether there is a fit to take. With no attempt, the caller wants all that it can get. */
static bool has_idle_fit(const Attempt *attempt) {
    bool found = false;
    if (attempt && attempt->arena->pool->idle_bytes)
        WITH_LOCK (&table_lock)
            found = find_idle(attempt) != NULL;
    return found;
}

/* Asks the next donors, until one of them gives a fit if there is an attempt. */
static void ask(Call *call, Pool *pool, const Attempt *attempt, Donors *donors) {
    while (donors->unasked && donors->count < MAX_ASKED) {
        donors->unasked--;
        ask_next(call, pool, attempt ? attempt->arena : NULL, donors);
        if (has_idle_fit(attempt))
            return;
    }
    for (struct Donor *donor = donors->all; donor < donors->all + donors->count; donor++)
        fence_donor(donor);
    uint64_t deadline = donors->count ? os_now_ns() + STEAL_POLL_NS : 0;
    for (unsigned polls = 1; collect_again(call, donors) && !has_idle_fit(attempt); polls++)
        if (polls >= MIN_STEAL_POLLS && os_now_ns() >= deadline)
            break;
}

void steal_from_predecessor(Call *call, const Attempt *attempt) {
    Pool *pool = attempt->arena->pool;
    if (attempt->origin != ORIGIN_HEAP || !pool->idle_bytes || !pool->donor_count)
        return;
    lock_take(&table_lock);
    Link *last = attempt->arena->is_donor || attempt->arena->graph_heap ? NULL : pool->donors.last;
    if (last) {
        list_remove(&pool->donors, last);
        list_prepend(&pool->donors, last);
    }
    lock_drop(&table_lock);
    Donors donors = {.unasked = last != NULL};
    ask(call, pool, NULL, &donors);
    donors_release(call, &donors);
}

void donors_release(Call *call, Donors *donors) {
    while (donors->count) {
        Arena *arena = donors->all[--donors->count].arena;
        WITH_LOCK (&arena->stream->lock)
            arena_drop_ref(call, arena);
    }
}

/* In an unmarked pool even the arena's own free chunks wait for the whole GPU. */
static uint64_t own_gpu_bytes(Arena *arena) {
    uint64_t bytes = 0;
    if (pool_is_unmarked(arena->pool) && !arena->graph_heap)
        WITH_LOCK (&arena->stream->lock)
            HEAP_FOR_EACH_EMPTY (layout, &arena->heap)
                if (segment_is_chunk(segment_of(layout)) &&
                    !arena_has_finished(arena, layout->ends.after->epoch))
                    bytes += layout->bytes;
    return bytes;
}

/* Under its lock: a hole of an arena that fits, or null. */
static Block *find_in(Arena *arena, const Attempt *attempt) {
    heap_flush(&arena->heap);
    return holes_find(arena->heap.bins, attempt->fit);
}

static bool has_fit(const Attempt *attempt) {
    bool found = false;
    if (attempt->origin == ORIGIN_HEAP)
        WITH_LOCK (&attempt->arena->stream->lock)
            found = find_in(attempt->arena, attempt) || has_idle_fit(attempt);
    return found;
}

bool steal_finished(Call *call, Attempt *attempt, Donors *donors) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    if (attempt->origin == ORIGIN_HEAP) {
        /* Memory changes hands here, and summing keeps the bound on the pool's peak close. */
        if (pool->arena_count > 1 && pool->arena_count <= MAX_LOOKED)
            pool_live_bytes(pool);
        donors->unasked = pool->donor_count;
        donors->is_short = attempt->is_short;
        ask(call, pool, attempt, donors);
        if (has_idle_fit(attempt))
            return true;
    }
    Stranded stranded = add_up(donors);
    attempt->stranded_bytes = stranded_bytes(arena);
    stranded.gpu_bytes += own_gpu_bytes(arena);
    if (!settle_before_growth(call, pool, attempt->bytes, stranded, attempt->is_short))
        return false;
    drain_scheduled(call);
    collect_again(call, donors);
    return has_fit(attempt);
}

bool steal_all_finished(Call *call, Pool *pool) {
    bool needs_gpu = false;
    for (Donors donors = {.unasked = pool->donor_count, .is_short = true}; donors.unasked;) {
        ask(call, pool, NULL, &donors);
        for (const struct Donor *donor = donors.all; donor < donors.all + donors.count; donor++)
            WITH_LOCK (&donor->arena->stream->lock)
                arena_yield(call, donor->arena, UINT32_MAX);
        needs_gpu |= add_up(&donors).gpu_bytes != 0;
        donors_release(call, &donors);
    }
    return needs_gpu;
}

/* ---- Stealing with a wait on the GPU ---- */

/* Moves a fit whose stamp the arena's stream now follows from a donor to the arena. The stream has
 * had to wait anyway, so it gets all of the hole. */
static void move_fit(Call *call, Arena *donor, const Attempt *attempt, uint64_t epoch) {
    Arena *arena = attempt->arena;
    Segment *segment = NULL;
    lock_take(&donor->stream->lock);
    Block *hole = find_in(donor, attempt);
    if (hole && hole->epoch <= epoch) {
        uint64_t start = block_address(hole);
        Block *block = heap_take(&donor->heap, hole, start, start + block_extent(hole));
        WITH_LOCK (&table_lock)
            segment = arena_cut(call, block);
    }
    lock_drop(&donor->stream->lock);
    if (!segment)
        return;
    lock_take(&arena->stream->lock);
    bool is_prepared = heap_prepare(&arena->heap);
    if (is_prepared)
        WITH_LOCK (&table_lock)
            arena_adopt(arena, segment, arena->stream->device->epoch);
    lock_drop(&arena->stream->lock);
    /* With no record for the hole, nothing could remember its stamp. */
    if (!is_prepared && (!stream_wait(arena->stream) || arena->stream->device->lost))
        WITH_LOCK (&table_lock)
            segment_put(segment, PLACE_IDLE);
}

static void steal_oldest_hole(Call *call, const Attempt *attempt, const Donors *donors) {
    Arena *oldest = NULL;
    uint64_t epoch = UINT64_MAX;
    for (const struct Donor *donor = donors->all; donor < donors->all + donors->count; donor++) {
        lock_take(&donor->arena->stream->lock);
        const Block *hole = find_in(donor->arena, attempt);
        if (hole && hole->epoch < epoch) {
            oldest = donor->arena;
            epoch = hole->epoch;
        }
        lock_drop(&donor->arena->stream->lock);
    }
    if (oldest && (pool_is_unmarked(oldest->pool) ? stream_try_follow_gpu(call, epoch)
                                                  : stream_try_follow(call, oldest->stream, epoch)))
        move_fit(call, oldest, attempt, epoch);
}

void steal_queued(Call *call, const Attempt *attempt, Donors *donors) {
    Arena *arena = attempt->arena;
    Pool *pool = arena->pool;
    uint64_t cap = pool->max_queued_bytes;
    if (arena->host_visible || !arena->stream->native) {
        while (pool->queued_bytes > cap && !has_fit(attempt) &&
               reclaim_oldest(call, pool, UINT64_MAX))
            collect_again(call, donors);
        return;
    }
    /* A framework's program expects no stream to wait for another unless it has said so. */
    if (pool->queued_bytes + stranded_bytes(arena) <= cap || attempt->on_side_stream ||
        arena->graph_heap || (pool_is_unmarked(pool) && cap == pool_default_max_queued(pool)))
        return;
    if (pool->queued_bytes)
        drain_awaited(call, true);
    if (has_fit(attempt) || pool->queued_bytes + stranded_bytes(arena) <= cap)
        return;
    steal_oldest_hole(call, attempt, donors);
    if (!has_fit(attempt) && stream_uses_overtake(call, pool))
        drain_named(call, RETIRE_NONE);
    if (!has_fit(attempt) && pool->queued_bytes > cap && gpu_queue_overtake(call, pool))
        drain_named(call, RETIRE_NONE);
}
