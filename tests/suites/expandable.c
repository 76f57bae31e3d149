/* Expandable pools. With CUPOOL_EXPANDABLE=1 the other suites run on one too. */
#include "loads/packing.h"
#include "rig.h"

#include <stdlib.h>

/* ---- Making one ---- */

ANY_TEST(expandable, a_setting_that_cannot_go_with_it_is_refused_by_name) {
    const struct {
        uint32_t flags, memory;
        const char *name;
    } others[] = {{CUPOOL_POOL_PLAIN, 0, "CUPOOL_POOL_PLAIN"},
                  {CUPOOL_POOL_LOCKED, 0, "CUPOOL_POOL_LOCKED"},
                  {0, CUPOOL_MEMORY_HOST, "CUPOOL_MEMORY_HOST"},
                  {0, CUPOOL_MEMORY_PINNED, "CUPOOL_MEMORY_PINNED"},
                  {0, CUPOOL_MEMORY_MANAGED, "CUPOOL_MEMORY_MANAGED"}};
    cupool_pool_options options = {.struct_size = sizeof options};
    cupool_pool pool;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        options.flags = CUPOOL_POOL_EXPANDABLE | others[i].flags;
        options.memory = others[i].memory;
        cupool_status status = cupool_pool_create(rig->device, &options, &pool);
        /* That is the host device's own kind, which its pools report. */
        if (rig->ordinal == CUPOOL_HOST && options.memory == CUPOOL_MEMORY_HOST)
            OK(status ? status : cupool_release(pool));
        else
            FAILS(status, INVALID_ARGUMENT, others[i].name);
    }
    pool = pool_with(rig, (cupool_pool_options){0});
    options = (cupool_pool_options){.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    FAILS(cupool_pool_configure(pool, &options), INVALID_ARGUMENT, "cannot change");
    OK(cupool_release(pool));
    use_expandable_pool(rig);
    OK(cupool_pool_configure(rig->pool, NULL));
    CHECK(info_of(rig->pool).flags & CUPOOL_POOL_EXPANDABLE);
}

Test(expandable, the_variable_makes_default_pools_so, ALONE("sets the environment")) {
    if (!native_start())
        rig_skip("there is no GPU, real or simulated");
    Rig rig = {0};
    OK(cupool_device_open(0, &rig.device));
    setenv("CUPOOL_EXPANDABLE", "yes", 1);
    FAILS(cupool_device_default_pool(rig.device, &rig.pool), INVALID_ARGUMENT, "CUPOOL_EXPANDABLE");
    setenv("CUPOOL_EXPANDABLE", "1", 1);
    OK(cupool_device_default_pool(rig.device, &rig.pool));
    CHECK(info_of(rig.pool).flags & CUPOOL_POOL_EXPANDABLE);
    OK(cupool_release(rig.pool));
    OK(cupool_device_pinned_pool(rig.device, &rig.pool));
    CHECK(!(info_of(rig.pool).flags & CUPOOL_POOL_EXPANDABLE));
    OK(cupool_release(rig.pool));
    rig.pool = pool_with(&rig, (cupool_pool_options){0});
    CHECK(!(info_of(rig.pool).flags & CUPOOL_POOL_EXPANDABLE));
    rig_release(&rig);
}

Test(expandable, a_device_without_virtual_memory_says_so, ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_VMM", "0", 1);
    setenv("CUPOOL_EXPANDABLE", "1", 1);
    need_simulator();
    Rig rig = {0};
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    OK(cupool_device_open(0, &rig.device));
    FAILS(cupool_pool_create(rig.device, &options, &rig.pool), NOT_SUPPORTED, "no virtual memory");
    FAILS(cupool_device_default_pool(rig.device, &rig.pool), NOT_SUPPORTED,
          "unset CUPOOL_EXPANDABLE");
    rig_release(&rig);
}

Test(expandable, it_needs_neither_driver_pools_nor_large_reservations,
     ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_POOLS", "0", 1);
    setenv("CUPOOL_SIM_MAX_RESERVATION_MIB", "64", 1);
    need_simulator();
    Rig rig = {0};
    cupool_ptr blocks[5];
    OK(cupool_device_open(0, &rig.device));
    OK(cupool_stream_create(rig.device, 0, &rig.a));
    use_expandable_pool(&rig);
    for (uint8_t i = 0; i < 5; i++)
        set_bytes((blocks[i] = raw_on(&rig, rig.a, 40 * MIB)) + 39 * MIB, i, MIB, rig.a);
    for (uint8_t i = 0; i < 5; i++) {
        CHECK(has_bytes(blocks[i] + 39 * MIB, i, MIB, rig.a));
        OK(cupool_free(blocks[i], 0));
    }
    if (is_cached(&rig))
        FAILS(cupool_alloc(rig.pool, 65 * MIB, rig.a, blocks), OUT_OF_MEMORY, "no addresses");
    rig_release(&rig);
}

