/* A graph holds what it uses from its capture to its death, and nothing for longer. */
#include "rig.h"

#define BYTES (128 * MIB)

/* ---- Releases inside a capture that no call has named ---- */

static void release_one(void *buffer, int index) {
    (void)index;
    OK(cupool_release(*(cupool_buffer *)buffer));
}

typedef enum { AT_HOME, MARKED_BEFORE, BY_FINALIZER, BY_FINALIZER_UNTOLD } Release;

/* Captures a copy from a buffer of sevens, releases that, and checks that launches read sevens. */
static CUgraphExec copy_from_released(const Rig *rig, cupool_stream stream, Release how) {
    CUstream native = native_of(stream);
    cupool_stream home = how == MARKED_BEFORE ? rig->b : stream;
    cupool_ptr result = raw_on(rig, rig->b, 4096);
    cupool_buffer buffer = buffer_on(rig, home, 4096);
    cupool_ptr ptr = address_of(buffer);
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_fill(ptr, 7, 1, 4096, stream, CUPOOL_COPY_WAIT));
    capture_begin(native);
    NATIVE(cuMemcpyAsync(result, ptr, 4096, native));
    if (how >= BY_FINALIZER)
        on_threads(1, release_one, &buffer);
    else
        OK(cupool_release(buffer));
    CUgraphExec executable =
        instantiate(capture_end(how == BY_FINALIZER ? native_of(stream) : native, 1));

    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 4096);
    cupool_ptr next = raw_on(rig, home, 4096);
    OK(cupool_fill(next, 9, 1, 4096, home, CUPOOL_COPY_WAIT));
    NATIVE(cuGraphLaunch(executable, native));
    NATIVE(cuStreamSynchronize(native));
    CHECK(has_bytes(result, 7, 4096, rig->b));
    OK(cupool_free(next, 0));
    OK(cupool_free(result, 0));
    return executable;
}

