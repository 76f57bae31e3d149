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
    uint32_t span_count;
    Span *spans[2 * STEPS];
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
    for (uint32_t i = 0; i < model->span_count; i++) {
        const Span *span = model->spans[i];
        uint64_t at = span->base;
        for (const Used *used = model->used; span->size_class == size_class; used++) {
            bool last = used == model->used + model->count;
            if (!last && used->block->span != span)
                continue;
            uint64_t gap = (last ? span->base + span->bytes : used->start) - at;
            largest = gap > largest ? gap : largest;
            if (last)
                break;
            at = used->end;
        }
    }
    return largest;
}

static Span *add_span(Model *model, Span span) {
    Span *added = model->spans[model->span_count++] = malloc(sizeof *added);
    *added = span;
    return added;
}

static void forget_span(Model *model, Span *span) {
    for (uint32_t i = 0; i < model->span_count; i++)
        if (model->spans[i] == span)
            model->spans[i--] = model->spans[--model->span_count];
    free(span);
}

static void remove_span(Heap *heap, Span *span) {
    heap_take(heap, span->ends.after, span->base, span_end(span));
    heap_detach(heap, span);
}

static void drop_unused_spans(Model *model) {
    HEAP_FOR_EACH_IDLE (span, &model->heap) {
        HOLDS(!span->used);
        model->free_bytes -= span->bytes;
        remove_span(&model->heap, span);
        forget_span(model, span);
    }
    for (uint32_t i = 0; i < model->span_count; i++)
        HOLDS(model->spans[i]->used);
}

/* Divides the segment of a block in use at that block. */
static void divide(Model *model) {
    Block *block = model->used[random_below(&model->random, model->count)].block;
    const Span *span = block->span;
    if (!block->before->span)
        return;
    Span other = span_of_chunk(span->chunk_base, span->bytes, span->size_class);
    other.starts = span->starts;
    uint32_t used = span->used;
    Span *added = add_span(model, other);
    heap_divide(&model->heap, block, added);
    HOLDS(block->span->base == block_address(block) && span->used + added->used == used);
}

/* Joins a segment to its higher neighbour, if it has one. */
static void join(Model *model) {
    Span *lower = model->spans[random_below(&model->random, model->span_count)];
    for (uint32_t i = 0; i < model->span_count; i++) {
        Span *higher = model->spans[i];
        if (higher->starts != lower->starts || higher->base != span_end(lower))
            continue;
        forget_span(model, heap_join(&model->heap, lower, higher) == lower ? higher : lower);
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
        drop_unused_spans(model);
    ChunkPlan plan = random_below(&model->random, 2) ? growth.best : growth.least;
    Span *span = add_span(model, span_of_chunk(model->next_base, plan.bytes, plan.size_class));
    span->starts = model->tables[model->table_count++] =
        calloc(span_granules(span), sizeof(Block *));
    model->next_base += span->bytes + UINT64_C(512) * random_below(&model->random, 3);
    model->free_bytes += span->bytes;
    HOLDS(heap_prepare(heap));
    heap_attach(heap, span, 0);
    return heap_alloc(heap, bytes, alignment);
}

/* What a block keeps from other requests. */
static uint64_t bytes_taken(const Block *block) {
    return block->span->size_class == HEAP_WHOLE ? block->span->bytes : block->units * HEAP_UNIT;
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
    if (block->span->size_class == HEAP_WHOLE)
        HOLDS(block->span->used == 1 &&
              (block->span->bytes - block->span->bytes / 32 <= bytes + alignment ||
               alignment > 512 * KIB));
    else
        HOLDS(end - start == round_up(bytes, HEAP_UNIT) || alignment > 512 * KIB);
    HOLDS(start >= block->span->base && end <= block->span->base + block->span->bytes);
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
    Span *span = used->block->span;
    HOLDS(span_block_at(span, used->start) == used->block && !span_block_at(span, used->start + 1));
    HOLDS(span_find(span, used->start) == used->block &&
          span_find(span, used->end - 1) == used->block);
    model->free_bytes += bytes_taken(used->block);
    used->block->epoch = (uint64_t)model->step;
    HOLDS(heap_free(&model->heap, used->block)->epoch == (uint64_t)model->step);
    HOLDS(!span_block_at(span, used->start) && !span_find(span, used->start) &&
          !span_find(span, used->end - 1));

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
        drop_unused_spans(model);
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
    Span span = span_of_chunk(512, plan.bytes, plan.size_class);
    span.starts = table;
    cr_assert(span_granules(&span) == 1 && heap_prepare(&heap));
    heap_attach(&heap, &span, 0);
    Block *block = heap_alloc(&heap, HEAP_MAX_BYTES, HEAP_MAX_ALIGN);
    cr_assert_eq(block_address(block), HEAP_MAX_ALIGN);
    cr_assert_eq(span_find(&span, HEAP_MAX_ALIGN + HEAP_MAX_BYTES - 1), block);
    heap_free(&heap, block);
    remove_span(&heap, &span);
    heap_destroy(&heap);
}
