/* Order between streams. */
#include "rig.h"

#define BYTES (256 * KIB)

/* Runs a body with the home stream of each kind: owned, legacy, borrowed, and promised. */
static void with_each_home(Rig *rig, void (*body)(Rig *, cupool_stream)) {
    CUstream native = new_native_stream();
    body(rig, rig->a);
    for (uint32_t kind = 0; kind < 3; kind++) {
        cupool_stream home =
            borrow(rig, kind ? native : NULL, kind == 2 ? CUPOOL_STREAM_OUTLIVES_POOL : 0);
        body(rig, home);
        OK(cupool_release(home));
        OK(cupool_pool_trim(rig->pool, 0));
    }
    NATIVE(cuStreamDestroy(native));
}

static void release_while_another_reads(Rig *rig, cupool_stream home) {
    cupool_ptr copy = raw_on(rig, rig->b, BYTES);
    cupool_buffer source = buffer_on(rig, home, BYTES);
    OK(cupool_fill(address_of(source), 1, 1, BYTES, home, CUPOOL_COPY_WAIT));
    hold(native_of(rig->b));
    OK(cupool_copy(copy, address_of(source), BYTES, rig->b, 0));
    OK(cupool_release(source));
    cupool_ptr next = raw_on(rig, home, BYTES);
    OK(cupool_fill(next, 2, 1, BYTES, home, CUPOOL_COPY_WAIT));
    EQUAL(stats_of(rig->pool).queued_bytes, BYTES);
    open_gate();
    CHECK(has_bytes(copy, 1, BYTES, rig->b));
    OK(cupool_free(next, home));
    OK(cupool_free(copy, rig->b));
    OK(cupool_stream_synchronize(home));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

GPU_TEST(order, a_block_is_not_reused_while_another_stream_reads_it) {
    with_each_home(rig, release_while_another_reads);
}

static void reuse_while_the_old_work_runs(Rig *rig, cupool_stream home) {
    cupool_ptr source = raw_on(rig, rig->b, BYTES);
    set_bytes(source, 2, BYTES, rig->b);
    cupool_ptr old = raw_on(rig, home, BYTES);
    hold(native_of(home));
    set_bytes(old, 1, BYTES, home);
    OK(cupool_free(old, 0));
    cupool_ptr again = raw_on(rig, home, BYTES);
    CHECK(again == old || !is_cached(rig));
    open_gate_soon();
    OK(cupool_copy(again, source, BYTES, rig->b, CUPOOL_COPY_WAIT));
    OK(cupool_stream_synchronize(home));
    CHECK(has_bytes(again, 2, BYTES, rig->b));
    OK(cupool_free(again, 0));
    OK(cupool_free(source, 0));
}

GPU_TEST(order, another_stream_waits_for_the_allocation) {
    need_no_checks(rig);
    with_each_home(rig, reuse_while_the_old_work_runs);
}

GPU_TEST(order, a_stream_waits_for_an_allocation_only_once) {
    cupool_ptr first = raw_on(rig, rig->a, 64);
    cupool_ptr second = raw_on(rig, rig->a, 64);
    OK(cupool_pointer_mark_used(first, rig->b));
    hold(native_of(rig->a));
    OK(cupool_fill(first, 1, 1, 64, rig->b, 0));
    OK(cupool_fill(second, 1, 1, 64, rig->b, CUPOOL_COPY_WAIT));
    CHECK(!gate_is_open());
    OK(cupool_free(first, 0));
    OK(cupool_free(second, 0));
}

GPU_TEST(order, each_way_of_naming_a_stream_holds_the_block_for_it) {
    for (int way = 0; way < 6; way++) {
        cupool_buffer buffer = buffer_on(rig, rig->a, BYTES);
        cupool_buffer other = 0;
        cupool_ptr ptr = address_of(buffer);
        OK(cupool_stream_synchronize(rig->a));
        hold(native_of(rig->b));
        if (way == 0)
            OK(cupool_pointer_mark_used(ptr + 5, rig->b));
        if (way == 1)
            OK(cupool_buffer_mark_used(buffer, rig->b));
        if (way == 2) {
            OK(cupool_buffer_wrap(ptr, 8, rig->a, CUPOOL_BORROWED, &other));
            OK(cupool_buffer_mark_used(other, rig->b));
        }
        if (way == 3)
            OK(cupool_share(buffer, &other));
        NATIVE(cuMemsetD8Async(ptr, 1, BYTES, native_of(rig->b)));
        if (way == 5) {
            OK(cupool_buffer_detach(buffer, &ptr));
            OK(cupool_free(ptr, rig->b));
        } else {
            OK(way >= 3 ? cupool_buffer_release_on(buffer, rig->b) : cupool_release(buffer));
        }
        OK(cupool_release(other));
        FAILS(cupool_free(ptr, 0), INVALID_POINTER, "already freed");

        cupool_ptr next = raw_on(rig, rig->a, BYTES);
        OK(cupool_fill(next, 2, 1, BYTES, rig->a, CUPOOL_COPY_WAIT));
        open_gate();
        OK(cupool_stream_synchronize(rig->b));
        CHECK(has_bytes(next, 2, BYTES, rig->a));
        OK(cupool_free(next, rig->a));
        EQUAL(stats_of(rig->pool).queued_bytes, 0);
    }
}

/* old is 8 MiB on stream a. */
static void check_not_on_offer(const Rig *rig, cupool_ptr old) {
    OK(cupool_stream_synchronize(rig->a));
    hold(native_of(rig->a));
    set_bytes(old, 1, 8 * MIB, rig->a);
    OK(cupool_free(old, 0));
    cupool_ptr ptr = raw_on(rig, rig->b, 8 * MIB);
    OK(cupool_fill(ptr, 2, 1, 8 * MIB, rig->b, CUPOOL_COPY_WAIT));
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    CHECK(has_bytes(ptr, 2, 8 * MIB, rig->b));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(order, a_busy_streams_segments_are_not_on_offer) {
    check_not_on_offer(rig, raw_on(rig, rig->a, 8 * MIB));
}

GPU_TEST(order, a_tagged_block_of_a_busy_stream_is_not_on_offer) {
    check_not_on_offer(rig, tagged_on(rig, rig->a, 8 * MIB));
}

/* With no handle left, the legacy stream's memory goes back by way of a stand-in. */
GPU_TEST(order, memory_of_a_closed_default_stream_waits_for_its_work) {
    cupool_stream legacy = borrow(rig, NULL, 0);
    cupool_buffer buffer = buffer_on(rig, legacy, 8 * MIB);
    hold(CU_STREAM_LEGACY);
    set_bytes(address_of(buffer), 1, 8 * MIB, legacy);
    OK(cupool_release(legacy));
    OK(cupool_release(rig->device));
    rig->device = 0;
    OK(cupool_release(buffer));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
    cupool_ptr ptr = raw_on(rig, rig->b, 8 * MIB);
    OK(cupool_fill(ptr, 2, 1, 8 * MIB, rig->b, CUPOOL_COPY_WAIT));
    /* Each call gives the simulated driver a chance to run a free that was enqueued too soon. */
    for (int i = 0; i < 100; i++)
        OK(cupool_fill(ptr, 2, 1, 1, rig->b, CUPOOL_COPY_WAIT));
    open_gate();
    NATIVE(cuCtxSynchronize());
    CHECK(has_bytes(ptr, 2, 8 * MIB, rig->b));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(order, blocks_freed_on_another_stream_come_back_without_a_sync) {
    for (int i = 0; i < 500; i++) {
        cupool_ptr ptr = raw_on(rig, rig->a, 16 * MIB);
        OK(cupool_free(ptr, rig->b));
        NATIVE(cuStreamSynchronize(native_of(rig->b)));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 128 * MIB);
}

/* The stalled stream reads each block long after it has been freed. */
static void check_past_the_cap(Rig *rig, bool is_exported) {
    use_pool_with(rig, (cupool_pool_options){.max_queued_bytes = 100 * MIB});
    CUdeviceptr copies;
    CUevent event;
    NATIVE(cuMemAlloc(&copies, 8));
    NATIVE(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    hold(native_of(rig->b));
    for (uint8_t i = 0; i < 8; i++) {
        cupool_ptr ptr = raw_on(rig, rig->a, 64 * MIB);
        set_bytes(ptr, i + 1, KIB, rig->a);
        NATIVE(cuEventRecord(event, native_of(rig->a)));
        NATIVE(cuStreamWaitEvent(native_of(rig->b), event, 0));
        NATIVE(cuMemcpyAsync(copies + i, ptr, 1, native_of(rig->b)));
        OK(is_exported ? cupool_pointer_mark_exported(ptr) : cupool_pointer_mark_used(ptr, rig->b));
        OK(cupool_free(ptr, 0));
    }
    CHECK(!gate_is_open() && stats_of(rig->pool).peak_reserved_bytes <= 3 * (64 * MIB));
    open_gate();
    for (uint8_t i = 0; i < 8; i++)
        CHECK(has_bytes(copies + i, i + 1, 1, rig->b));
    NATIVE(cuEventDestroy(event));
    NATIVE(cuMemFree(copies));
}

GPU_TEST(order, past_the_cap_on_queued_bytes_a_stream_waits_on_the_gpu_instead_of_growing) {
    need_no_checks(rig);
    check_past_the_cap(rig, false);
}

GPU_TEST(order, past_the_cap_on_queued_bytes_a_stream_waits_on_the_gpu_for_its_exports) {
    need_no_checks(rig);
    need_context_events(rig);
    check_past_the_cap(rig, true);
}

GPU_TEST(order, no_kind_of_block_is_reused_while_a_held_stream_reads_it) {
    cupool_ptr copy = raw_on(rig, rig->b, 4096);
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        uint8_t value = (uint8_t)(kind + 1);
        use_pool_with(rig, pool_kinds[kind]);
        /* Taken beforehand, since the driver may wait for every stream to pin more memory. */
        cupool_buffer warm[] = {buffer_on(rig, rig->a, 4096), buffer_on(rig, rig->a, 4096)};
        OK(cupool_fill(address_of(warm[0]), value, 1, 4096, rig->a, CUPOOL_COPY_WAIT));
        OK(cupool_release(warm[1]));
        hold(native_of(rig->b));
        OK(cupool_copy(copy, address_of(warm[0]), 4096, rig->b, 0));
        OK(cupool_release(warm[0]));
        CHECK(!gate_is_open());
        open_gate_soon();
        cupool_buffer next = buffer_on(rig, rig->a, 4096);
        OK(cupool_fill(address_of(next), 0xFF, 1, 4096, rig->a, CUPOOL_COPY_WAIT));
        open_gate();
        CHECK(has_bytes(copy, value, 4096, rig->b));
        OK(cupool_release(next));
    }
    OK(cupool_free(copy, 0));
}

/* Has a stream use a block in one of the ways that can say that the caller has ordered it. */
static void use_ordered(int way, cupool_buffer buffer, cupool_ptr other, cupool_stream stream) {
    cupool_ptr ptr = address_of(buffer);
    uint64_t bytes = KIB;
    OK(way == 0   ? cupool_pointer_mark_used_ex(ptr, stream, CUPOOL_MARK_ORDERED)
       : way == 1 ? cupool_buffer_mark_used_ex(buffer, stream, CUPOOL_MARK_ORDERED)
       : way == 2 ? cupool_copy(other, ptr, bytes, stream, CUPOOL_COPY_ORDERED)
       : way == 3 ? cupool_copy_2d(other, 64, ptr, 128, 64, 4, stream, CUPOOL_COPY_ORDERED)
       : way == 4 ? cupool_copy_batch(&other, &ptr, &bytes, 1, stream, CUPOOL_COPY_ORDERED)
                  : cupool_fill(ptr, 1, 1, bytes, stream, CUPOOL_COPY_ORDERED));
}

GPU_TEST(order, an_ordered_use_waits_for_nothing_and_still_delays_reuse) {
    cupool_ptr other = raw_on(rig, rig->b, KIB);
    cupool_event written;
    OK(cupool_event_create(rig->device, 0, &written));
    /* The driver loads the code for a kind of copy at its first use, which waits for the GPU. */
    OK(cupool_copy_2d(other, 64, other + 512, 128, 64, 4, rig->b, CUPOOL_COPY_WAIT));
    for (int way = 0; way < 6; way++) {
        cupool_buffer buffer = buffer_on(rig, rig->a, KIB);
        set_bytes(address_of(buffer), 1, KIB, rig->a);
        OK(cupool_event_record(written, rig->a));
        OK(cupool_stream_wait_event(rig->b, written));
        hold(native_of(rig->a));
        use_ordered(way, buffer, other, rig->b);
        NATIVE(cuStreamSynchronize(native_of(rig->b)));
        CHECK(!gate_is_open());

        /* A plain mark afterwards still waits. */
        if (way == 0) {
            uint32_t done;
            OK(cupool_buffer_mark_used(buffer, rig->b));
            OK(cupool_stream_query(rig->b, &done));
            CHECK(!done);
        }
        hold(native_of(rig->b));
        OK(cupool_release(buffer));
        OK(cupool_stream_flush(rig->b));
        EQUAL(stats_of(rig->pool).queued_bytes, KIB);
        open_gate();
        OK(cupool_stream_synchronize(rig->b));
        OK(cupool_stream_synchronize(rig->a));
    }
    FAILS(cupool_pointer_mark_used_ex(other, rig->a, 2), UNKNOWN_FLAG, "0x2");
    OK(cupool_free(other, 0));
    OK(cupool_release(written));
}
