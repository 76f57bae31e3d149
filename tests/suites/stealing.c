/* Any hole serves any stream. */
#include "loads/streams.h"
#include "loads/turns.h"
#include "random.h"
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

/* ---- Streams that have finished ---- */

GPU_TEST(stealing, streams_that_finish_in_turn_reserve_what_one_of_them_does) {
    need_cache(rig);
    Subject subject = start(rig);
    const Turns all[] = {{8, 300 * MIB, true, true},
                         {64, 200 * MIB, false, true},
                         {2, 70 * MIB, false, true},
                         {32, 9 * MIB, false, true}};
    for (int i = 0; i < 4; i++) {
        Turns alone = all[i];
        alone.streams = 1;
        uint64_t budget = load_turns(&subject, rig_subject_kind(), alone) / 10 * 11;
        CHECK(load_turns(&subject, rig_subject_kind(), all[i]) <= budget);
    }
    stop(&subject);
}

GPU_TEST(stealing, streams_with_one_block_each_reserve_what_one_stream_with_all_of_them_does) {
    Subject subject = start(rig);
    cupool_ptr blocks[32];
    for (int i = 0; i < 32; i++)
        blocks[i] = raw_on(rig, rig->a, MIB);
    uint64_t budget = stats_of(rig->pool).reserved_bytes;
    CHECK(load_one_block_each(&subject, rig_subject_kind(), 32, MIB) <= budget);
    for (int i = 0; i < 32; i++)
        OK(cupool_free(blocks[i], 0));
    stop(&subject);
}

GPU_TEST(stealing, a_result_that_outlives_its_stream_pins_only_itself) {
    need_cache(rig);
    Subject subject = start(rig);
    const uint64_t sizes[] = {4 * KIB, 100 * KIB, MIB};
    for (int i = 0; i < 3; i++) {
        subject_open(&subject, rig_subject_kind());
        load_results(&subject, 500, sizes[i]);
        CHECK(subject_peak_reserved(&subject) <= 500 * sizes[i] + 128 * MIB);
        subject_close(&subject);
    }
    stop(&subject);
}

GPU_TEST(stealing, a_stream_for_each_request_needs_no_driver_call_on_a_crowded_device_either) {
    need_simulator();
    need_cache(rig);
    need_no_checks(rig);
    CUdeviceptr ballast = leave_room(5 * GIB);
    Subject subject = start(rig);
    subject_open(&subject, rig_subject_kind());
    uint64_t calls = driver_allocations();
    load_results(&subject, 500, 4 * KIB);
    CHECK(driver_allocations() - calls <= 20);
    subject_close(&subject);
    stop(&subject);
    drop_ballast(ballast);
}

GPU_TEST(stealing, jobs_on_many_streams_leave_as_much_room_as_on_one) {
    need_cache(rig);
    CUdeviceptr ballast = leave_room(8 * GIB);
    Subject subject = start(rig);
    double shares[2];
    for (int i = 0; i < 2; i++) {
        subject_open(&subject, rig_subject_kind());
        shares[i] = load_jobs(&subject, i ? 64 : 1, 128);
        subject_close(&subject);
    }
    /* The last blocks are a 32nd of the room each. On many streams one more or one fewer fits,
     * depending on which streams have finished by the time that they are asked. */
    CHECK(shares[0] >= 0.9 && shares[1] >= shares[0] - 0.04);
    stop(&subject);
    drop_ballast(ballast);
}

GPU_TEST(stealing, borrowed_streams_that_fall_idle_hold_a_few_buffers_between_them) {
    need_cache(rig);
    need_context_events(rig);
    enum { STREAMS = 40 };
    cupool_stream streams[STREAMS];
    CUstream natives[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        streams[i] = borrow(rig, natives[i] = new_native_stream(), 0);
        cupool_buffer buffer = buffer_on(rig, streams[i], 64 * MIB);
        set_bytes(address_of(buffer), 1, KIB, streams[i]);
        NATIVE(cuStreamSynchronize(natives[i]));
        OK(cupool_release(buffer));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 3 * (64 * MIB));
    for (int i = 0; i < STREAMS; i++) {
        OK(cupool_release(streams[i]));
        NATIVE(cuStreamDestroy(natives[i]));
    }
    OK(cupool_pool_trim(rig->pool, 0));
}

