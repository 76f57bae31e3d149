/* Idle memory passes from stream to stream. */
#include "loads/turns.h"
#include "rig.h"

static Subject start(const Rig *rig) {
    native_enter();
    return subject_start(rig->device);
}

static void stop(Subject *subject) {
    subject_stop(subject);
    native_leave();
}

static uint64_t driver_allocations(void) {
    return cu.sim->calls("cuMemAllocFromPoolAsync") + cu.sim->calls("cuMemCreate");
}

/* ---- Frees that name their stream ---- */

GPU_TEST(handover, streams_in_turn_reserve_about_what_one_of_them_uses) {
    need_cache(rig);
    Subject subject = start(rig);
    const Turns all[] = {
        {8, 300 * MIB, true, false}, {8, 300 * MIB, true, true}, {64, 200 * MIB, true, false}};
    /* Pages pass on only once the GPU has caught up, so a paged pool is held to the turns that
     * wait. */
    for (int i = 0; i < 3; i++)
        if (!is_paged(rig) || all[i].waits)
            CHECK(load_turns(&subject, rig_subject_kind(), all[i]) <=
                  worth_giving(rig, all[i].bytes / 2 * (is_paged(rig) ? 5 : 3)));
    stop(&subject);
}

GPU_TEST(handover, streams_that_free_on_stream_0_hold_little_more_than_the_cap) {
    need_cache(rig);
    Subject subject = start(rig);
    size_t free_now;
    size_t total;
    DRIVE(cuMemGetInfo(&free_now, &total));
    Turns turns = {.streams = 128, .bytes = total / 512};
    CHECK(load_turns(&subject, rig_subject_kind(), turns) <= total / 8 + total / 32);
    stop(&subject);
}

GPU_TEST(handover, a_stream_with_one_block_holds_little_more) {
    Subject subject = start(rig);
    CHECK(load_one_block_each(&subject, rig_subject_kind(), 32, MIB) <= 64 * MIB);
    stop(&subject);
}

GPU_TEST(handover, a_borrowed_stream_for_each_request_leaves_a_bounded_amount) {
    need_cache(rig);
    Subject subject = start(rig);
    for (int named = 0; named < 2; named++) {
        subject_open(&subject, rig_subject_kind());
        for (uint32_t i = 0; i < 400; i++)
            load_request(&subject, i, named);
        /* Only the simulated driver is sure to reuse a dead stream's value, which shows that it
         * died. */
        CHECK(subject_peak_reserved(&subject) <= (named ? 64 * MIB : cu.sim ? 576 * MIB : 2 * GIB));
        subject_close(&subject);
    }
    stop(&subject);
}

static void churn(const Rig *rig, cupool_stream stream, uint64_t bytes, int times) {
    while (times--)
        OK(cupool_free(raw_on(rig, stream, bytes), stream));
}

GPU_TEST(handover, a_stream_that_keeps_coming_back_stops_giving) {
    need_driver_pool();
    need_simulator();
    need_cache(rig);
    churn(rig, rig->a, 100 * MIB, 2);
    uint64_t calls = driver_allocations();
    churn(rig, rig->a, 100 * MIB, 100);
    EQUAL(driver_allocations(), calls);

    /* Another stream's need makes it give again. */
    churn(rig, rig->b, 200 * MIB, 1);
    cupool_ptr ptr = raw_on(rig, rig->a, 100 * MIB);
    OK(cupool_free(ptr, rig->a));
    CHECK(!driver_knows(ptr));
}

GPU_TEST(handover, streams_that_alternate_keep_their_small_heaps) {
    need_simulator();
    need_cache(rig);
    uint64_t calls = 0;
    for (int turn = 0; turn < 100; turn++) {
        calls = turn == 10 ? driver_allocations() : calls;
        churn(rig, turn % 2 ? rig->a : rig->b, turn % 4 < 2 ? KIB : MIB, 1);
    }
    EQUAL(driver_allocations(), calls);
}

/* ---- Frees on stream 0 ---- */

/* A paged heap grows by up to a 128th more than it needs. */
static bool has_reserved(const Rig *rig, uint64_t bytes) {
    return stats_of(rig->pool).reserved_bytes - bytes <= (is_paged(rig) ? bytes / 128 : 0);
}

GPU_TEST(handover, a_growing_stream_gets_what_another_has_finished_with_unasked) {
    need_cache(rig);
    uint64_t bytes = worth_giving(rig, 64 * MIB);
    cupool_ptr idle = raw_on(rig, rig->a, bytes);
    cupool_ptr grown[3];
    hold(native_of(rig->a));
    set_bytes(idle, 1, KIB, rig->a);
    OK(cupool_free(idle, 0));
    for (int i = 0; i < 2; i++)
        grown[i] = raw_on(rig, rig->b, bytes);
    CHECK(has_reserved(rig, 3 * bytes));
    CHECK(!gate_is_open() && driver_knows(idle));
    open_gate();
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    grown[2] = raw_on(rig, rig->b, bytes);
    CHECK(has_reserved(rig, 3 * bytes));
    for (int i = 0; i < 3; i++)
        OK(cupool_free(grown[i], 0));
}