GPU_TEST(expandable, in_direct_mode_the_driver_knows_each_blocks_bounds) {
    need_no_checks(rig);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE | CUPOOL_POOL_DIRECT});
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_RANGE_SIZE;
    size_t bytes = 0;
    void *value = &bytes;
    NATIVE(cuPointerGetAttributes(1, &wanted, &value, ptr));
    EQUAL(bytes, 1000);
    OK(cupool_free(ptr, rig->a));
}

/* ---- Packing ---- */

GPU_TEST(expandable, neighbours_merge_and_a_block_spans_their_pages) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr blocks[4];
    for (int i = 0; i < 4; i++)
        blocks[i] = raw_on(rig, rig->a, 3 * MIB);
    for (int i = 0; i < 4; i++)
        OK(cupool_free(blocks[i], 0));
    cupool_ptr whole = raw_on(rig, rig->a, 13 * MIB);
    EQUAL(whole, blocks[0]);
    EQUAL(stats_of(rig->pool).reserved_bytes, 14 * MIB);
    set_pattern(whole, 5, 13 * MIB, rig->a);
    CHECK(kernel_finds_pattern(whole, 5, 13 * MIB, rig->a));
    CHECK(has_pattern(whole, 5, 13 * MIB, rig->b));
    OK(cupool_free(whole, 0));
}

GPU_TEST(expandable, a_trim_unmaps_the_holes_and_they_are_mapped_again) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr blocks[5];
    for (uint8_t i = 0; i < 5; i++)
        set_bytes(blocks[i] = raw_on(rig, rig->a, 8 * MIB), i, 8 * MIB, rig->a);
    OK(cupool_free(blocks[1], 0));
    OK(cupool_free(blocks[3], 0));
    OK(cupool_pool_trim(rig->pool, 32 * MIB));
    EQUAL(stats_of(rig->pool).reserved_bytes, 32 * MIB);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 24 * MIB);
    FAILS(cupool_fill(blocks[1], 0, 1, 1, rig->a, 0), INVALID_POINTER, "already freed");
    cupool_ptr again = raw_on(rig, rig->a, 8 * MIB);
    CHECK(again == blocks[1] || again == blocks[3]);
    set_bytes(again, 9, 8 * MIB, rig->a);
    OK(cupool_free(again, 0));
    for (uint8_t i = 0; i < 5; i += 2) {
        CHECK(has_bytes(blocks[i], i, 8 * MIB, rig->a));
        OK(cupool_free(blocks[i], 0));
    }
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    FAILS(cupool_fill(blocks[0], 0, 1, 1, rig->a, 0), INVALID_POINTER, "freed already");
}

GPU_TEST(expandable, on_a_full_device_the_holes_make_one_large_block) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr blocks[96];
    CUdeviceptr ballast = leave_room(2 * GIB);
    for (int i = 0; i < 96; i++)
        blocks[i] = raw_on(rig, rig->a, 20 * MIB + 512);
    for (int i = 0; i < 96; i += 2)
        OK(cupool_free(blocks[i], 0));
    OK(cupool_free(raw_on(rig, rig->b, 900 * MIB), 0));
    for (int i = 1; i < 96; i += 2)
        OK(cupool_free(blocks[i], 0));
    drop_ballast(ballast);
}