/* A wait for the whole GPU would hang here. */
GPU_TEST(stealing, finalizers_on_borrowed_streams_need_no_wait_for_a_stalled_stream) {
    need_cache(rig);
    CUdeviceptr ballast = leave_room(8 * GIB);
    Subject subject = start(rig);
    subject_open(&subject, rig_subject_kind());
    /* Loading a kernel would wait for that stream too. */
    load_collected(&subject, (Collected){.streams = 1, .requests = 3, .max_bytes = GIB});
    hold(native_of(rig->a));
    load_collected(&subject, (Collected){.streams = 4, .requests = 400, .max_bytes = 2 * GIB});
    CHECK(subject_peak_reserved(&subject) <= 4 * GIB);
    open_gate();
    subject_close(&subject);
    stop(&subject);
    drop_ballast(ballast);
}

GPU_TEST(stealing, a_hole_passes_to_another_stream_with_no_call_to_allocate) {
    need_simulator();
    need_cache(rig);
    cupool_ptr pin = raw_on(rig, rig->a, 20 * MIB);
    OK(cupool_free(raw_on(rig, rig->a, 30 * MIB), 0));
    cupool_ptr second_pin = raw_on(rig, rig->a, MIB);
    OK(cupool_free(pin, 0));
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    uint64_t reserved = stats_of(rig->pool).reserved_bytes;
    uint64_t calls = driver_allocations() + cu.sim->calls("cuMemUnmap");
    cupool_buffer taken = buffer_on(rig, rig->b, 20 * MIB);
    EQUAL(driver_allocations() + cu.sim->calls("cuMemUnmap"), calls);
    EQUAL(stats_of(rig->pool).reserved_bytes, reserved);

    /* The block knows its own stream, whichever had the memory before. */
    cupool_stream own;
    OK(cupool_buffer_get_stream(taken, &own));
    CHECK(native_of(own) == native_of(rig->b));
    OK(cupool_release(own));
    OK(cupool_release(taken));
    OK(cupool_free(second_pin, 0));
}

GPU_TEST(stealing, a_block_that_has_gone_back_to_the_pool_is_still_known_to_be_freed) {
    need_cache(rig);
    cupool_stream stream;
    cupool_buffer buffer;
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
    cupool_ptr kept = raw_on(rig, stream, 100);
    cupool_ptr gone = raw_on(rig, stream, 100);
    OK(cupool_free(gone, 0));
    OK(cupool_stream_synchronize(stream));
    OK(cupool_release(stream));
    FAILS(cupool_free(gone, 0), INVALID_POINTER, "already freed");
    FAILS(cupool_fill(gone, 1, 1, 100, rig->a, 0), INVALID_POINTER, "already freed");
    FAILS(cupool_buffer_wrap(gone, 100, rig->a, CUPOOL_OWNED, &buffer), INVALID_POINTER,
          "already freed");
    OK(cupool_free(kept, 0));
}

/* ---- Streams that have not ---- */

static void check_turns_with_no_sync(Rig *rig, bool named) {
    need_cache(rig);
    Subject subject = start(rig);
    size_t free_now;
    size_t total;
    DRIVE(cuMemGetInfo(&free_now, &total));
    Turns turns = {.streams = 128, .bytes = total / 256, .named = named};
    uint64_t budget = named && !is_expandable(rig)
                          ? turns.bytes / 2 * 3 + 64 * MIB
                          : info_of(rig->pool).max_queued_bytes + total / 32;
    /* A failure then shows how much it took. */
    uint64_t reserved = load_turns(&subject, rig_subject_kind(), turns);
    EQUAL(reserved > budget ? reserved : budget, budget);
    stop(&subject);
}

GPU_TEST(stealing, streams_in_turn_with_no_sync_stay_within_their_budget) {
    check_turns_with_no_sync(rig, false);
}

GPU_TEST(stealing, streams_in_turn_with_no_sync_and_named_frees_stay_within_theirs) {
    check_turns_with_no_sync(rig, true);
}

#define TURN_STREAMS 8
#define TURN_BLOCKS  48

/* One stream's turn, which ends behind the gate. In half of the turns the GPU catches up with the
 * earlier ones, at any allocation. Returns the bytes that were live. */
