#include "packing.h"

#include "random.h"

#include <stdlib.h>

/* A driver pool reserves memory in steps of the first, and an expandable one of the second. */
#define POOL_STEP (UINT64_C(32) << 20)
#define PAGE_STEP (UINT64_C(2) << 20)

static void *array_of(size_t count, size_t bytes) {
    void *items = calloc(count + 1, bytes);
    if (!items)
        abort();
    return items;
}

double load_fill(Subject *subject, SubjectKind kind, uint64_t bytes) {
    subject_open(subject, kind);
    Lane lane = lane_open(subject, false);
    uint64_t room = free_on_device();
    uint64_t *blocks = array_of(room / bytes + 1, sizeof *blocks);
    uint64_t count = 0;
    for (; count <= room / bytes && (blocks[count] = subject_try_alloc(subject, bytes, lane));
         count++)
        if (count % 16 == 0)
            subject_paint(subject, blocks[count], bytes, (uint32_t)count, lane);
    for (uint64_t i = 0; i < count; i++) {
        if (i % 16 == 0)
            subject_check(subject, blocks[i], bytes, (uint32_t)i, lane);
        subject_free(subject, blocks[i], lane, false);
    }
    free(blocks);
    lane_close(lane, false);
    subject_close(subject);
    return (double)(count * bytes) / (double)room;
}

/* ---- Making traces ---- */

/* A trace under way, in which a block's slot is the number of its allocation. */
typedef struct Script {
    Trace trace;
    uint64_t *sizes, live_bytes;
} Script;

static Script script_of(uint32_t allocations) {
    return (Script){
        .trace = {.steps = array_of(allocations, 2 * sizeof(Step)), .slots = allocations},
        .sizes = array_of(allocations, sizeof(uint64_t))};
}

static uint32_t add_alloc(Script *script, uint64_t bytes) {
    Trace *trace = &script->trace;
    uint32_t slot = (uint32_t)trace->allocations++;
    trace->steps[trace->count++] = (Step){bytes, slot, false};
    script->live_bytes += script->sizes[slot] = bytes;
    if (script->live_bytes > trace->peak_bytes)
        trace->peak_bytes = script->live_bytes;
    return slot;
}

static void add_free(Script *script, uint32_t slot) {
    script->trace.steps[script->trace.count++] = (Step){0, slot, true};
    script->live_bytes -= script->sizes[slot];
    script->sizes[slot] = 0;
}

static Trace finish(Script *script) {
    for (uint32_t slot = 0; slot < script->trace.allocations; slot++)
        if (script->sizes[slot])
            add_free(script, slot);
    free(script->sizes);
    return script->trace;
}

Trace trace_of_random_blocks(uint64_t seed, uint64_t max_bytes, uint64_t cap, uint32_t count) {
    Script script = script_of(count);
    uint32_t *held = array_of(count, sizeof *held);
    for (uint32_t live = 0; script.trace.allocations < count;) {
        uint64_t bytes = 1 + random_below(&seed, 1U << 24) * max_bytes / (1U << 24);
        if (!live || (random_below(&seed, 4) && script.live_bytes + bytes <= cap)) {
            held[live++] = add_alloc(&script, bytes);
        } else {
            uint32_t *victim = &held[random_below(&seed, live)];
            add_free(&script, *victim);
            *victim = held[--live];
        }
    }
    free(held);
    return finish(&script);
}

Trace trace_of_growing_cache(uint64_t step_bytes, uint64_t kept_bytes, uint32_t count) {
    Script script = script_of(2 * count);
    for (uint32_t step = 1; step <= count; step++) {
        uint32_t cache = add_alloc(&script, step * step_bytes);
        if (step > 1)
            add_free(&script, cache - 2);
        add_alloc(&script, kept_bytes);
    }
    return finish(&script);
}

/* ---- Replaying them ---- */

typedef struct Held {
    uint64_t ptr, painted_bytes;
    uint32_t seed;
} Held;

bool load_replay(const Subject *subject, const Trace *trace, Lane lane, bool kernels) {
    Held *slots = array_of(trace->slots, sizeof *slots);
    uint32_t made = 0;
    bool fits = true;
    for (const Step *step = trace->steps; fits && step < trace->steps + trace->count; step++) {
        Held *held = &slots[step->slot];
        if (step->is_free) {
            if (held->painted_bytes)
                subject_check(subject, held->ptr, held->painted_bytes, held->seed, lane);
            subject_free(subject, held->ptr, lane, false);
            *held = (Held){0};
            continue;
        }
        held->ptr = subject_try_alloc(subject, step->bytes, lane);
        fits = held->ptr != 0;
        if (fits && kernels && made++ % 16 == 0) {
            *held = (Held){held->ptr, step->bytes, made};
            subject_paint(subject, held->ptr, step->bytes, made, lane);
        }
    }
    for (size_t i = 0; i < trace->slots; i++)
        if (slots[i].ptr)
            subject_free(subject, slots[i].ptr, lane, false);
    free(slots);
    return fits;
}

bool load_fits(Subject *subject, SubjectKind kind, const Trace *trace, uint64_t room) {
    subject_open(subject, kind);
    Lane lane = lane_open(subject, false);
    CUdeviceptr ballast = ballast_take(room);
    bool fits = load_replay(subject, trace, lane, true);
    lane_close(lane, false);
    subject_close(subject);
    ballast_drop(ballast);
    return fits;
}

uint64_t load_least_room(Subject *subject, SubjectKind kind, const Trace *trace) {
    uint64_t step = kind == EXPANDABLE ? PAGE_STEP : POOL_STEP;
    uint64_t most = free_on_device() / step;
    uint64_t too_few = (trace->peak_bytes - 1) / step;
    uint64_t enough = too_few + too_few / 8 + 1;
    for (; enough < most && !load_fits(subject, kind, trace, enough * step);
         enough += enough / 4 + 1)
        too_few = enough;
    if (enough >= most && !load_fits(subject, kind, trace, (enough = most) * step))
        return 0;
    while (enough - too_few > 1 && enough - too_few > too_few / 100) {
        uint64_t middle = (too_few + enough) / 2;
        *(load_fits(subject, kind, trace, middle * step) ? &enough : &too_few) = middle;
    }
    return enough * step;
}