static void pin_the_pages_of_a_huge_block(Rig *rig) {
    need_cache(rig);
    use_expandable_pool(rig);
    static cupool_ptr blocks[1024];
    uint64_t count = free_bytes(rig) / 8 / (32 * MIB) * 2;
    count = count < 1024 ? count : 1024;
    OK(cupool_free(raw_on(rig, rig->a, count * 32 * MIB), 0));
    for (uint64_t i = 0; i < count; i++)
        blocks[i] = raw_on(rig, rig->a, 32 * MIB);
    for (uint64_t i = 0; i < count; i += 2)
        OK(cupool_free(blocks[i], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, count / 2 * 32 * MIB);
    for (uint64_t i = 1; i < count; i += 2)
        OK(cupool_free(blocks[i], 0));
}

/* Only a large device has large pages. */
Test(expandable, smaller_blocks_pin_little_of_the_pages_of_a_huge_one,
     ALONE("sets the environment")) {
    setenv("CUPOOL_SIM_GIB", "32", 1);
    rig_run(pin_the_pages_of_a_huge_block, 0);
}

static void check_fits_in_its_peak(Subject *subject, Trace trace) {
    CHECK(load_fits(subject, EXPANDABLE, &trace, trace.peak_bytes / 100 * 105));
    trace_free(&trace);
}

/* The benchmark runs this on a real GPU, where it takes too long for a test. */
GPU_TEST(expandable, loads_finish_in_a_twentieth_more_room_than_they_have_live) {
    need_simulator();
    need_cache(rig);
    native_enter();
    Subject subject = subject_start(rig->device);
    Trace trace;
    CHECK(trace_read("../bench/traces/resnet50_train.csv.gz", &trace));
    check_fits_in_its_peak(&subject, trace);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        check_fits_in_its_peak(&subject, trace_of_random_blocks(seed, 64 * MIB, 4 * GIB, 600));
        check_fits_in_its_peak(&subject, trace_of_random_blocks(seed, GIB, 8 * GIB, 100));
    }
    check_fits_in_its_peak(&subject, trace_of_growing_cache(128 * MIB, MIB, 30));
    subject_stop(&subject);
    native_leave();
}

/* ---- Streams ---- */

static Rig *shared;

static void use_a_large_block(void *unused, int index) {
    (void)unused;
    (void)index;
    OK(cupool_free(raw_on(shared, shared->a, 4 * MIB), 0));
}

static void grow_on_another_thread(void) {
    on_threads(1, use_a_large_block, NULL);
}

GPU_TEST(expandable, two_threads_that_each_reserve_a_range_leave_none_behind) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(shared = rig);
    cu.sim->before("cuMemAddressReserve", grow_on_another_thread);
    OK(cupool_free(raw_on(rig, rig->a, 8 * MIB), 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 8 * MIB);
}

/* An unmap does not wait for the GPU. The simulated driver aborts at one that comes too soon, and a
 * real one faults. */
GPU_TEST(expandable, pages_stay_mapped_until_their_stream_has_passed) {
    need_cache(rig);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE,
                                             .max_idle_bytes = CUPOOL_KEEP_NONE});
    for (uint64_t bytes = 4 * KIB; bytes <= 4 * MIB; bytes *= 1024) {
        cupool_ptr ptr = raw_on(rig, rig->a, bytes);
        hold(native_of(rig->a));
        set_bytes(ptr, 1, bytes, rig->a);
        OK(cupool_free(ptr, rig->a));
        OK(cupool_stream_flush(rig->a));
        cupool_pool_stats stats = stats_of(rig->pool);
        CHECK(stats.reserved_bytes >= bytes && stats.queued_bytes == stats.reserved_bytes);
        open_gate();
        OK(cupool_stream_synchronize(rig->a));
        stats = stats_of(rig->pool);
        CHECK(!stats.reserved_bytes && !stats.queued_bytes);
    }
}

GPU_TEST(expandable, two_streams_in_turn_with_room_to_spare_soon_stop_mapping) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    uint64_t bytes = free_bytes(rig) / 24;
    uint64_t mapped = 0;
    for (int turn = 0; turn < 20; turn++) {
        cupool_stream stream = turn % 2 ? rig->a : rig->b;
        mapped = turn == 10 ? cu.sim->calls("cuMemMap") : mapped;
        OK(cupool_free(raw_on(rig, stream, bytes), stream));
        OK(cupool_stream_synchronize(stream));
    }
    EQUAL(cu.sim->calls("cuMemMap"), mapped);
}

GPU_TEST(expandable, a_sync_keeps_no_more_than_the_release_threshold) {
    need_cache(rig);
    use_pool_with(
        rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE, .release_threshold = 16 * MIB});
    cupool_ptr blocks[8];
    for (int i = 0; i < 8; i++)
        blocks[i] = raw_on(rig, rig->a, 4 * MIB);
    for (int i = 1; i < 8; i++)
        OK(cupool_free(blocks[i], 0));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).reserved_bytes, 16 * MIB);
    OK(cupool_free(blocks[0], 0));
}

