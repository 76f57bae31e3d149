/* The heap against a model: a list of the ranges in use. */
#include "base/growth.h"
#include "random.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdlib.h>

#define SEEDS    24
#define STEPS    4000
#define MAX_LIVE 300

/* Criterion reports every assertion to its runner, which is too slow for millions. */
#define HOLDS(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("seed %" PRIu64 ", step %d: %s", model->seed, model->step, #condition); \
    } while (0)

typedef struct Used {
    Block *block;
    uint64_t start, end;
} Used;

typedef struct Model {
    uint64_t seed, random, next_base, free_bytes;
    int step;
    uint32_t count;
    Used used[MAX_LIVE];
    uint32_t segment_count;
    SegmentLayout *segments[2 * STEPS];
    uint32_t table_count;
    Block **tables[STEPS];
    Heap heap;
} Model;

static int by_start(const void *a, const void *b) {
    return ((const Used *)a)->start < ((const Used *)b)->start ? -1 : 1;
}

static uint64_t largest_gap(Model *model, HeapClass size_class) {
    uint64_t largest = 0;
    qsort(model->used, model->count, sizeof *model->used, by_start);
    for (uint32_t i = 0; i < model->segment_count; i++) {
        const SegmentLayout *segment = model->segments[i];
        uint64_t at = segment->base;
        for (const Used *used = model->used; segment->size_class == size_class; used++) {
            bool last = used == model->used + model->count;
            if (!last && used->block->segment != segment)
                continue;
            uint64_t gap = (last ? segment->base + segment->bytes : used->start) - at;
            largest = gap > largest ? gap : largest;
            if (last)
                break;
            at = used->end;
        }
    }
    return largest;
}

static SegmentLayout *add_segment(Model *model, SegmentLayout segment) {
    SegmentLayout *added = model->segments[model->segment_count++] = malloc(sizeof *added);
    *added = segment;
    return added;
}

static void forget_segment(Model *model, SegmentLayout *segment) {
    for (uint32_t i = 0; i < model->segment_count; i++)
        if (model->segments[i] == segment)
            model->segments[i--] = model->segments[--model->segment_count];
    free(segment);
}

static void remove_segment(Heap *heap, SegmentLayout *segment) {
    heap_take(heap, segment->ends.after, segment->base, layout_end(segment));
    heap_detach(heap, segment);
}

static void drop_unused_segments(Model *model) {
    HEAP_FOR_EACH_EMPTY (segment, &model->heap) {
        HOLDS(!segment->used);
        model->free_bytes -= segment->bytes;
        remove_segment(&model->heap, segment);
        forget_segment(model, segment);
    }
    for (uint32_t i = 0; i < model->segment_count; i++)
        HOLDS(model->segments[i]->used);
}

/* Divides the segment of a block in use at that block. */
static void divide(Model *model) {
    Block *block = model->used[random_below(&model->random, model->count)].block;
    const SegmentLayout *segment = block->segment;
    if (!block->before->segment)
        return;
    SegmentLayout other = layout_of_chunk(segment->chunk_base, segment->bytes, segment->size_class);
    other.starts = segment->starts;
    uint32_t used = segment->used;
    SegmentLayout *added = add_segment(model, other);
    heap_divide(&model->heap, block, added);
    HOLDS(block->segment->base == block_address(block) && segment->used + added->used == used);
}

/* Joins a segment to its higher neighbour, if it has one. */
static void join(Model *model) {
    SegmentLayout *lower = model->segments[random_below(&model->random, model->segment_count)];
    for (uint32_t i = 0; i < model->segment_count; i++) {
        SegmentLayout *higher = model->segments[i];
        if (higher->starts != lower->starts || higher->base != layout_end(lower))
            continue;
        forget_segment(model, heap_join(&model->heap, lower, higher) == lower ? higher : lower);
        return;
    }
}

static Block *grow(Model *model, uint64_t bytes, uint64_t alignment) {
    /* A third of the programs have no driver pool, a third little room, and a third plenty. */
    const uint64_t rooms[] = {0, 1024 * MIB, 1024 * 1024 * MIB};
    Heap *heap = &model->heap;
    Supply supply = {.room = rooms[model->seed % 3],
                     .large_bytes = large_bytes(heap->bytes),
                     .split_bytes = heap->bytes[HEAP_LARGE]};
    Growth growth = growth_plan(heap_fit(bytes, alignment), supply);
    /* The heap may pass over a gap only if it is within a bin's width of the padded request. */
    uint64_t padded =
        round_up(bytes, HEAP_UNIT) + alignment + (alignment > 512 * KIB ? 512 * KIB : 0);
    HOLDS(largest_gap(model, heap_fit(bytes, alignment).size_class) <= padded + padded / BIN_STEPS);
    HOLDS(growth.least.bytes >= bytes && growth.least.bytes <= growth.best.bytes);
    if (random_below(&model->random, 2))
        drop_unused_segments(model);
    ChunkPlan plan = random_below(&model->random, 2) ? growth.best : growth.least;
    SegmentLayout *segment =
        add_segment(model, layout_of_chunk(model->next_base, plan.bytes, plan.size_class));
    segment->starts = model->tables[model->table_count++] =
        calloc(layout_granules(segment), sizeof(Block *));
    model->next_base += segment->bytes + UINT64_C(512) * random_below(&model->random, 3);
    model->free_bytes += segment->bytes;
    HOLDS(heap_prepare(heap));
    heap_attach(heap, segment, 0);
    return heap_alloc(heap, bytes, alignment);
}

