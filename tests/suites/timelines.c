/* What a block remembers of the streams and graphs that have used it. */
#include "rig.h"

#define MANY 2000

static uint64_t live_native_streams(void) {
    return cu.sim->calls("cuStreamCreate") - cu.sim->calls("cuStreamDestroy");
}

static void copy_on_a_new_stream(Rig *rig, cupool_ptr to, cupool_ptr from, bool waits) {
    cupool_stream stream;
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
    OK(cupool_copy(to, from, 256, stream, 0));
    if (waits)
        OK(cupool_stream_synchronize(stream));
    OK(cupool_release(stream));
}

GPU_TEST(timelines, released_streams_go_though_a_block_that_they_used_lives_on) {
    need_simulator();
    cupool_ptr from = raw_on(rig, rig->a, 256);
    cupool_ptr to = raw_on(rig, rig->a, 256);
    uint64_t before = live_native_streams();
    for (int i = 0; i < MANY; i++)
        copy_on_a_new_stream(rig, to, from, true);
    CHECK(live_native_streams() <= before + 1);
    for (int i = 0; i < MANY; i++)
        copy_on_a_new_stream(rig, to, from, false);
    CHECK(live_native_streams() <= before + 16);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(live_native_streams(), before);

    /* No stream is left to wait for, so the blocks are not even queued. */
    OK(cupool_free(from, 0));
    OK(cupool_free(to, 0));
    CHECK(!is_cached(rig) || !stats_of(rig->pool).queued_bytes);
}

GPU_TEST(timelines, a_released_stream_that_is_still_busy_holds_the_block_that_it_reads) {
    cupool_stream reader;
    cupool_ptr from = raw_on(rig, rig->a, MIB);
    cupool_ptr to = raw_on(rig, rig->b, MIB);
    set_bytes(from, 1, MIB, rig->a);
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &reader));
    hold(native_of(reader));
    OK(cupool_copy(to, from, MIB, reader, 0));
    OK(cupool_release(reader));
    OK(cupool_pointer_mark_used(from, rig->b));
    OK(cupool_free(from, rig->a));
    OK(cupool_stream_synchronize(rig->b));
    EQUAL(stats_of(rig->pool).queued_bytes, MIB);
    cupool_ptr next = raw_on(rig, rig->a, MIB);
    set_bytes(next, 2, MIB, rig->a);
    open_gate();
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(has_bytes(to, 1, MIB, rig->b));
    OK(cupool_free(next, 0));
    OK(cupool_free(to, 0));
}

static void use_on_dead_borrowed_streams(Rig *rig, cupool_ptr ptr, int count) {
    for (int i = 0; i < count; i++) {
        CUstream native = new_native_stream();
        cupool_stream stream = borrow(rig, native, 0);
        set_bytes(ptr, 1, 256, stream);
        OK(cupool_stream_synchronize(stream));
        OK(cupool_release(stream));
        NATIVE(cuStreamDestroy(native));
    }
}

/* cupool keeps two events for each stream that it has a record of. */
GPU_TEST(timelines, borrowed_streams_that_have_died_leave_no_records_behind) {
    need_simulator();
    cupool_ptr ptr = raw_on(rig, rig->a, 256);
    use_on_dead_borrowed_streams(rig, ptr, 100);
    uint64_t events = cu.sim->calls("cuEventCreate");
    use_on_dead_borrowed_streams(rig, ptr, MANY);
    EQUAL(cu.sim->calls("cuEventCreate"), events);
    OK(cupool_free(ptr, 0));
    OK(cupool_pool_trim(rig->pool, 0));
}

GPU_TEST(timelines, a_block_still_waits_for_dead_borrowed_streams_that_it_has_forgotten) {
    cupool_ptr ptr = raw_on(rig, rig->a, 256);
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, 0);
    set_bytes(ptr, 1, 256, stream);
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(native));
    use_on_dead_borrowed_streams(rig, ptr, 8);

    /* The last stream to take the value stays alive, and is seen to finish. */
    native = new_native_stream();
    stream = borrow(rig, native, 0);
    set_bytes(ptr, 2, 256, stream);
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(stream));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).queued_bytes, 256);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(timelines,
         a_first_use_waits_for_the_blocks_stream_though_a_fence_has_passed_its_allocation) {
    cupool_ptr source = raw_on(rig, rig->a, 256);
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    /* This fences the first stream, in search of memory. */
    cupool_ptr copy = raw_on(rig, rig->b, 256);
    hold(native_of(rig->a));
    set_bytes(source, 7, 256, rig->a);
    OK(cupool_copy(copy, source, 256, rig->b, 0));
    open_gate_soon();
    CHECK(has_bytes(copy, 7, 256, rig->b));
    OK(cupool_free(source, 0));
    OK(cupool_free(copy, 0));
}

GPU_TEST(timelines, each_stream_waits_once_for_a_block_however_often_it_uses_it) {
    need_simulator();
    cupool_stream users[16];
    cupool_ptr blocks[] = {raw_on(rig, rig->a, 256), raw_on(rig, rig->b, 256)};
    for (int i = 0; i < 16; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &users[i]));
    uint64_t waits = cu.sim->calls("cuStreamWaitEvent");
    for (int round = 0; round < 100; round++)
        for (int i = 0; i < 16; i++)
            OK(cupool_copy(blocks[0], blocks[1], 256, users[i], 0));
    EQUAL(cu.sim->calls("cuStreamWaitEvent"), waits + 2 * 16);
    OK(cupool_free(blocks[0], 0));
    OK(cupool_free(blocks[1], 0));
    for (int i = 0; i < 16; i++)
        OK(cupool_release(users[i]));
}

GPU_TEST(timelines, one_wait_covers_all_the_blocks_that_were_allocated_before_it) {
    need_simulator();
    cupool_ptr blocks[100];
    for (int i = 0; i < 100; i++)
        blocks[i] = raw_on(rig, rig->a, 256);
    uint64_t waits = cu.sim->calls("cuStreamWaitEvent");
    for (int i = 0; i < 100; i++)
        OK(cupool_pointer_mark_used(blocks[i], rig->b));
    EQUAL(cu.sim->calls("cuStreamWaitEvent"), waits + 1);
    for (int i = 0; i < 100; i++)
        OK(cupool_free(blocks[i], 0));
}

GPU_TEST(timelines, a_wait_that_failed_is_made_again) {
    need_simulator();
    cupool_ptr ptr = raw_on(rig, rig->a, 256);
    cu.sim->fail("cuStreamWaitEvent", 0, CUDA_ERROR_UNKNOWN);
    FAILS(cupool_pointer_mark_used(ptr, rig->b), DRIVER, "(999)");
    uint64_t waits = cu.sim->calls("cuStreamWaitEvent");
    OK(cupool_pointer_mark_used(ptr, rig->b));
    EQUAL(cu.sim->calls("cuStreamWaitEvent"), waits + 1);
    OK(cupool_free(ptr, 0));
}
