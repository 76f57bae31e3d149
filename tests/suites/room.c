/* A pool on one stream needs no more of a device than the driver's own would. */
#include "loads/packing.h"
#include "random.h"
#include "rig.h"

static bool another_library_gets(uint64_t bytes) {
    CUdeviceptr ptr;
    native_enter();
    bool got = !cu.cuMemAlloc(&ptr, bytes) && !cu.cuMemFree(ptr);
    native_leave();
    return got;
}

GPU_TEST(room, a_block_that_stays_does_not_pin_a_large_temporary) {
    CUdeviceptr ballast = leave_room(8 * GIB);
    uint64_t room = free_bytes(rig);
    const uint64_t kept_sizes[] = {KIB, MIB, 20 * MIB};
    for (int i = 0; i < 3; i++) {
        use_pool_with(rig, (cupool_pool_options){0});
        OK(cupool_free(raw_on(rig, rig->a, room / 100 * 55), 0));
        cupool_ptr kept = raw_on(rig, rig->a, kept_sizes[i]);
        OK(cupool_free(raw_on(rig, rig->a, room / 100 * 60), 0));
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(stats_of(rig->pool).reserved_bytes <= (i < 2 ? 32 : 96) * MIB);
        OK(cupool_free(kept, 0));
        OK(cupool_pool_trim(rig->pool, 0));
    }
    drop_ballast(ballast);
}

/* cuBLAS keeps such a workspace for each stream that PyTorch multiplies on. */
GPU_TEST(room, a_block_of_one_driver_step_pins_only_that) {
    need_driver_pool();
    need_cache(rig);
    cupool_ptr workspace = raw_on(rig, rig->a, 32 * MIB);
    OK(cupool_free(raw_on(rig, rig->a, 24 * MIB), 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 32 * MIB);
    OK(cupool_free(workspace, 0));
}

GPU_TEST(room, a_huge_block_is_reused_only_by_one_of_about_its_size) {
    need_driver_pool();
    need_cache(rig);
    CUdeviceptr ballast = leave_room(8 * GIB);
    cupool_alloc_options aligned = {.struct_size = sizeof aligned, .alignment = 2 * MIB};
    cupool_ptr first = raw_on(rig, rig->a, GIB);
    cupool_ptr ptr;
    OK(cupool_free(first, 0));
    OK(cupool_alloc_ex(rig->pool, GIB - 8 * MIB, rig->a, &aligned, &ptr));
    CHECK(ptr % (2 * MIB) == 0 && ptr - first < 2 * MIB);
    CHECK(block_at(ptr + GIB - 8 * MIB - 1).base == ptr &&
          block_at(ptr).given_bytes > GIB - 2 * MIB);
    OK(cupool_free(ptr, 0));
    ptr = raw_on(rig, rig->a, GIB / 2);
    EQUAL(block_at(ptr).given_bytes, GIB / 2);
    OK(cupool_free(ptr, 0));
    drop_ballast(ballast);
}

/* The benchmark runs these two on a real GPU, where they take too long for a test. */

GPU_TEST(room, equal_blocks_of_any_size_fill_the_device) {
    need_simulator();
    need_cache(rig);
    native_enter();
    Subject subject = subject_start(rig->device);
    for (uint64_t bytes = MIB; bytes <= GIB; bytes += bytes / 10 * 7) {
        /* The smaller the blocks, the smaller the room, since each is slow to simulate. */
        CUdeviceptr ballast = ballast_take(1024 * bytes);
        uint64_t room = free_on_device();
        double most = (double)(room - room % bytes) / (double)room;
        CHECK(load_fill(&subject, rig_subject_kind(), bytes) >= 0.96 * most);
        ballast_drop(ballast);
    }
    CHECK(load_fill(&subject, rig_subject_kind(), 33 * MIB) >= 0.98);
    subject_stop(&subject);
    native_leave();
}

/* Replays a trace in the driver's pool with room to spare, and then in cupool's with 8% more room
 * than that one reserved. */
static void check_fits_beside_the_driver(Subject *subject, Trace trace) {
    subject_open(subject, BARE_DRIVER);
    Lane lane = lane_open(subject, false);
    CHECK(load_replay(subject, &trace, lane, false));
    uint64_t reserved = subject_peak_reserved(subject);
    lane_close(lane, false);
    subject_close(subject);
    CHECK(load_fits(subject, rig_subject_kind(), &trace, reserved / 100 * 108));
    trace_free(&trace);
}

GPU_TEST(room, loads_finish_in_little_more_room_than_the_drivers_pool_needs) {
    need_simulator();
    need_cache(rig);
    native_enter();
    Subject subject = subject_start(rig->device);
    Trace trace;
    CHECK(trace_read("../bench/traces/resnet50_train.csv.gz", &trace));
    /* The driver's pool needs 1.27 times this trace's peak, and is slow to simulate. */
    CHECK(load_fits(&subject, rig_subject_kind(), &trace, trace.peak_bytes / 10 * 12));
    trace_free(&trace);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        check_fits_beside_the_driver(&subject,
                                     trace_of_random_blocks(seed, 64 * MIB, 4 * GIB, 600));
        check_fits_beside_the_driver(&subject, trace_of_random_blocks(seed, GIB, 8 * GIB, 100));
        check_fits_beside_the_driver(&subject, trace_of_random_blocks(seed, 4 * GIB, 10 * GIB, 50));
    }
    const uint64_t kept_sizes[] = {4 * KIB, MIB, 20 * MIB};
    for (int i = 0; i < 3; i++)
        check_fits_beside_the_driver(&subject,
                                     trace_of_growing_cache(128 * MIB, kept_sizes[i], 30));
    subject_stop(&subject);
    native_leave();
}