static uint64_t take_stalled_turn(Rig *rig, cupool_stream stream, uint32_t most_bytes,
                                  uint64_t *random) {
    cupool_ptr blocks[TURN_BLOCKS];
    uint32_t catches_up_at = random_below(random, 2 * TURN_BLOCKS);
    uint64_t live = 0;
    for (uint32_t i = 0; i < TURN_BLOCKS; i++) {
        if (i == catches_up_at) {
            open_gate();
            NATIVE(cuCtxSynchronize());
        }
        uint64_t bytes = 1 + random_below(random, most_bytes);
        blocks[i] = raw_on(rig, stream, bytes);
        live += bytes;
    }
    hold(native_of(stream));
    for (uint32_t i = 0; i < TURN_BLOCKS; i++)
        OK(cupool_free(blocks[i], stream));
    return live;
}

/* A stream that finds its predecessor finished leases parts of chunks. The next one may find it
 * busy, and can then have that memory only by way of the driver. */
GPU_TEST(stealing, streams_in_turn_with_named_frees_share_memory_wherever_the_gpu_catches_up) {
    need_cache(rig);
    need_no_checks(rig);
    need_driver_pool();
    cupool_stream streams[TURN_STREAMS];
    CUevent event;
    NATIVE(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (int i = 0; i < TURN_STREAMS; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
    uint64_t random = 1;
    uint64_t most_live = 0;
    for (uint32_t most_bytes = 12 * MIB; most_bytes <= 48 * MIB; most_bytes *= 2) {
        for (int turn = 0; turn < 4 * TURN_STREAMS; turn++) {
            cupool_stream stream = streams[turn % TURN_STREAMS];
            uint64_t live = take_stalled_turn(rig, stream, most_bytes, &random);
            most_live = live > most_live ? live : most_live;
            NATIVE(cuEventRecord(event, native_of(stream)));
            NATIVE(cuStreamWaitEvent(native_of(streams[(turn + 1) % TURN_STREAMS]), event, 0));
        }
        CHECK(stats_of(rig->pool).peak_reserved_bytes <= most_live / 2 * 3);
    }
    open_gate();
    NATIVE(cuEventDestroy(event));
    for (int i = 0; i < TURN_STREAMS; i++)
        OK(cupool_release(streams[i]));
}

GPU_TEST(stealing, a_stream_runs_while_five_others_are_stalled_with_their_memory_free) {
    need_cache(rig);
    cupool_stream streams[6];
    for (int i = 0; i < 6; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
        if (i < 5)
            hold(native_of(streams[i]));
        cupool_ptr ptr = raw_on(rig, streams[i], 200 * MIB);
        set_bytes(ptr, 1, KIB, streams[i]);
        OK(cupool_free(ptr, 0));
    }
    NATIVE(cuStreamSynchronize(native_of(streams[5])));
    CHECK(!gate_is_open());
    open_gate();
    for (int i = 0; i < 6; i++)
        OK(cupool_release(streams[i]));
}

GPU_TEST(stealing, a_borrowed_stream_for_each_request_leaves_a_bounded_amount) {
    need_cache(rig);
    Subject subject = start(rig);
    for (int named = 0; named < 2; named++) {
        subject_open(&subject, rig_subject_kind());
        for (uint32_t i = 0; i < 400; i++)
            load_request(&subject, i, named);
        /* Before CUDA 12.5 the GPU cannot be fenced, and only a wait brings the memory back. */
        CHECK(subject_peak_reserved(&subject) <= (named                     ? 64 * MIB
                                                  : has_context_events(rig) ? 128 * MIB
                                                                            : 576 * MIB));
        subject_close(&subject);
    }
    stop(&subject);
}

static void churn(const Rig *rig, cupool_stream stream, uint64_t bytes, int times) {
    while (times--)
        OK(cupool_free(raw_on(rig, stream, bytes), stream));
}

GPU_TEST(stealing, a_stream_that_keeps_coming_back_keeps_its_chunks) {
    need_driver_pool();
    need_simulator();
    need_cache(rig);
    churn(rig, rig->a, 100 * MIB, 2);
    uint64_t calls = driver_allocations();
    churn(rig, rig->a, 100 * MIB, 100);
    EQUAL(driver_allocations(), calls);

    /* Once the pool has grown by much, what it has learned no longer counts. */
    churn(rig, rig->b, 200 * MIB, 1);
    cupool_ptr ptr = raw_on(rig, rig->a, 300 * MIB);
    OK(cupool_free(ptr, rig->a));
    CHECK(!driver_knows(ptr));
}

GPU_TEST(stealing, streams_that_alternate_keep_their_small_heaps) {
    need_simulator();
    need_cache(rig);
    uint64_t calls = 0;
    for (int turn = 0; turn < 100; turn++) {
        calls = turn == 10 ? driver_allocations() : calls;
        churn(rig, turn % 2 ? rig->a : rig->b, turn % 4 < 2 ? KIB : MIB, 1);
    }
    EQUAL(driver_allocations(), calls);
}

/* An expandable pool grows in steps. */
static bool has_reserved(const Rig *rig, uint64_t bytes) {
    return stats_of(rig->pool).reserved_bytes - bytes <= (is_expandable(rig) ? bytes / 8 : 0);
}

GPU_TEST(stealing, a_growing_stream_gets_what_another_has_finished_with_unasked) {
    need_cache(rig);
    uint64_t bytes = 64 * MIB;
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

/* Each stream reads its block long after it has been freed, so one that took the block without
 * waiting would change what that read finds. */
static void check_stalled_streams(Rig *rig, uint32_t ownership) {
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = 256 * MIB});
    cupool_stream streams[STALLED];
    CUstream natives[STALLED];
    CUdeviceptr copies;
    NATIVE(cuMemAlloc(&copies, STALLED));
    for (int i = 0; i < STALLED; i++) {
        OK(cupool_stream_wrap(rig->device, natives[i] = new_native_stream(), ownership, 0,
                              &streams[i]));
        cupool_ptr ptr = raw_on(rig, streams[i], 64 * MIB);
        set_bytes(ptr, (uint8_t)(i + 1), KIB, streams[i]);
        if (i < STALLED / 2)
            hold(natives[i]);
        NATIVE(cuMemcpyAsync(copies + (unsigned)i, ptr, 1, natives[i]));
        OK(cupool_free(ptr, 0));
    }
    /* Beside the cap there are the hole that passed it, and what a step of growth adds. */
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= (256 + 2 * 64) * MIB && !gate_is_open());
    open_gate();
    NATIVE(cuCtxSynchronize());
    for (int i = 0; i < STALLED; i++) {
        CHECK(has_bytes(copies + (unsigned)i, (uint8_t)(i + 1), 1, rig->a));
        OK(cupool_release(streams[i]));
        if (ownership == CUPOOL_BORROWED)
            NATIVE(cuStreamDestroy(natives[i]));
    }
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuMemFree(copies));
}