GPU_TEST(expandable, thousands_of_streams_share_one_range) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    enum { STREAMS = 2000 };
    static cupool_handle handles[STREAMS][2];
    for (int i = 0; i < STREAMS; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &handles[i][0]));
        handles[i][1] = buffer_on(rig, handles[i][0], MIB);
    }
    CHECK(stats_of(rig->pool).reserved_bytes <= MIB * STREAMS / 100 * 101);
    EQUAL(address_of(handles[STREAMS - 1][1]) - address_of(handles[0][1]), MIB * (STREAMS - 1));
    for (int i = 0; i < 2 * STREAMS; i++)
        OK(cupool_release(handles[i / 2][i % 2]));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(expandable, small_blocks_of_a_capture_share_a_page_and_last_as_long_as_the_graph) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr result = raw_on(rig, rig->a, 100);
    OK(cupool_stream_synchronize(rig->a));
    capture_begin(native_of(rig->a));
    for (uint8_t i = 0; i < 100; i++) {
        cupool_ptr temporary = raw_on(rig, rig->a, 1000);
        set_bytes(temporary, i, 1000, rig->a);
        OK(cupool_copy(result + i, temporary + 999, 1, rig->a, 0));
        OK(cupool_free(temporary, rig->a));
    }
    CUgraphExec executable = instantiate(capture_end(native_of(rig->a), 200));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 2 * MIB);
    CUstream native = native_of(rig->a);
    NATIVE(cuGraphLaunch(executable, native));
    CHECK(has_bytes(result + 99, 99, 1, rig->a));
    OK(cupool_free(result, rig->a));
    destroy_and_see_memory_return(rig, executable);
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(expandable, a_peers_access_covers_old_new_and_restored_pages) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    CUcontext peer;
    uint32_t access;
    CHECK(!cu.cuDevicePrimaryCtxRetain(&peer, 1));
    cupool_ptr blocks[2] = {raw_on(rig, rig->a, 2 * MIB)};
    OK(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_READ_WRITE));
    blocks[1] = raw_on(rig, rig->a, 2 * MIB);
    for (int round = 0; round < 3; round++) {
        OK(cupool_pool_get_access(rig->pool, 1, &access));
        EQUAL(access, round < 2);
        CHECK(!cu.cuCtxSetCurrent(peer));
        for (int i = 0; i < 2; i++)
            EQUAL(!cu.cuMemsetD8Async(blocks[i], 1, 8, CU_STREAM_LEGACY), access);
        CHECK(!cu.cuCtxSynchronize() && !cu.cuCtxSetCurrent(NULL));
        if (round == 0) {
            OK(cupool_pool_pause(rig->pool, 0));
            OK(cupool_pool_resume(rig->pool));
        } else {
            OK(cupool_pool_set_access(rig->pool, 1, CUPOOL_ACCESS_NONE));
        }
    }
    OK(cupool_free(blocks[0], 0));
    OK(cupool_free(blocks[1], 0));
    CHECK(!cu.cuDevicePrimaryCtxRelease(1));
}

GPU_TEST(expandable, joining_holes_on_a_full_device_waits_for_no_stream) {
    enum { MOST = 200 };
    cupool_ptr blocks[MOST];
    use_expandable_pool(rig);
    need_cache(rig);
    /* The gate is made while there is room for it. */
    hold(native_of(rig->b));
    open_gate();
    CUdeviceptr ballast = leave_room(GIB);
    int count = 0;
    while (count < MOST && !cupool_alloc(rig->pool, 16 * MIB, rig->a, &blocks[count]))
        count++;
    for (int i = 0; i < count; i += 2)
        OK(cupool_free(blocks[i], rig->a));
    OK(cupool_stream_synchronize(rig->a));
    hold(native_of(rig->b));
    for (int i = 0; i < count; i += 2) {
        /* A real GPU may refuse the last of what it reports as free. */
        if (cu.sim && i == 2)
            cu.sim->fail("cuMemCreate", 0, CUDA_ERROR_OUT_OF_MEMORY);
        blocks[i] = i < count / 4 ? raw_on(rig, rig->a, (34 + (uint64_t)i) * MIB) : 0;
        CHECK(stats_of(rig->pool).reserved_bytes > 800 * MIB);
    }
    open_gate();
    for (int i = 0; i < count; i++)
        OK(cupool_free(blocks[i], rig->a));
    drop_ballast(ballast);
}
