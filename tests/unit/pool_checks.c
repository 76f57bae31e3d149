/* Walks all of a pool's structure and checks its sums. Builds that check locks call this whenever a
 * pool's statistics are read, which the model does after most of its steps. */
#include "core/address_map.h"
#include "core/chunk.h"
#include "core/pool.h"

#include <stdio.h>
#include <stdlib.h>

#define HOLDS(condition) holds(condition, #condition, __LINE__)

static void holds(bool condition, const char *text, int line) {
    if (condition)
        return;
    (void)fprintf(stderr, "a pool is damaged, at line %d of %s: %s\n", line, __FILE__, text);
    abort();
}

/* Segments tile their chunk, and neighbours in the same place have been joined. */
static void check_neighbours(const Segment *segment) {
    const SegmentLayout *layout = &segment->layout;
    const Segment *lower = segment->lower;
    const Segment *higher = segment->higher;
    HOLDS(layout->base == (lower ? layout_end(&lower->layout) : layout->chunk_base));
    HOLDS(layout_end(layout) ==
          (higher ? higher->layout.base : layout->chunk_base + segment->chunk->bytes));
    HOLDS(!higher || (higher->lower == segment && higher->chunk == segment->chunk));
    HOLDS(!higher || segment->place == PLACE_OTHER || higher->place != segment->place);
    HOLDS(!higher || !segment->arena || higher->arena != segment->arena);
}

/* Blocks tile their segment, and neighbouring holes have been merged. */
static void check_blocks(const SegmentLayout *layout) {
    uint64_t at = layout->base;
    uint32_t used = 0;
    for (const Block *block = NULL; (block = layout_next(layout, block));) {
        HOLDS(block->segment == layout && block->after->before == block);
        HOLDS(block_address(block) == at || layout->size_class == HEAP_WHOLE);
        HOLDS(!block->binned || !(block->in_use || block->after->binned));
        HOLDS(!block->in_use || block->state == BLOCK_FREED ||
              layout_block_at(layout, block_address(block)) == block);
        at = block_address(block) + block_extent(block);
        used += block->in_use;
    }
    HOLDS(at == layout_end(layout) && used == layout->used && (used || layout->listed));
}

static uint64_t check_bins(const Bins bins[HEAP_CLASSES]) {
    uint64_t bytes = 0;
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++) {
        BINS_FOR_EACH(hole, &bins[size_class]) {
            HOLDS(hole->binned && hole->segment->size_class == size_class);
            HOLDS(hole->bin == bin_of(hole->units));
            bytes += block_extent(hole);
        }
    }
    return bytes;
}

static void check_arena(const Arena *arena) {
    const Heap *heap = &arena->heap;
    uint64_t bytes = check_bins(heap->bins);
    for (int units = 1; units <= HEAP_FAST_BINS; units++)
        for (const Block *hole = heap->fast_bins[units]; hole; hole = hole->next)
            bytes += block_extent(hole);
    HOLDS(bytes == heap->free_bytes && bytes <= heap_bytes(heap));
    HOLDS(!bytes || arena->is_donor || arena->graph_heap);
    HOLDS(!arena->counted || arena->noted_bytes == (arena->graph_heap ? 0 : bytes));
}

static void check_shared(const Pool *pool) {
    uint64_t bytes = check_bins(pool->idle);
    uint32_t donors = 0;
    HOLDS(bytes == pool->idle_bytes);
    for (int size_class = 0; size_class < HEAP_CLASSES; size_class++) {
        BINS_FOR_EACH(hole, &pool->idle[size_class]) {
            const Segment *segment = block_segment(hole);
            HOLDS(segment->place == PLACE_IDLE && !segment->arena && !segment->published_on);
            check_neighbours(segment);
        }
    }
    LIST_FOR_EACH (Segment, gap, &pool->gaps) {
        HOLDS(gap->place == PLACE_GAP && gap->chunk->is_expandable);
        check_neighbours(gap);
    }
    LIST_FOR_EACH (Arena, arena, &pool->arenas) {
        bytes += heap_bytes(&arena->heap);
        donors += arena->is_donor;
    }
    /* Another thread may be moving a segment, which is then in no place. */
    HOLDS(bytes <= pool_chunk_bytes(pool) && donors == pool->donor_count);
}

void pool_check_structure(Pool *pool) {
    lock_take(&registry_lock);
    LIST_FOR_EACH (Arena, arena, &pool->arenas)
        WITH_LOCK (&arena->stream->lock)
            check_arena(arena);
    WITH_LOCK (&table_lock)
        check_shared(pool);
    lock_drop(&registry_lock);
    uint64_t from = 0;
    for (Segment *segment; (segment = segment_lock_from(from));) {
        if (segment->pool == pool && segment->chunk && layout_next(&segment->layout, NULL)) {
            check_blocks(&segment->layout);
            WITH_LOCK (&table_lock)
                check_neighbours(segment);
        }
        from = layout_end(&segment->layout);
        lock_drop(&segment->stream->lock);
    }
}