/* ---- Neighbours ---- */

GPU_TEST(room, a_failed_allocation_leaves_the_device_as_free_as_it_was) {
    CUdeviceptr ballast = leave_room(8 * GIB);
    cupool_ptr live = raw_on(rig, rig->a, 2 * GIB);
    cupool_ptr ptr;
    OK(cupool_stream_synchronize(rig->a));
    uint64_t before = free_bytes(rig);
    FAILS(cupool_alloc(rig->pool, 7 * GIB, rig->a, &ptr), OUT_OF_MEMORY,
          "no room for 7516192768 bytes (7 GiB): it has 2 GiB live in 1 blocks");
    CHECK(strstr(cupool_last_error(), "does not fit beside the live blocks"));
    CHECK(free_bytes(rig) + 4 * MIB >= before);
    FAILS(cupool_alloc(rig->pool, 8 * GIB + GIB / 2, rig->a, &ptr), OUT_OF_MEMORY, "(8.50 GiB)");
    CHECK(strstr(cupool_last_error(), "even if cupool held nothing"));
    CHECK(free_bytes(rig) + 4 * MIB >= before);
    OK(cupool_free(live, 0));
    drop_ballast(ballast);
}

GPU_TEST(room, a_request_that_cannot_fit_leaves_other_streams_their_caches) {
    need_cache(rig);
    CUdeviceptr ballast = leave_room(8 * GIB);
    cupool_ptr live = raw_on(rig, rig->a, 4 * GIB);
    cupool_ptr cached = raw_on(rig, rig->b, 2 * GIB);
    cupool_ptr ptr;
    OK(cupool_free(cached, 0));
    /* Once with the other stream idle, and once with it stalled. */
    NATIVE(cuStreamSynchronize(native_of(rig->b)));
    FAILS(cupool_alloc(rig->pool, 6 * GIB, rig->a, &ptr), OUT_OF_MEMORY, "no room");
    CHECK(driver_knows(cached));
    OK(cupool_free(raw_on(rig, rig->b, 2 * GIB), 0));
    hold(native_of(rig->b));
    FAILS(cupool_alloc(rig->pool, 6 * GIB, rig->a, &ptr), OUT_OF_MEMORY, "no room");
    CHECK(driver_knows(cached));
    /* It does take them, and waits, when that helps. */
    open_gate_soon();
    OK(cupool_free(raw_on(rig, rig->a, 3 * GIB), 0));
    OK(cupool_free(live, 0));
    drop_ballast(ballast);
}

