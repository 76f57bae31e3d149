#include "core/guard.h"

#include "base/text.h"
#include "provider/sanitizer.h"

#include <stdlib.h>

atomic_bool any_pool_is_checked;
_Thread_local char noted_source[NAME_BYTES];

/* A block in a large chunk must stay a large one once its front part is split off. */
uint64_t guard_padding(uint64_t bytes, uint64_t alignment) {
    uint64_t rest = round_up(bytes, HEAP_UNIT) + ZONE_BYTES;
    if (heap_fit(min_u64(alignment + rest, HEAP_MAX_BYTES), alignment).size_class == HEAP_LARGE)
        rest = max_u64(rest, (SMALL_UNITS + 1) * HEAP_UNIT);
    return alignment + rest - bytes;
}

static void set_site(Site *site, const Call *call, const char *source) {
    text_copy(site->source, sizeof site->source, source);
    site->code = call->caller;
}

Guard *guard_begin(Call *call, Block *block, uint64_t alignment, Label label) {
    Segment *segment = block_segment(block);
    Checker *checker = segment->pool->checker;
    Heap *heap = segment->chunk ? &segment->arena->heap : NULL;
    Guard *guard = !heap || heap_prepare(heap) ? calloc(1, sizeof *guard) : NULL;
    if (!guard) {
        (void)FAIL_NO_RECORD(call);
        return NULL;
    }
    uint32_t front_units = (uint32_t)(alignment >> HEAP_UNIT_SHIFT);
    if (heap)
        heap_split_front(heap, block, front_units);
    else
        block->offset += front_units;
    guard->pool = segment->pool;
    guard->home = segment->stream;
    guard->block = block;
    guard->address = block_address(block);
    guard->bytes = block->bytes;
    guard->range.start = guard->address - ZONE_BYTES;
    guard->range.end = guard->address + round_up(guard->bytes, HEAP_UNIT) + ZONE_BYTES;
    set_site(&guard->allocated, call, label.source);
    text_copy(guard->tag, sizeof guard->tag, label.tag);
    WITH_LOCK (&table_lock) {
        checker->guards = ranges_insert(checker->guards, &guard->range);
        checker->live_bytes += guard->bytes;
        checker->peak_live_bytes = max_u64(checker->peak_live_bytes, checker->live_bytes);
    }
    return guard;
}

/* Under table_lock. */
static Guard *guard_of(const Block *block) {
    Guard *guard = guard_after(block_segment(block)->pool->checker, block_address(block));
    return guard && guard->block == block ? guard : NULL;
}

bool guard_note_free(const Call *call, const Block *block) {
    const Segment *segment = block_segment(block);
    if (!segment_is_checked(segment))
        return false;
    lock_take(&table_lock);
    Guard *guard = guard_of(block);
    if (guard) {
        guard->is_freed = true;
        set_site(&guard->freed, call, noted_source);
        segment->pool->checker->live_bytes -= guard->bytes;
    }
    lock_drop(&table_lock);
    return true;
}

bool guard_admit(const Block *block) {
    lock_take(&table_lock);
    Guard *guard = guard_of(block);
    if (guard) {
        Checker *checker = guard->pool->checker;
        list_append(&checker->quarantine, &guard->link);
        list_append(&checker->fresh, &guard->fresh_link);
        guard->is_fresh = true;
        checker->count++;
        checker->bytes += guard->bytes;
    }
    lock_drop(&table_lock);
    const Segment *segment = block_segment(block);
    if (guard && segment->chunk && segment->pool->checker->leaves_it_to_tool)
        sanitizer_end_block(block_address(block));
    return guard != NULL;
}

void guard_end(Guard *guard) {
    Checker *checker = guard->pool->checker;
    Segment *segment = block_segment(guard->block);
    WITH_LOCK (&table_lock) {
        checker->guards = ranges_remove(checker->guards, &guard->range);
        list_remove(&checker->quarantine, &guard->link);
        if (guard->is_fresh)
            list_remove(&checker->fresh, &guard->fresh_link);
        checker->count--;
        checker->bytes -= guard->bytes;
    }
    if (segment->chunk)
        heap_join_front(&segment->arena->heap, guard->block);
}
