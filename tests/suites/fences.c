/* Waits that the library makes on a caller's behalf, each seen by itself. */
#include "rig.h"

#include <stdlib.h>
#include <unistd.h>

#define BYTES (256 * KIB)

static bool is_stalled(cupool_stream stream) {
    uint32_t done = 0;
    for (int i = 0; i < 20 && !done; i++) {
        usleep(500);
        OK(cupool_stream_query(stream, &done));
    }
    return !done;
}

/* ---- Between streams ---- */

GPU_TEST(fences, one_wait_stands_for_no_later_allocation_and_no_other_stream) {
    cupool_stream others[16];
    for (int i = 0; i < 16; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &others[i]));
    cupool_ptr first = raw_on(rig, rig->a, 64);
    OK(cupool_pointer_mark_used(first, rig->b));
    hold(native_of(rig->a));
    cupool_ptr second = raw_on(rig, rig->a, 64);
    OK(cupool_pointer_mark_used(second, rig->b));
    CHECK(is_stalled(rig->b));
    for (int i = 0; i < 16; i++) {
        OK(cupool_pointer_mark_used(second, others[i]));
        CHECK(is_stalled(others[i]));
    }
    open_gate();
    OK(cupool_free(first, 0));
    OK(cupool_free(second, 0));
    for (int i = 0; i < 16; i++)
        OK(cupool_release(others[i]));
}

GPU_TEST(fences, a_marked_block_stays_queued_through_calls_on_both_streams) {
    for (int cached = 0; cached < 2; cached++) {
        use_pool_with(rig, (cupool_pool_options){.flags = cached ? 0 : CUPOOL_POOL_DIRECT});
        cupool_ptr ptr = raw_on(rig, rig->a, BYTES);
        OK(cupool_pointer_mark_used(ptr, rig->b));
        hold(native_of(rig->b));
        OK(cupool_free(ptr, rig->a));
        OK(cupool_stream_flush(rig->b));
        OK(cupool_stream_synchronize(rig->a));
        EQUAL(stats_of(rig->pool).queued_bytes, BYTES);
        open_gate();
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).queued_bytes, 0);
    }
}