#define STALLED 24

GPU_TEST(handover, idle_memory_behind_stalled_streams_is_bounded_by_the_cap_on_queued_bytes) {
    need_simulator();
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = 256 * MIB});
    cupool_stream streams[STALLED];
    CUdeviceptr ballast;
    NATIVE(cuMemAlloc(&ballast, free_bytes(rig) - 4 * GIB));
    /* Created streams, and then borrowed ones whose handles are released. */
    for (int borrowed = 0; borrowed < 2; borrowed++) {
        CUstream natives[STALLED];
        for (int i = 0; i < STALLED; i++) {
            natives[i] = new_native_stream();
            OK(cupool_stream_wrap(rig->device, natives[i],
                                  borrowed ? CUPOOL_BORROWED : CUPOOL_OWNED, 0, &streams[i]));
            hold(natives[i]);
        }
        open_gate_soon();
        for (int i = 0; i < STALLED; i++) {
            OK(cupool_free(raw_on(rig, streams[i], 64 * MIB), 0));
            OK(cupool_release(borrowed ? streams[i] : 0));
        }
        /* Beside the cap there are the largest cache, the one that passed it, and the new block. */
        CHECK(stats_of(rig->pool).peak_reserved_bytes <= (256 + 3 * 64) * MIB);
        open_gate();
        for (int i = 0; i < STALLED; i++)
            if (borrowed)
                NATIVE(cuStreamDestroy(natives[i]));
            else
                OK(cupool_release(streams[i]));
        OK(cupool_pool_trim(rig->pool, 0));
    }
    NATIVE(cuMemFree(ballast));
}

GPU_TEST(handover, the_caches_of_released_streams_spoil_no_announced_capture) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = 64 * MIB});
    CUstream natives[4];
    for (int i = 0; i < 4; i++)
        natives[i] = new_native_stream();
    cupool_announcement announcement;
    OK(cupool_device_announce_capture(rig->device, &announcement));
    capture_begin(natives[0]);
    for (int i = 1; i < 4; i++) {
        cupool_stream stream = borrow(rig, natives[i], 0);
        OK(cupool_free(raw_on(rig, stream, 128 * MIB), 0));
        OK(cupool_release(stream));
    }
    OK(cupool_free(raw_on(rig, rig->a, 64 * MIB), 0));
    NATIVE(cuGraphDestroy(capture_end(natives[0], 0)));
    OK(cupool_release(announcement));
    for (int i = 0; i < 4; i++)
        NATIVE(cuStreamDestroy(natives[i]));
    OK(cupool_pool_trim(rig->pool, 0));
}

static CUstream capturing;

static void begin_capture(void) {
    capture_begin(capturing);
}

static void ask_a_capturing_stream(Rig *rig, bool racing) {
    need_cache(rig);
    uint64_t bytes = worth_giving(rig, 64 * MIB);
    cupool_ptr grown[3];
    capturing = native_of(rig->a);
    OK(cupool_free(raw_on(rig, rig->a, bytes), 0));
    if (racing)
        cu.sim->before("cuEventRecord", begin_capture);
    else
        begin_capture();
    for (int i = 0; i < 3; i++)
        grown[i] = raw_on(rig, rig->b, bytes);
    NATIVE(cuGraphDestroy(capture_end(capturing, 0)));
    for (int i = 0; i < 3; i++)
        OK(cupool_free(grown[i], 0));
    OK(cupool_pool_trim(rig->pool, 0));
}

GPU_TEST(handover, asking_a_stream_for_its_memory_leaves_its_capture_valid) {
    ask_a_capturing_stream(rig, false);
}

GPU_TEST(handover, a_capture_that_begins_just_as_its_stream_is_asked_stays_valid) {
    need_simulator();
    ask_a_capturing_stream(rig, true);
}

/* ---- Blocks that are freed on another stream ---- */

GPU_TEST(handover, small_frees_on_another_stream_share_fences_and_all_come_back) {
    need_simulator();
    need_cache(rig);
    uint64_t records = cu.sim->calls("cuEventRecord");
    for (int i = 0; i < 1600; i++)
        OK(cupool_free(raw_on(rig, rig->a, 64 * KIB), rig->b));
    CHECK(cu.sim->calls("cuEventRecord") - records <= 200);
    EQUAL(stats_of(rig->pool).reserved_bytes, (is_paged(rig) ? 2 : 32) * MIB);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}