GPU_TEST(graph_lives, a_buffer_that_is_released_in_a_capture_is_held_until_the_graph_dies) {
    CUstream native = new_native_stream();
    cupool_stream promised = borrow(rig, native, CUPOOL_STREAM_OUTLIVES_POOL);
    OK(cupool_free(raw_on(rig, promised, 1), 0));
    for (Release how = AT_HOME; how <= BY_FINALIZER; how++) {
        destroy_and_see_memory_return(rig, copy_from_released(rig, rig->a, how));
        if (how != MARKED_BEFORE)
            destroy_and_see_memory_return(rig, copy_from_released(rig, promised, how));
    }
    OK(cupool_release(promised));
    rig_release(rig);
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(graph_lives, one_that_only_a_finalizer_saw_captured_is_held_until_its_stream_goes) {
    NATIVE(cuGraphExecDestroy(copy_from_released(rig, rig->a, BY_FINALIZER_UNTOLD)));
    OK(cupool_release(rig->a));
    rig->a = 0;
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

/* A promise keeps a stream within reach when it has no handle. */
GPU_TEST(graph_lives, or_until_its_streams_promise_ends) {
    CUstream native = new_native_stream();
    cupool_stream promised = borrow(rig, native, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_buffer buffer = buffer_on(rig, promised, 4096);
    OK(cupool_release(promised));
    capture_begin(native);
    on_threads(1, release_one, &buffer);
    CUgraph graph = capture_end(native, 0);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 4096);
    NATIVE(cuGraphDestroy(graph));
    OK(cupool_release(borrow(rig, native, 0)));
    NATIVE(cuStreamDestroy(native));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(graph_lives, a_borrowed_stream_may_be_named_by_a_handle_from_inside_the_capture) {
    CUstream native = new_native_stream();
    cupool_stream before = borrow(rig, native, 0);
    cupool_ptr ptr = raw_on(rig, before, 4096);
    capture_begin(native);
    cupool_stream during = borrow(rig, native, 0);
    OK(cupool_stream_flush(during));
    OK(cupool_free(ptr, 0));
    CUgraphExec executable = instantiate(capture_end(native, 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 4096);
    OK(cupool_release(before));
    OK(cupool_release(during));
    destroy_and_see_memory_return(rig, executable);
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(graph_lives, the_end_of_an_announcement_for_another_capture_ends_no_hold) {
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, 0);
    cupool_ptr ptr = raw_on(rig, stream, 4096);
    cupool_announcement others;
    OK(cupool_device_announce_capture(rig->device, &others));
    capture_begin(native);
    OK(cupool_stream_flush(stream));
    OK(cupool_release(others));
    OK(cupool_free(ptr, 0));
    CUgraphExec executable = instantiate(capture_end(native, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 4096);
    OK(cupool_release(stream));
    destroy_and_see_memory_return(rig, executable);
    NATIVE(cuStreamDestroy(native));
}

/* The GPU's timeline says nothing of captured work. */
GPU_TEST(graph_lives, an_exported_temporary_is_not_reused_in_its_capture) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE});
    CUstream native = native_of(rig->a);
    cupool_ptr ptrs[2];
    capture_begin(native);
    for (int i = 0; i < 2; i++) {
        ptrs[i] = raw_on(rig, rig->a, BYTES);
        OK(cupool_pointer_mark_exported(ptrs[i]));
        OK(cupool_free(ptrs[i], 0));
        OK(cupool_pool_trim(rig->pool, 0));
    }
    CHECK(ptrs[0] != ptrs[1]);
    destroy_and_see_memory_return(rig, instantiate(capture_end(native, 0)));
}

static void trim(void *pool, int index) {
    (void)index;
    OK(cupool_pool_trim(*(cupool_pool *)pool, 0));
}

static uint64_t touches_of_captured_graphs(void) {
    return cu.sim->calls("cuGraphRetainUserObject") - cu.sim->calls("cuGraphCreate");
}

GPU_TEST(graph_lives, a_finalizer_never_touches_the_graph) {
    need_simulator();
    CUstream native = native_of(rig->a);
    cupool_buffer buffer = buffer_on(rig, rig->a, 4096);
    capture_begin(native);
    uint64_t touches = touches_of_captured_graphs();
    on_threads(1, release_one, &buffer);
    on_threads(1, trim, &rig->pool);
    EQUAL(touches_of_captured_graphs(), touches);
    OK(cupool_stream_flush(rig->a));
    EQUAL(touches_of_captured_graphs(), touches + 1);
    destroy_and_see_memory_return(rig, instantiate(capture_end(native, 0)));
}

GPU_TEST(graph_lives, a_graph_whose_own_block_was_freed_on_no_stream_launches_again) {
    need_driver_pool();
    CUstream native = native_of(rig->a);
    capture_begin(native);
    cupool_ptr ptr = raw_on(rig, rig->a, 64);
    set_bytes(ptr, 1, 64, rig->a);
    OK(cupool_free(ptr, 0));
    CUgraphExec executable = instantiate(capture_end(native, 3));
    for (int launch = 0; launch < 3; launch++)
        NATIVE(cuGraphLaunch(executable, native));
    OK(cupool_stream_synchronize(rig->a));
    destroy_and_see_memory_return(rig, executable);
}

/* ---- After its death ---- */

static CUgraphExec capture_a_temporary(const Rig *rig, cupool_stream stream, CUstream native,
                                       cupool_graph_heap heap) {
    capture_begin(native);
    if (heap)
        OK(cupool_graph_heap_join(heap, stream));
    cupool_ptr ptr = raw_on(rig, stream, BYTES);
    set_bytes(ptr, 1, 4096, stream);
    OK(cupool_free(ptr, stream));
    return instantiate(capture_end(native, 1));
}

/* Every call finds its stream capturing. */
GPU_TEST(graph_lives, capturing_one_graph_after_another_takes_about_ones_memory) {
    enum { UNMARKED = 1, BORROWED = 2, SHARED = 4, TWO_STREAMS = 8 };
    if (cu.sim)
        cu.sim->delay_deaths(true);
    for (int ways = 0; ways <= TWO_STREAMS + UNMARKED; ways++) {
        use_pool_with(rig, (cupool_pool_options){
                               .flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE |
                                        (ways & UNMARKED ? CUPOOL_POOL_UNMARKED_STREAMS : 0)});
        CUstream own = new_native_stream();
        cupool_stream borrowed = borrow(rig, own, 0);
        for (int i = 0; i < 12; i++) {
            cupool_stream stream = ways & BORROWED                 ? borrowed
                                   : (ways & TWO_STREAMS) && i % 2 ? rig->b
                                                                   : rig->a;
            CUstream native = native_of(stream);
            cupool_graph_heap heap = 0;
            if (ways & SHARED)
                OK(cupool_graph_heap_create(0, &heap));
            CUgraphExec executable = capture_a_temporary(rig, stream, native, heap);
            NATIVE(cuGraphLaunch(executable, native));
            NATIVE(cuStreamSynchronize(native));
            NATIVE(cuGraphExecDestroy(executable));
            OK(cupool_release(heap));
        }
        cr_assert(stats_of(rig->pool).peak_reserved_bytes <= 2 * BYTES, "way %d took %d MiB", ways,
                  (int)(stats_of(rig->pool).peak_reserved_bytes / MIB));
        OK(cupool_release(borrowed));
        NATIVE(cuStreamDestroy(own));
    }
    if (cu.sim)
        cu.sim->delay_deaths(false);
}

GPU_TEST(graph_lives, one_trim_after_a_graph_is_destroyed_gives_all_of_its_memory_back) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE});
    CUstream native = native_of(rig->a);
    if (cu.sim)
        cu.sim->delay_deaths(true);
    for (int i = 0; i < (cu.sim ? 10 : 200); i++) {
        CUgraphExec executable = capture_a_temporary(rig, rig->a, native, 0);
        NATIVE(cuGraphLaunch(executable, native));
        if (i % 2)
            NATIVE(cuStreamSynchronize(native));
        NATIVE(cuGraphExecDestroy(executable));
        NATIVE(cuStreamSynchronize(native));
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    }
    if (cu.sim)
        cu.sim->delay_deaths(false);
}