GPU_TEST(stealing, past_the_cap_a_stream_waits_on_the_gpu_for_anothers_hole) {
    need_cache(rig);
    check_stalled_streams(rig, CUPOOL_OWNED);
}

GPU_TEST(stealing, past_the_cap_a_stream_waits_on_the_gpu_for_a_borrowed_streams_hole) {
    need_cache(rig);
    need_context_events(rig);
    check_stalled_streams(rig, CUPOOL_BORROWED);
}

/* Queues a read of the block's last byte on the rig's second stream, which is stalled. */
static CUdeviceptr read_late(Rig *rig, cupool_ptr ptr, uint64_t bytes, cupool_stream writer) {
    CUdeviceptr copy;
    NATIVE(cuMemAlloc(&copy, 1));
    set_bytes(ptr + bytes - 1, 7, 1, writer);
    NATIVE(cuStreamSynchronize(native_of(writer)));
    hold(native_of(rig->b));
    NATIVE(cuMemcpyAsync(copy, ptr + bytes - 1, 1, native_of(rig->b)));
    return copy;
}

/* A third stream fills a new block, and then the late read must still find its byte. */
static void check_read_survives(Rig *rig, CUdeviceptr copy, uint64_t bytes) {
    cupool_stream third;
    cupool_pool_options patient = {.struct_size = sizeof patient, .max_queued_bytes = UINT64_MAX};
    OK(cupool_pool_configure(rig->pool, &patient));
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &third));
    cupool_ptr ptr = raw_on(rig, third, bytes);
    set_bytes(ptr + bytes - 1, 9, 1, third);
    NATIVE(cuStreamSynchronize(native_of(third)));
    open_gate();
    CHECK(has_bytes(copy, 7, 1, rig->b));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(third));
    NATIVE(cuMemFree(copy));
}

