/* Real programs' allocations, with each block's contents checked when it is freed. */
#include "rig.h"
#include "trace.h"

#include <stdlib.h>

/* A GPU writes and reads back the whole of each block. A CPU would take minutes, so in simulation
 * and on the host it is the ends and every 16 MiB. */
#define PIECE        (16 * MIB)
#define SAMPLE_BYTES 256

typedef struct Live {
    cupool_ptr ptr;
    uint64_t bytes;
    uint8_t value;
} Live;

typedef struct Replay {
    const Rig *rig;
    uint8_t *window; /* where a piece is read back */
    uint64_t piece_bytes;
} Replay;

static void visit_piece(const Replay *replay, const Live *live, uint64_t offset, bool check) {
    uint64_t bytes =
        live->bytes - offset < replay->piece_bytes ? live->bytes - offset : replay->piece_bytes;
    if (!check) {
        set_bytes(live->ptr + offset, live->value, bytes, replay->rig->a);
        return;
    }
    uint8_t *window = replay->window;
    OK(cupool_copy(HOST(window), live->ptr + offset, bytes, replay->rig->a, 0));
    CHECK(window[0] == live->value && memcmp(window, window + 1, bytes - 1) == 0);
}

static void visit(const Replay *replay, const Live *live, bool check) {
    for (uint64_t offset = 0; offset < live->bytes; offset += PIECE)
        visit_piece(replay, live, offset, check);
    if (replay->piece_bytes < PIECE && live->bytes > SAMPLE_BYTES)
        visit_piece(replay, live, live->bytes - SAMPLE_BYTES, check);
}

static void replay_checked(Rig *rig, const char *path) {
    need_cache(rig);
    Trace trace;
    CHECK(trace_read(path, &trace));
    bool real = rig->ordinal != CUPOOL_HOST && !cu.sim;
    uint8_t sample[SAMPLE_BYTES];
    Replay replay = {rig, sample, real ? PIECE : SAMPLE_BYTES};
    if (real)
        NATIVE(cuMemHostAlloc((void **)&replay.window, PIECE, 0));
    Live *slots = calloc(trace.slots, sizeof *slots);
    for (size_t i = 0; i < trace.count; i++) {
        const Step *step = &trace.steps[i];
        Live *live = &slots[step->slot];
        if (!step->is_free)
            *live = (Live){raw_on(rig, rig->a, step->bytes), step->bytes, (uint8_t)(1 + i % 211)};
        visit(&replay, live, step->is_free);
        if (step->is_free)
            OK(cupool_free(live->ptr, 0));
    }
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(stats.alloc_count == trace.allocations && stats.live_bytes == 0);
    EQUAL(stats.peak_live_bytes, trace.peak_bytes);
    CHECK(stats.peak_reserved_bytes <= trace.peak_bytes + trace.peak_bytes / 4);
    if (real)
        NATIVE(cuMemFreeHost(replay.window));
    free(slots);
    trace_free(&trace);
}

ANY_TEST(traces, gpt2_generate) {
    replay_checked(rig, "../bench/traces/gpt2_generate.csv.gz");
}

GPU_TEST(traces, gpt2_train) {
    replay_checked(rig, "../bench/traces/gpt2_train.csv.gz");
}

GPU_TEST(traces, resnet50_train) {
    replay_checked(rig, "../bench/traces/resnet50_train.csv.gz");
}