GPU_TEST(fences, a_tagged_pinned_block_is_not_handed_out_before_its_stream_has_passed) {
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr old = tagged_on(rig, rig->a, 4096);
    hold(native_of(rig->a));
    set_bytes(old, 1, 4096, rig->a);
    OK(cupool_free(old, 0));
    cupool_ptr ptr = raw_on(rig, rig->a, 4096);
    memset(ON_CPU(ptr), 2, 4096);
    open_gate();
    CHECK(has_bytes(ptr, 2, 4096, rig->a));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(fences, trim_waits_for_the_default_stream) {
    cupool_stream legacy = borrow(rig, NULL, 0);
    cupool_ptr ptr = raw_on(rig, legacy, BYTES);
    hold(CU_STREAM_LEGACY);
    set_bytes(ptr, 1, BYTES, legacy);
    OK(cupool_free(ptr, 0));
    open_gate_soon();
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(gate_is_open() && !stats_of(rig->pool).reserved_bytes);
    OK(cupool_release(legacy));
}

/* ---- Between a stream and the CPU ---- */

/* The simulator reads pageable memory late, where the driver reads it at once. */
static void check_gate(void) {
    CHECK(gate_is_open());
}

GPU_TEST(fences, the_cpu_touches_pageable_memory_only_after_the_streams_work_on_it) {
    uint8_t *bytes = malloc(2 * MIB);
    cupool_ptr ones = raw_on(rig, rig->a, MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, MIB);
    set_bytes(ones, 1, MIB, rig->a);
    OK(cupool_copy(HOST(bytes), ones, MIB, rig->a, CUPOOL_COPY_NO_WAIT | CUPOOL_COPY_WAIT));
    for (int way = 0; way < 3; way++) {
        memset(bytes, 0, 2 * MIB);
        hold(native_of(rig->a));
        open_gate_soon();
        OK(cupool_copy(HOST(bytes), ones, MIB, rig->a, CUPOOL_COPY_NO_WAIT));
        if (cu.sim && way == 1)
            cu.sim->before("cuMemcpyAsync", check_gate);
        cupool_ptr to = way == 0 ? HOST(bytes + MIB) : way == 1 ? ptr : HOST(bytes);
        OK(way < 2 ? cupool_copy(to, HOST(bytes), MIB, rig->a, 0)
                   : cupool_fill(to, 2, 1, MIB, rig->a, 0));
        CHECK(has_bytes(to, way < 2 ? 1 : 2, MIB, rig->a));
    }
    OK(cupool_free(ones, 0));
    OK(cupool_free(ptr, 0));
    free(bytes);
}

static void write_sevens(void *bytes) {
    memset(bytes, 7, 8 * MIB);
}

GPU_TEST(fences, on_a_blocking_stream_the_cpu_comes_after_the_default_streams_work) {
    const uint64_t sizes[] = {4 * KIB, 64 * KIB, 8 * MIB, KIB, KIB};
    uint8_t *bytes = malloc(16 * MIB);
    cupool_stream blocking;
    OK(cupool_stream_create(rig->device, 0, &blocking));
    cupool_ptr ptr = raw_on(rig, blocking, 8 * MIB);
    /* Three uploads, then a copy within host memory, and then a fill. */
    for (int way = 0; way < 5; way++) {
        cupool_ptr to = way < 3 ? ptr : HOST(way == 3 ? bytes + 8 * MIB : bytes);
        memset(bytes, 0, 16 * MIB);
        hold(CU_STREAM_LEGACY);
        NATIVE(cuLaunchHostFunc(CU_STREAM_LEGACY, write_sevens, bytes));
        open_gate_soon();
        OK(way < 4 ? cupool_copy(to, HOST(bytes), sizes[way], blocking, 0)
                   : cupool_fill(to, 2, 1, sizes[way], blocking, 0));
        NATIVE(cuStreamSynchronize(CU_STREAM_LEGACY));
        CHECK(has_bytes(to, way < 4 ? 7 : 2, sizes[way], blocking));
    }
    OK(cupool_free(ptr, 0));
    OK(cupool_release(blocking));
    free(bytes);
}

/* The driver holds a lock throughout a pageable copy, and a staged one holds cores and slabs. */
GPU_TEST(fences, a_download_starts_only_after_the_streams_earlier_work) {
    need_simulator();
    uint8_t *bytes = malloc(8 * MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    set_bytes(ptr, 1, 8 * MIB, rig->a);
    for (uint64_t size = MIB; size <= 8 * MIB; size *= 8) {
        hold(native_of(rig->a));
        open_gate_soon();
        cu.sim->before("cuMemcpyAsync", check_gate);
        OK(cupool_copy(HOST(bytes), ptr, size, rig->a, 0));
        EQUAL(bytes[size - 1], 1);
    }
    OK(cupool_free(ptr, 0));
    free(bytes);
}

GPU_TEST(fences, a_staged_copy_that_fails_has_finished_with_its_staging_memory) {
    need_simulator();
    uint8_t *bytes = calloc(4, MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 4 * MIB);
    hold(native_of(rig->a));
    open_gate_soon();
    cu.sim->fail("cuStreamSynchronize", 0, CUDA_ERROR_UNKNOWN);
    FAILS(cupool_copy(HOST(bytes), ptr, 4096, rig->a, 0), DRIVER, "(999)");
    CHECK(gate_is_open());

    uint32_t workers;
    OK(cupool_workers_get_limit(&workers));
    /* The call waits once before it starts, and must wait again after the failure. */
    uint64_t waits = cu.sim->calls("cuStreamSynchronize");
    cu.sim->fail("cuEventRecord", 0, CUDA_ERROR_UNKNOWN);
    CHECK(!workers || (cupool_copy(HOST(bytes), ptr, 4 * MIB, rig->a, 0) == CUPOOL_ERROR_DRIVER &&
                       cu.sim->calls("cuStreamSynchronize") >= waits + 2));
    cu.sim->cancel_failure();
    OK(cupool_free(ptr, 0));
    free(bytes);
}

GPU_TEST(fences, staging_memory_is_pinned_again_after_every_reset, ALONE("resets the context")) {
    need_simulator();
    rig_release(rig);
    for (int round = 0; round < 20; round++) {
        CUcontext context;
        CHECK(!cu.cuDevicePrimaryCtxReset(0) && !cu.cuDevicePrimaryCtxRetain(&context, 0));
        cu.cuDevicePrimaryCtxRelease(0);
        OK(cupool_device_open(0, &rig->device));
        OK(cupool_device_default_pool(rig->device, &rig->pool));
        OK(cupool_device_default_stream(rig->device, &rig->a));
        cupool_ptr ptr = raw_on(rig, rig->a, 4096);
        set_bytes(ptr, 1, 4096, rig->a);
        CHECK(has_bytes(ptr, 1, 4096, rig->a) && cu.sim->pinned_bytes() == 4 * MIB);
        OK(cupool_free(ptr, 0));
        rig_release(rig);
    }
}

/* ---- Graphs ---- */

GPU_TEST(fences, ordinary_memory_in_a_capture_is_handed_out_only_once_it_exists) {
    need_driver_pool();
    need_simulator();
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE});
    cupool_ptr ptr;
    capture_begin(native_of(rig->a));
    cu.sim->fail("cuStreamSynchronize", 1, CUDA_ERROR_UNKNOWN);
    FAILS(cupool_alloc(rig->pool, 64, rig->a, &ptr), DRIVER, "(999)");
    NATIVE(cuGraphDestroy(capture_end(native_of(rig->a), 0)));
}

/* A real driver reports a graph's death on a thread of its own, at no fixed time. */
GPU_TEST(fences, a_trim_gets_the_blocks_of_a_graph_that_dies_during_its_wait) {
    need_simulator();
    CUstream native = native_of(rig->a);
    cupool_ptr used = raw_on(rig, rig->a, 64);
    cupool_ptr other = raw_on(rig, rig->a, 64 * MIB);
    capture_begin(native);
    set_bytes(used, 1, 64, rig->a);
    OK(cupool_free(used, rig->a));
    CUgraphExec executable = instantiate(capture_end(native, 1));
    hold(native);
    NATIVE(cuGraphLaunch(executable, native));
    NATIVE(cuGraphExecDestroy(executable));
    OK(cupool_free(other, 0));
    open_gate_soon();
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(fences, two_captures_in_a_row_hold_their_own_blocks) {
    need_driver_pool();
    CUstream native = native_of(rig->a);
    cupool_ptr older = raw_on(rig, rig->a, 64);
    capture_begin(native);
    cupool_ptr first_graphs = raw_on(rig, rig->a, 64);
    CUgraph first = capture_end(native, 1);
    capture_begin(native);
    set_bytes(older, 1, 64, rig->a);
    OK(cupool_free(older, rig->a));
    uint64_t frees = cu.sim ? cu.sim->calls("cuMemFreeAsync") : 0;
    OK(cupool_free(first_graphs, rig->a));
    CHECK(!cu.sim || cu.sim->calls("cuMemFreeAsync") == frees);
    CUgraphExec second = instantiate(capture_end(native, 1));
    NATIVE(cuGraphDestroy(first));
    usleep(50000);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 64);
    destroy_and_see_memory_return(rig, second);
}