GPU_TEST(stealing, the_rest_of_a_hole_waits_as_the_hole_did) {
    need_cache(rig);
    cupool_ptr ptr = raw_on(rig, rig->b, 64 * MIB);
    CUdeviceptr copy = read_late(rig, ptr, 64 * MIB, rig->b);
    OK(cupool_free(ptr, 0));
    ptr = raw_on(rig, rig->b, 16 * MIB);
    check_read_survives(rig, copy, 48 * MIB);
    OK(cupool_free(ptr, 0));
}

GPU_TEST(stealing, what_is_left_of_a_stolen_hole_waits_for_the_thief) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = MIB});
    cupool_ptr ptr = raw_on(rig, rig->b, 64 * MIB);
    CUdeviceptr copy = read_late(rig, ptr, 64 * MIB, rig->b);
    OK(cupool_free(ptr, 0));
    cupool_ptr stolen = raw_on(rig, rig->a, 16 * MIB);
    EQUAL(stolen, ptr);
    check_read_survives(rig, copy, 48 * MIB);
    OK(cupool_free(stolen, 0));
}

GPU_TEST(stealing, a_block_that_its_stream_has_taken_back_goes_to_no_other_before_the_wait) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = MIB});
    cupool_ptr ptr = raw_on(rig, rig->a, 64 * MIB);
    CUdeviceptr copy = read_late(rig, ptr, 64 * MIB, rig->a);
    OK(cupool_free(ptr, rig->b));
    OK(cupool_stream_synchronize(rig->a));
    cupool_ptr again = raw_on(rig, rig->a, 16 * MIB);
    EQUAL(again, ptr);
    check_read_survives(rig, copy, 48 * MIB);
    OK(cupool_free(again, 0));
}

static struct {
    Rig *rig;
    cupool_stream stream;
    cupool_ptr block;
} rival;

static void use_again(void *unused, int index) {
    (void)unused;
    (void)index;
    rival.block = raw_on(rival.rig, rival.stream, 3 * MIB);
    OK(cupool_free(rival.block, 0));
}

static void use_again_on_a_thread(void) {
    on_threads(1, use_again, NULL);
}

/* Near its cap a pool does not fence the GPU, so the thief has to record an event of its own. */
static void use_pool_near_its_cap(Rig *rig) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE,
                                             .max_queued_bytes = MIB,
                                             .max_reserved_bytes = 32 * MIB});
}

static void race_for_a_hole(Rig *rig) {
    rival.block = 0;
    use_pool_near_its_cap(rig);
    CUstream native = new_native_stream();
    rival.rig = rig;
    rival.stream = borrow(rig, native, 0);
    cupool_ptr blocks[] = {raw_on(rig, rival.stream, 3 * MIB), raw_on(rig, rival.stream, 3 * MIB)};
    hold(native);
    OK(cupool_free(blocks[0], rival.stream));
    OK(cupool_free(blocks[1], rival.stream));
    OK(cupool_free(raw_on(rig, rival.stream, 3 * MIB), 0));
    cu.sim->before("cuStreamWaitEvent", use_again_on_a_thread);
    cupool_ptr stolen = raw_on(rig, rig->b, 3 * MIB);
    CHECK(rival.block && stolen != rival.block);
    open_gate();
    OK(cupool_free(stolen, 0));
    OK(cupool_release(rival.stream));
    NATIVE(cuStreamDestroy(native));
}

/* One round does not always meet the race, so there are several. */
GPU_TEST(stealing, a_hole_that_is_used_again_after_the_thiefs_event_stays_where_it_is) {
    need_simulator();
    need_cache(rig);
    need_context_events(rig);
    for (int round = 0; round < 12; round++)
        race_for_a_hole(rig);
}