/* What a block keeps from other requests. */
static uint64_t bytes_taken(const Block *block) {
    return block->segment->size_class == HEAP_WHOLE ? block->segment->bytes
                                                    : block->units * HEAP_UNIT;
}

static void allocate(Model *model) {
    uint64_t bytes = random_size(&model->random, 8 + (uint32_t)(model->seed % 4) * 7);
    uint64_t alignment =
        HEAP_UNIT << (random_below(&model->random, 8) ? 0 : random_below(&model->random, 13));
    Block *block = heap_alloc(&model->heap, bytes, alignment);
    if (!block)
        block = grow(model, bytes, alignment);
    HOLDS(block);
    uint64_t start = block_address(block);
    uint64_t end = start + block->units * HEAP_UNIT;
    HOLDS(start % alignment == 0 && end - start >= bytes);
    if (block->segment->size_class == HEAP_WHOLE)
        HOLDS(block->segment->used == 1 &&
              (block->segment->bytes - block->segment->bytes / 32 <= bytes + alignment ||
               alignment > 512 * KIB));
    else
        HOLDS(end - start == round_up(bytes, HEAP_UNIT) || alignment > 512 * KIB);
    HOLDS(start >= block->segment->base && end <= block->segment->base + block->segment->bytes);
    for (uint32_t i = 0; i < model->count; i++)
        HOLDS(end <= model->used[i].start || model->used[i].end <= start);
    /* The user's fields share their place with the heap's links. */
    block->bytes = UINT64_MAX;
    block->uses = NULL;
    model->used[model->count++] = (Used){block, start, end};
    model->free_bytes -= bytes_taken(block);
}

static void release(Model *model) {
    Used *used = &model->used[random_below(&model->random, model->count)];
    SegmentLayout *segment = used->block->segment;
    HOLDS(layout_block_at(segment, used->start) == used->block &&
          !layout_block_at(segment, used->start + 1));
    HOLDS(layout_find(segment, used->start) == used->block &&
          layout_find(segment, used->end - 1) == used->block);
    model->free_bytes += bytes_taken(used->block);
    used->block->epoch = (uint64_t)model->step;
    HOLDS(heap_free(&model->heap, used->block)->epoch == (uint64_t)model->step);
    HOLDS(!layout_block_at(segment, used->start) && !layout_find(segment, used->start) &&
          !layout_find(segment, used->end - 1));

    *used = model->used[--model->count];
}

Test(heap, random_programs_match_the_model) {
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        Model *model = calloc(1, sizeof *model);
        model->seed = model->random = seed;
        model->next_base = UINT64_C(1) << 40;
        heap_init(&model->heap);
        for (; model->step < STEPS || model->count; model->step++) {
            uint32_t appetite = model->step >= STEPS ? 0 : model->step / 500 % 2 ? 4 : 7;
            if (!model->count ||
                (model->count < MAX_LIVE && random_below(&model->random, 10) < appetite))
                allocate(model);
            else
                release(model);
            if (model->count && model->step < STEPS && !random_below(&model->random, 8))
                (random_below(&model->random, 3) ? join : divide)(model);
            HOLDS(model->heap.free_bytes == model->free_bytes);
        }
        drop_unused_segments(model);
        cr_assert(!heap_bytes(&model->heap) && !model->heap.free_bytes, "seed %" PRIu64, seed);
        heap_destroy(&model->heap);
        while (model->table_count)
            free((void *)model->tables[--model->table_count]);
        free(model);
    }
}

Test(heap, the_largest_request_fits_the_segment_planned_for_it) {
    static Heap heap;
    heap_init(&heap);
    ChunkPlan plan =
        growth_plan(heap_fit(HEAP_MAX_BYTES, HEAP_MAX_ALIGN), (Supply){.room = HEAP_MAX_BYTES})
            .best;
    Block *table[1] = {0};
    SegmentLayout segment = layout_of_chunk(512, plan.bytes, plan.size_class);
    segment.starts = table;
    cr_assert(layout_granules(&segment) == 1 && heap_prepare(&heap));
    heap_attach(&heap, &segment, 0);
    Block *block = heap_alloc(&heap, HEAP_MAX_BYTES, HEAP_MAX_ALIGN);
    cr_assert_eq(block_address(block), HEAP_MAX_ALIGN);
    cr_assert_eq(layout_find(&segment, HEAP_MAX_ALIGN + HEAP_MAX_BYTES - 1), block);
    heap_free(&heap, block);
    remove_segment(&heap, &segment);
    heap_destroy(&heap);
}