GPU_TEST(room, a_free_that_is_queued_in_a_borrowed_pool_makes_room) {
    CUdeviceptr ballast = leave_room(4 * GIB);
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemoryPool native;
    cupool_pool borrowed;
    cupool_ptr ptr;
    NATIVE(cuMemPoolCreate(&native, &props));
    OK(cupool_pool_wrap(rig->device, native, CUPOOL_BORROWED, NULL, &borrowed));
    OK(cupool_alloc(borrowed, 3 * GIB, rig->b, &ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_free(raw_on(rig, rig->a, 2 * GIB), 0));
    OK(cupool_pool_trim(borrowed, 0));
    OK(cupool_release(borrowed));
    NATIVE(cuCtxSynchronize());
    NATIVE(cuMemPoolDestroy(native));
    drop_ballast(ballast);
}

GPU_TEST(room, after_a_sync_on_a_crowded_device_another_library_can_have_the_idle_memory) {
    need_driver_pool();
    CUdeviceptr ballast = leave_room(4 * GIB);
    cupool_ptr blocks[100];
    for (int count = 1; count <= 100; count *= 100) {
        for (int i = 0; i < count; i++)
            blocks[i] = raw_on(rig, rig->a, 3 * GIB / (uint64_t)count);
        for (int i = 0; i < count; i++)
            OK(cupool_free(blocks[i], 0));
        OK(cupool_stream_synchronize(rig->a));
        CHECK(another_library_gets(3 * GIB));
    }
    drop_ballast(ballast);
}

static void wait_in_one_way(const Rig *rig, int way, cupool_event event, cupool_ptr small) {
    uint8_t byte;
    uint32_t done = 0;
    OK(cupool_event_record(event, rig->a));
    while (way == 0 && !done)
        OK(cupool_stream_query(rig->a, &done));
    while (way == 1 && !done)
        OK(cupool_event_query(event, &done));
    if (way == 2)
        OK(cupool_event_synchronize(event));
    if (way == 3)
        OK(cupool_copy(HOST(&byte), small, 1, rig->a, 0));
    if (way == 4)
        OK(cupool_fill(small, 0, 1, 1, rig->a, CUPOOL_COPY_WAIT));
    char text[8];
    uint64_t shown;
    if (way == 5)
        OK(cupool_format(small, 1, CUPOOL_TYPE_UINT8, rig->a, text, sizeof text, &shown));
}

GPU_TEST(room, every_other_way_of_waiting_does_the_same) {
    need_driver_pool();
    CUdeviceptr ballast = leave_room(4 * GIB);
    cupool_event event;
    cupool_ptr small = raw_on(rig, rig->a, 1);
    OK(cupool_event_create(rig->device, 0, &event));
    for (int way = 0; way < 12; way++) {
        OK(cupool_free(raw_on(rig, rig->a, 3 * GIB), way % 2 ? rig->a : 0));
        wait_in_one_way(rig, way / 2, event, small);
        CHECK(another_library_gets(3 * GIB));
    }
    OK(cupool_free(small, 0));
    OK(cupool_release(event));
    drop_ballast(ballast);
}

GPU_TEST(room, those_ways_leave_a_cache_that_is_small_beside_the_free_memory) {
    need_cache(rig);
    CUdeviceptr ballast = leave_room(4 * GIB);
    cupool_event event;
    cupool_ptr small = raw_on(rig, rig->a, 1);
    cupool_ptr ptr = raw_on(rig, rig->a, 100 * MIB);
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_free(ptr, 0));
    for (int way = 0; way < 6; way++)
        wait_in_one_way(rig, way, event, small);
    CHECK(driver_knows(ptr));
    OK(cupool_free(small, 0));
    OK(cupool_release(event));
    drop_ballast(ballast);
}