GPU_TEST(graph_lives, graphs_that_share_a_heap_share_a_temporary_that_a_branch_uses) {
    enum { GRAPHS = 10 };
    CUstream native = native_of(rig->a);
    CUgraphExec executables[GRAPHS];
    cupool_graph_heap heap;
    cupool_event event;
    OK(cupool_graph_heap_create(0, &heap));
    OK(cupool_event_create(rig->device, 0, &event));
    for (int i = 0; i < GRAPHS; i++) {
        capture_begin(native);
        OK(cupool_graph_heap_join(heap, rig->a));
        cupool_ptr ptr = raw_on(rig, rig->a, BYTES);
        OK(cupool_event_record(event, rig->a));
        OK(cupool_stream_wait_event(rig->b, event));
        set_bytes(ptr, 1, 4096, rig->b);
        OK(cupool_free(ptr, 0));
        cupool_ptr next = raw_on(rig, rig->a, BYTES);
        CHECK(next != ptr);
        OK(cupool_free(next, 0));
        OK(cupool_event_record(event, rig->b));
        OK(cupool_stream_wait_event(rig->a, event));
        executables[i] = instantiate(capture_end(native, 1));
    }
    CHECK(stats_of(rig->pool).reserved_bytes <= 3 * BYTES);
    OK(cupool_release(event));
    OK(cupool_release(heap));
    for (int i = 1; i < GRAPHS; i++)
        NATIVE(cuGraphExecDestroy(executables[i]));
    destroy_and_see_memory_return(rig, executables[0]);
}