GPU_TEST(stealing, a_thief_does_not_go_by_an_old_fence_on_the_gpu) {
    need_cache(rig);
    need_context_events(rig);
    CUstream native = new_native_stream();
    cupool_stream donor = borrow(rig, native, 0);
    OK(cupool_free(raw_on(rig, donor, 64 * MIB), 0));
    OK(cupool_free(raw_on(rig, rig->b, 64 * MIB), 0));
    NATIVE(cuCtxSynchronize());
    use_pool_near_its_cap(rig);
    cupool_ptr ptr = raw_on(rig, donor, 16 * MIB);
    hold(native);
    OK(cupool_free(ptr, 0));
    EQUAL(raw_on(rig, rig->b, 16 * MIB), ptr);
    open_gate_soon();
    OK(cupool_stream_synchronize(rig->b));
    CHECK(gate_is_open());
    OK(cupool_free(ptr, 0));
    OK(cupool_release(donor));
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(stealing, a_shortage_gets_memory_that_is_queued_behind_a_newer_block_of_another_pool) {
    need_cache(rig);
    cupool_pool_options options = {.struct_size = sizeof options,
                                   .flags = CUPOOL_POOL_EXPANDABLE,
                                   .max_reserved_bytes = 64 * MIB};
    use_pool_with(rig, options);
    cupool_pool pinned = pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, 0);
    cupool_ptr newer;
    OK(cupool_alloc(pinned, KIB, stream, &newer));
    cupool_ptr older = raw_on(rig, stream, 60 * MIB);
    hold(native);
    OK(cupool_free(older, stream));
    OK(cupool_free(newer, 0));
    options.max_idle_bytes = CUPOOL_KEEP_NONE;
    OK(cupool_pool_configure(rig->pool, &options));
    open_gate();
    OK(cupool_free(raw_on(rig, rig->b, 60 * MIB), 0));
    OK(cupool_pool_trim(pinned, 0));
    OK(cupool_release(pinned));
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(native));
}

/* Each has records in the host's memory, however little it has freed. */
GPU_TEST(stealing, dead_streams_with_tiny_blocks_do_not_pile_up) {
    need_simulator();
    need_cache(rig);
    for (int i = 0; i < 12000; i++) {
        CUstream native = new_native_stream();
        cupool_stream stream = borrow(rig, native, 0);
        OK(cupool_free(raw_on(rig, stream, KIB), 0));
        OK(cupool_release(stream));
        NATIVE(cuStreamDestroy(native));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 64 * MIB);
}

GPU_TEST(stealing, an_event_that_has_finished_vouches_only_for_what_came_before_it) {
    need_cache(rig);
    cupool_event event;
    OK(cupool_event_create(rig->device, 0, &event));
    cupool_ptr ptr = raw_on(rig, rig->b, 64 * MIB);
    OK(cupool_event_record(event, rig->b));
    CUdeviceptr copy = read_late(rig, ptr, 64 * MIB, rig->b);
    OK(cupool_free(ptr, 0));
    OK(cupool_event_synchronize(event));
    /* Once the caller has the native event, it may stand for any stream's work. */
    void *native;
    OK(cupool_event_record(event, rig->b));
    OK(cupool_event_get_native(event, &native));
    NATIVE(cuEventRecord(native, native_of(rig->a)));
    OK(cupool_event_synchronize(event));
    check_read_survives(rig, copy, 64 * MIB);
    OK(cupool_release(event));
}

GPU_TEST(stealing, a_new_chunk_of_a_busy_stream_goes_to_no_other) {
    need_driver_pool();
    need_cache(rig);
    cupool_ptr first = raw_on(rig, rig->a, 64 * MIB);
    hold(native_of(rig->b));
    cupool_ptr second = raw_on(rig, rig->b, 16 * MIB);
    cupool_ptr third = raw_on(rig, rig->a, 16 * MIB);
    CHECK(third - second >= 64 * MIB);
    OK(cupool_fill(third, 1, 1, KIB, rig->a, CUPOOL_COPY_WAIT));
    open_gate();
    OK(cupool_free(first, 0));
    OK(cupool_free(second, 0));
    OK(cupool_free(third, 0));
}

GPU_TEST(stealing, under_a_framework_no_stream_is_made_to_wait_by_default) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_UNMARKED_STREAMS});
    uint64_t bytes = info_of(rig->pool).max_queued_bytes / 2;
    cupool_ptr blocks[4];
    hold(native_of(rig->b));
    for (int i = 0; i < 4; i++) {
        blocks[i] = raw_on(rig, rig->a, bytes);
        OK(cupool_pointer_mark_used(blocks[i], rig->b));
        OK(cupool_free(blocks[i], 0));
    }
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    EQUAL(stats_of(rig->pool).queued_bytes, 4 * bytes);
    open_gate();
}