GPU_TEST(room, those_ways_spoil_no_capture_that_cupool_cannot_see) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_UNMARKED_STREAMS});
    CUdeviceptr ballast = leave_room(4 * GIB);
    CUstream unseen = new_native_stream();
    cupool_event event;
    cupool_ptr small = raw_on(rig, rig->a, 1);
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_free(raw_on(rig, rig->a, 3 * GIB), 0));
    capture_begin(unseen);
    for (int way = 0; way < 6; way++)
        wait_in_one_way(rig, way, event, small);
    NATIVE(cuGraphDestroy(capture_end(unseen, 0)));
    NATIVE(cuStreamDestroy(unseen));
    OK(cupool_free(small, 0));
    OK(cupool_release(event));
    drop_ballast(ballast);
}

GPU_TEST(room, with_room_to_spare_a_sync_leaves_a_heap_its_segments) {
    need_cache(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 100 * MIB);
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(driver_knows(ptr));
}

GPU_TEST(room, max_idle_bytes_bounds_all_streams_together_after_native_syncs) {
    use_pool_with(rig, (cupool_pool_options){.max_idle_bytes = 256 * MIB});
    cupool_stream streams[8];
    cupool_ptr kept[8];
    cupool_ptr blocks[8][4];
    /* Each heap stays more than half full, so that only the cap makes it give anything back. */
    for (int i = 0; i < 8; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
        kept[i] = raw_on(rig, streams[i], 320 * MIB);
        for (int j = 0; j < 4; j++)
            blocks[i][j] = raw_on(rig, streams[i], 64 * MIB);
        for (int j = 0; j < 4; j++)
            OK(cupool_free(blocks[i][j], streams[i]));
    }
    NATIVE(cuCtxSynchronize());
    CHECK(stats_of(rig->pool).idle_bytes <= 256 * MIB);
    for (int i = 0; i < 8; i++) {
        OK(cupool_free(kept[i], 0));
        OK(cupool_release(streams[i]));
    }
}

/* ---- A cap on reserved bytes ---- */

ANY_TEST(room, a_pool_never_reserves_more_than_its_cap_and_can_use_most_of_it) {
    use_pool_with(rig, (cupool_pool_options){.max_reserved_bytes = 512 * MIB});
    EQUAL(info_of(rig->pool).max_reserved_bytes, 512 * MIB);
    cupool_ptr ptr;
    for (uint64_t bytes = 20 * MIB; bytes <= 460 * MIB; bytes += 55 * MIB) {
        OK(cupool_free(raw_on(rig, bytes % 2 ? rig->a : rig->b, bytes), 0));
        OK(cupool_free(raw_on(rig, rig->a, KIB), 0));
    }
    cupool_ptr kept = raw_on(rig, rig->a, 300 * MIB);
    FAILS(cupool_alloc(rig->pool, 300 * MIB, rig->b, &ptr), OUT_OF_MEMORY, "max_reserved_bytes");
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 512 * MIB);

    cupool_pool_options wider = {.struct_size = sizeof wider, .max_reserved_bytes = GIB};
    OK(cupool_pool_configure(rig->pool, &wider));
    OK(cupool_free(raw_on(rig, rig->b, 300 * MIB), 0));
    OK(cupool_free(kept, 0));
}

