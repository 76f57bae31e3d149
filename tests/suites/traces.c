/* Real programs' allocations, with each block's contents checked when it is freed. */
#include "loads/subject.h"
#include "rig.h"
#include "trace.h"

#include <stdlib.h>

/* A real GPU writes and checks the whole of each block. A CPU would take minutes, so in simulation
 * and on the host it is the ends and every 16 MiB. */
#define SAMPLE_PERIOD (16 * MIB)
#define SAMPLE_BYTES  256

typedef struct Live {
    cupool_ptr ptr;
    uint64_t bytes;
    uint32_t seed;
} Live;

static void visit_sample(const Rig *rig, const Live *live, uint64_t offset, bool check) {
    uint64_t bytes = live->bytes - offset < SAMPLE_BYTES ? live->bytes - offset : SAMPLE_BYTES;
    uint8_t value = (uint8_t)(1 + live->seed % 211);
    if (check)
        CHECK(has_bytes(live->ptr + offset, value, bytes, rig->a));
    else
        set_bytes(live->ptr + offset, value, bytes, rig->a);
}

static void visit_samples(const Rig *rig, const Live *live, bool check) {
    for (uint64_t offset = 0; offset < live->bytes; offset += SAMPLE_PERIOD)
        visit_sample(rig, live, offset, check);
    if (live->bytes > SAMPLE_BYTES)
        visit_sample(rig, live, live->bytes - SAMPLE_BYTES, check);
}

static void replay_checked(Rig *rig, const char *path) {
    need_cache(rig);
    Trace trace;
    CHECK(trace_read(path, &trace));
    bool real = rig->ordinal != CUPOOL_HOST && !cu.sim;
    Subject kernels = {0};
    Lane lane = {.native = native_of(rig->a)};
    if (real) {
        native_enter();
        kernels = subject_start(rig->device);
        kernels.painted_bytes = UINT64_MAX;
    }
    Live *slots = calloc(trace.slots, sizeof *slots);
    for (size_t i = 0; i < trace.count; i++) {
        const Step *step = &trace.steps[i];
        Live *live = &slots[step->slot];
        if (!step->is_free)
            *live = (Live){raw_on(rig, rig->a, step->bytes), step->bytes, (uint32_t)i};
        if (real)
            (step->is_free ? subject_check : subject_paint)(&kernels, live->ptr, live->bytes,
                                                            live->seed, lane);
        else
            visit_samples(rig, live, step->is_free);
        /* On a busy stream a driver pool grows where it could remap, which is not the heap's doing.
         */
        if (real && step->is_free)
            lane_wait(lane);
        if (step->is_free)
            OK(cupool_free(live->ptr, 0));
    }
    if (real) {
        CHECK(subject_found_all_right(&kernels));
        subject_stop(&kernels);
        native_leave();
    }
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(stats.alloc_count == trace.allocations && stats.live_bytes == 0);
    EQUAL(stats.peak_live_bytes, trace.peak_bytes);
    CHECK(stats.peak_reserved_bytes <= trace.peak_bytes + trace.peak_bytes / 4);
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

Test(traces, one_that_version_0_3_wrote_is_read_whole) {
    Trace trace;
    CHECK(trace_read("python/samples/release_0.3.csv", &trace));
    EQUAL(trace.allocations, 38);
    EQUAL(trace.peak_bytes, 9442184);
    trace_free(&trace);
}