GPU_TEST(stealing, a_shortage_waits_only_for_the_oldest_stream_that_will_serve) {
    need_cache(rig);
    use_pool_with(rig,
                  (cupool_pool_options){.max_queued_bytes = UINT64_MAX, .max_reserved_bytes = GIB});
    cupool_stream idle;
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &idle));
    cupool_ptr blocks[] = {raw_on(rig, rig->a, 400 * MIB), raw_on(rig, idle, 200 * MIB),
                           raw_on(rig, idle, MIB), raw_on(rig, idle, 200 * MIB)};
    hold(native_of(rig->a));
    OK(cupool_free(blocks[0], 0));
    OK(cupool_free(blocks[1], 0));
    OK(cupool_free(blocks[3], 0));
    OK(cupool_free(raw_on(rig, rig->b, 350 * MIB), 0));
    CHECK(!gate_is_open());
    open_gate_soon();
    OK(cupool_free(raw_on(rig, rig->b, 700 * MIB), 0));
    CHECK(gate_is_open() && stats_of(rig->pool).peak_reserved_bytes <= GIB);
    OK(cupool_free(blocks[2], 0));
    OK(cupool_release(idle));
}

GPU_TEST(stealing, the_caches_of_released_streams_spoil_no_announced_capture) {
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
    uint64_t bytes = 64 * MIB;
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

GPU_TEST(stealing, asking_a_stream_for_its_memory_leaves_its_capture_valid) {
    ask_a_capturing_stream(rig, false);
}

GPU_TEST(stealing, a_capture_that_begins_just_as_its_stream_is_asked_stays_valid) {
    need_simulator();
    ask_a_capturing_stream(rig, true);
}

/* ---- Blocks that are freed on another stream ---- */

GPU_TEST(stealing, small_frees_on_another_stream_share_fences_and_all_come_back) {
    need_simulator();
    need_cache(rig);
    uint64_t records = cu.sim->calls("cuEventRecord");
    for (int i = 0; i < 1600; i++)
        OK(cupool_free(raw_on(rig, rig->a, 64 * KIB), rig->b));
    CHECK(cu.sim->calls("cuEventRecord") - records <= 200);
    EQUAL(stats_of(rig->pool).reserved_bytes, (is_expandable(rig) ? 2 : 32) * MIB);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

/* ---- Many holes and graphs ---- */

static uint64_t driver_calls(void) {
    return driver_allocations() + cu.sim->calls("cuEventRecord") + cu.sim->calls("cuMemUnmap") +
           cu.sim->calls("cuMemFreeAsync");
}

GPU_TEST(stealing, steps_among_holes_or_graphs_call_the_driver_no_more_for_there_being_many) {
    need_simulator();
    need_cache(rig);
    Subject subject = start(rig);
    for (int graphs = 0; graphs < 2; graphs++) {
        uint64_t calls[2];
        for (int many = 0; many < 2; many++) {
            subject_open(&subject, rig_subject_kind());
            calls[many] = driver_calls();
            (graphs ? load_graphs : load_holes)(&subject, 200, many ? 2000 : 100);
            calls[many] = driver_calls() - calls[many];
            CHECK(!graphs || subject_peak_reserved(&subject) <= 32 * MIB);
            subject_close(&subject);
        }
        CHECK(calls[1] <= calls[0] + calls[0] / 10 + 10);
    }
    stop(&subject);
}

GPU_TEST(stealing, memory_that_was_reused_does_not_count_towards_max_idle_bytes) {
    need_simulator();
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_idle_bytes = 256 * MIB});
    OK(cupool_free(raw_on(rig, rig->a, 256 * MIB), 0));
    cupool_ptr reused = raw_on(rig, rig->a, 256 * MIB);
    uint64_t calls = 0;
    for (int i = 0; i < 50; i++) {
        calls = i == 1 ? driver_calls() : calls;
        OK(cupool_free(raw_on(rig, rig->b, 128 * MIB), 0));
    }
    EQUAL(driver_calls(), calls);
    OK(cupool_free(reused, 0));
}
