/* One program: what its seed decides, and how it ends. */
#include "model.h"

#include <stdlib.h>

Model model;

void set_add(Set *set, void *item) {
    if (set->count == set->room) {
        set->room = 2 * set->room + 16;
        set->items = realloc((void *)set->items, set->room * sizeof *set->items);
        CHECK(set->items);
    }
    set->items[set->count++] = item;
}

void set_remove(Set *set, const void *item) {
    uint32_t i = 0;
    while (set->items[i] != item)
        i++;
    set->items[i] = set->items[--set->count];
}

void *set_pick(const Set *set, Test *test, const void *argument) {
    uint32_t at = set->count ? below(set->count) : 0;
    for (uint32_t i = 0; i < set->count; i++, at = at + 1 == set->count ? 0 : at + 1)
        if (!test || test(set->items[at], argument))
            return set->items[at];
    return NULL;
}

void *record_new(size_t bytes) {
    void *record = calloc(1, bytes);
    CHECK(record);
    set_add(&model.records, record);
    return record;
}

/* Leaving many actions out lets the others reach states that they would keep undoing. */
static void plan(void) {
    static const int basics[] = {ACTION_open_device, ACTION_make_stream, ACTION_make_pool,
                                 ACTION_alloc,       ACTION_free,        ACTION_release_buffer};
    uint32_t sum = 0;
    for (int i = 0; i < ACTION_COUNT; i++) {
        uint32_t scale = one_in(4) ? 0 : one_in(6) ? 8 : 2;
        for (uint32_t j = 0; j < COUNT_OF(basics); j++)
            scale += i == basics[j] && !scale;
        model.odds[i] = sum += settings.without[i] ? 0 : actions[i].odds * scale;
    }
    CHECK(sum);
    for (Kind kind = 0; kind < KINDS; kind++)
        model.room[kind] = 3 + below(kind == BUFFER ? 60 : 10);
    model.block_room = 4 + (uint32_t)size_within(7);
    model.size_bits = 9 + below(17);
    model.window = one_in(16) ? 8 * MIB : cu.sim ? KIB << below(5) : MIB;
    model.steps_left = 300 + below(model.window > MIB ? 1000 : 8000);
    model.threads = one_in(2) ? 1 : (uint32_t)lesser(settings.threads, 2 + below(64));
    model.capture_pace = one_in(3) ? 40 : 3;
}

/* In any order, and while the GPU is still at work. */
static void release_everything(void) {
    for (bool more = true; more; let_go(0)) {
        Kind kind = below(KINDS);
        Handle *handle = set_pick(&model.handles[kind], NULL, NULL);
        Block *block = set_pick(&model.blocks, block_is_raw, NULL);
        if (handle)
            handle_release(handle);
        else if (block)
            block_free(block, NULL);
        if (model.graphs.count && one_in(8))
            graph_destroy(model.graphs.items[0]);
        more = block || model.graphs.count;
        for (kind = 0; kind < KINDS; kind++)
            more = more || model.handles[kind].count;
    }
}

static void forget_everything(void) {
    EACH (void, record, model.records)
        free(record);
    const Set *sets[] = {&model.blocks,  &model.graphs,      &model.streams,
                         &model.pools,   &model.events,      &model.promises,
                         &model.records, &model.large_heaps, NULL};
    for (uint32_t i = 0; sets[i]; i++)
        free((void *)sets[i]->items);
    for (Kind kind = 0; kind < KINDS; kind++)
        free((void *)model.handles[kind].items);
    model = (Model){0};
}

void program_run(uint64_t seed) {
    report_seed(seed);
    random_start(seed);
    plan();
    crowd_plan(seed);
    SAY("seed %" PRIu64 ": %" PRIu32 " steps on %" PRIu32 " threads", seed, model.steps_left,
        model.threads);
    devices_start();
    crowd_start();
    actors_run();
    let_go(0);
    SAY("the end");
    if (one_in(3))
        devices_lose_one();
    release_everything();
    crowd_end();
    devices_end();
    gpu_heed_checks();
    EQUAL(model.blocks.count, 0);
    let_go(0);
    forget_everything();
}