GPU_TEST(room, random_work_on_borrowed_streams_leaves_a_pool_under_its_cap_after_every_call) {
    use_pool_with(rig, (cupool_pool_options){.max_reserved_bytes = 4 * GIB});
    CUstream natives[6];
    cupool_stream streams[6];
    cupool_ptr blocks[120] = {0};
    uint64_t seed = 1;
    for (int i = 0; i < 6; i++)
        streams[i] = borrow(rig, natives[i] = new_native_stream(), 0);
    for (int step = 0; step < 1000; step++) {
        uint32_t at = random_below(&seed, 120);
        uint64_t most_kib = random_below(&seed, 3) ? 48 * KIB : 400 * KIB;
        if (blocks[at]) {
            set_bytes(blocks[at], 1, 64, streams[at % 6]);
            OK(cupool_free(blocks[at], step % 2 ? streams[random_below(&seed, 6)] : 0));
            blocks[at] = 0;
        } else {
            uint64_t bytes = (1 + random_below(&seed, (uint32_t)most_kib)) * KIB;
            cupool_status status = cupool_alloc(rig->pool, bytes, streams[at % 6], &blocks[at]);
            CHECK(status == CUPOOL_OK || status == CUPOOL_ERROR_OUT_OF_MEMORY);
        }
        CHECK(stats_of(rig->pool).reserved_bytes <= 4 * GIB);
    }
    for (int i = 0; i < 120; i++)
        OK(cupool_free(blocks[i], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    for (int i = 0; i < 6; i++) {
        OK(cupool_release(streams[i]));
        NATIVE(cuStreamDestroy(natives[i]));
    }
}

/* The driver's pool has enough unused, but in pieces, so it grows past the cap when it is asked. */
GPU_TEST(room, at_its_cap_a_pool_waits_for_a_hole_that_fits) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.max_reserved_bytes = 2 * GIB});
    cupool_ptr small = raw_on(rig, rig->a, 9 * MIB);
    cupool_ptr large = raw_on(rig, rig->a, 22 * MIB);
    cupool_ptr blocks[128] = {0};
    int count = 0;
    while (!cupool_alloc(rig->pool, 20 * MIB, rig->b, &blocks[count]))
        count++;
    for (int at = count - 9; at < count; at += 6) {
        OK(cupool_free(blocks[at], 0));
        blocks[at] = 0;
    }
    OK(cupool_pool_trim(rig->pool, 0));
    hold(native_of(rig->a));
    OK(cupool_free(large, 0));
    open_gate_soon();
    OK(cupool_free(raw_on(rig, rig->b, 22 * MIB), 0));
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_free(small, 0));
    while (count)
        OK(cupool_free(blocks[--count], 0));
}

GPU_TEST(room, lowering_the_cap_gives_back_what_is_idle) {
    OK(cupool_free(raw_on(rig, rig->a, GIB), 0));
    cupool_pool_options capped = {.struct_size = sizeof capped, .max_reserved_bytes = 256 * MIB};
    cupool_ptr ptr;
    OK(cupool_pool_configure(rig->pool, &capped));
    CHECK(stats_of(rig->pool).reserved_bytes <= 256 * MIB);
    FAILS(cupool_alloc(rig->pool, GIB, rig->a, &ptr), OUT_OF_MEMORY, "max_reserved_bytes");
}

GPU_TEST(room, a_default_pool_that_is_fragmented_names_the_kind_that_would_not_be) {
    need_driver_pool();
    need_cache(rig);
    CUdeviceptr ballast = leave_room(GIB);
    static cupool_ptr blocks[4096];
    cupool_ptr ptr;
    int count = 0;
    while (!cupool_alloc(rig->pool, MIB, rig->a, &blocks[count]))
        count++;
    for (int i = 0; i < count; i++)
        if (i % 8)
            OK(cupool_free(blocks[i], 0));
    FAILS(cupool_alloc(rig->pool, 200 * MIB, rig->a, &ptr), OUT_OF_MEMORY,
          "an expandable pool would");
    for (int i = 0; i < count; i += 8)
        OK(cupool_free(blocks[i], 0));
    drop_ballast(ballast);
}

Test(room, a_preference_makes_default_pools_expandable_unless_they_exist,
     ALONE("changes defaults")) {
    need_simulator();
    CHECK(native_start());
    cupool_device devices[2];
    cupool_pool pools[2];
    for (int i = 0; i < 2; i++) {
        OK(cupool_device_open(i, &devices[i]));
        OK(cupool_device_default_pool(devices[i], &pools[i]));
        OK(cupool_prefer_expandable());
    }
    EQUAL(info_of(pools[0]).flags & CUPOOL_POOL_EXPANDABLE, rig_pool_flags());
    CHECK(info_of(pools[1]).flags & CUPOOL_POOL_EXPANDABLE);
    for (int i = 0; i < 2; i++) {
        OK(cupool_release(pools[i]));
        OK(cupool_release(devices[i]));
    }
}
