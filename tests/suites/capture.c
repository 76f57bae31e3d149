/* Graph capture. */
#include "rig.h"

#include <stdatomic.h>
#include <unistd.h>

GPU_TEST(capture, raw_blocks_become_the_graphs) {
    need_driver_pool();
    CUstream native = native_of(rig->a);
    cupool_pointer_info info = {.struct_size = sizeof info};
    cupool_ptr result = raw_on(rig, rig->a, 128);
    cupool_buffer buffer;
    capture_begin(native);
    for (uint8_t i = 0; i < 2; i++) {
        cupool_ptr ptr = raw_on(rig, rig->a, 64);
        OK(cupool_pointer_get_info(ptr, &info));
        EQUAL(info.flags, CUPOOL_POINTER_IN_GRAPH);
        FAILS(cupool_buffer_wrap(ptr, 64, rig->a, CUPOOL_OWNED, &buffer), CAPTURE,
              "graph's memory");
        set_bytes(ptr, 7, 64, rig->a);
        OK(cupool_copy(result + UINT64_C(64) * i, ptr, 64, rig->a, 0));
        OK(cupool_free(ptr, i ? 0 : rig->a));
    }
    OK(cupool_stream_flush(rig->a));
    CUgraphExec executable = instantiate(capture_end(native, 8));
    for (int launch = 0; launch < 2; launch++) {
        set_bytes(result, 0, 128, rig->a);
        NATIVE(cuGraphLaunch(executable, native));
        CHECK(has_bytes(result, 7, 128, rig->a));
    }
    EQUAL(stats_of(rig->pool).alloc_count, 1);
    OK(cupool_free(result, 0));
    destroy_and_see_memory_return(rig, executable);
}

GPU_TEST(capture, a_graphs_block_can_be_freed_after_a_launch_or_with_none) {
    need_driver_pool();
    CUstream native = native_of(rig->a);
    for (int launched = 0; launched < 2; launched++) {
        capture_begin(native);
        cupool_ptr ptr = raw_on(rig, rig->a, 64);
        set_bytes(ptr, 3, 64, rig->a);
        CUgraphExec executable = instantiate(capture_end(native, 2));
        if (launched) {
            NATIVE(cuGraphLaunch(executable, native));
            CHECK(has_bytes(ptr, 3, 64, rig->a));
        }
        OK(cupool_free(ptr, rig->a));
        OK(cupool_stream_synchronize(rig->a));
        FAILS(cupool_free(ptr, 0), INVALID_POINTER, "not in a block that cupool owns");
        NATIVE(cuGraphExecDestroy(executable));
    }
}

GPU_TEST(capture, an_older_block_is_held_until_the_graph_dies) {
    CUstream native = native_of(rig->a);
    for (int way = 0; way < 3; way++) {
        cupool_ptr old = raw_on(rig, rig->a, 4096);
        capture_begin(native);
        if (way == 2)
            set_bytes(old, 1, 4096, rig->a);
        else
            NATIVE(cuMemsetD8Async(old, 1, 4096, native));
        if (way == 1)
            OK(cupool_stream_flush(rig->a));
        if (way < 2)
            OK(cupool_free(old, way ? 0 : rig->a));
        CUgraphExec executable = instantiate(capture_end(native, 1));
        if (way == 2)
            OK(cupool_free(old, rig->a));

        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).queued_bytes, 4096);
        cupool_ptr next = raw_on(rig, rig->a, 4096);
        set_bytes(next, 2, 4096, rig->a);
        NATIVE(cuGraphLaunch(executable, native));
        CHECK(has_bytes(next, 2, 4096, rig->a));
        OK(cupool_free(next, rig->a));
        destroy_and_see_memory_return(rig, executable);
    }
}

GPU_TEST(capture, a_block_released_after_the_capture_is_not_held) {
    CUstream native = native_of(rig->a);
    cupool_buffer buffer = buffer_on(rig, rig->a, 4096);
    capture_begin(native);
    OK(cupool_stream_flush(rig->a));
    CUgraph graph = capture_end(native, 0);
    OK(cupool_release(buffer));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    NATIVE(cuGraphDestroy(graph));
}

GPU_TEST(capture, what_cannot_be_captured_is_refused_and_spoils_nothing) {
    CUstream native = native_of(rig->a);
    cupool_ptr ptr = raw_on(rig, rig->a, 128);
    cupool_event outside;
    cupool_event inside;
    cupool_buffer buffer;
    uint32_t done;
    OK(cupool_event_create(rig->device, 0, &outside));
    OK(cupool_event_create(rig->device, 0, &inside));
    OK(cupool_event_record(outside, rig->b));
    capture_begin(native);
    if (!is_expandable(rig))
        FAILS(cupool_buffer_alloc(rig->pool, 64, rig->a, &buffer), CAPTURE,
              "CUPOOL_POOL_ORDINARY_IN_CAPTURE");
    FAILS(cupool_copy(ptr, ptr + 64, 64, rig->a, CUPOOL_COPY_WAIT), CAPTURE, "a copy that waits");
    FAILS(cupool_copy(ptr, HOST(&done), 4, rig->a, 0), CAPTURE, "a copy that waits");
    FAILS(cupool_fill(ptr, 0, 1, 1, rig->a, CUPOOL_COPY_WAIT), CAPTURE, "a fill that waits");
    FAILS(cupool_stream_synchronize(rig->a), CAPTURE, "capturing");
    FAILS(cupool_stream_query(rig->a, &done), CAPTURE, "capturing");
    FAILS(cupool_stream_wait_event(rig->a, outside), CAPTURE, "from outside");
    FAILS(cupool_pointer_mark_used(ptr, rig->b), CAPTURE, "before the capture");
    OK(cupool_event_record(inside, rig->a));
    FAILS(cupool_event_query(inside, &done), CAPTURE, "recorded during");
    FAILS(cupool_event_synchronize(inside), CAPTURE, "recorded during");
    OK(cupool_pool_trim(rig->pool, 0));
    OK(cupool_free(raw_on(rig, rig->b, MIB), rig->b));
    OK(cupool_stream_synchronize(rig->b));
    EQUAL(stats_of(rig->pool).live_bytes, 128);
    NATIVE(cuGraphDestroy(capture_end(native, 0)));
    OK(cupool_release(inside));
    OK(cupool_release(outside));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(capture, the_default_stream_spares_a_blocking_streams_capture) {
    CUstream native;
    NATIVE(cuStreamCreate(&native, CU_STREAM_DEFAULT));
    cupool_stream legacy = borrow(rig, NULL, 0);
    cupool_ptr old = raw_on(rig, legacy, 64);
    capture_begin(native);
    cupool_stream wrapped = borrow(rig, native, 0);
    set_bytes(old, 1, 64, wrapped);
    cupool_ptr ptr = raw_on(rig, legacy, 100 * MIB);
    FAILS(cupool_fill(ptr, 0, 1, 1, legacy, 0), CAPTURE, "default stream");
    FAILS(cupool_stream_synchronize(legacy), CAPTURE, "default stream");
    OK(cupool_free(ptr, legacy));
    OK(cupool_stream_flush(legacy));
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(stats_of(rig->pool).reserved_bytes < 100 * MIB);
    OK(cupool_free(old, 0));
    OK(cupool_release(legacy));
    rig_release(rig);
    NATIVE(cuGraphDestroy(capture_end(native, 1)));
    OK(cupool_stream_synchronize(wrapped));
    OK(cupool_release(wrapped));
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(capture, a_pool_can_serve_ordinary_memory) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_ORDINARY_IN_CAPTURE});
    CUstream native = native_of(rig->a);
    capture_begin(native);
    cupool_buffer buffer = buffer_on(rig, rig->a, MIB);
    cupool_ptr ptr = address_of(buffer);
    OK(cupool_fill(ptr, 1, 1, MIB, rig->b, CUPOOL_COPY_WAIT));
    NATIVE(cuMemsetD8Async(ptr, 2, MIB, native));
    CUgraphExec executable = instantiate(capture_end(native, 1));
    NATIVE(cuGraphLaunch(executable, native));
    CHECK(has_bytes(ptr, 2, MIB, rig->a));
    OK(cupool_release(buffer));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, MIB);
    destroy_and_see_memory_return(rig, executable);
}

GPU_TEST(capture, a_block_freed_in_a_capture_follows_the_streams_earlier_work) {
    CUstream native = native_of(rig->b);
    cupool_ptr old = raw_on(rig, rig->a, 4096);
    OK(cupool_stream_synchronize(rig->a));
    hold(native);
    NATIVE(cuMemsetD8Async(old, 1, 4096, native));
    capture_begin(native);
    OK(cupool_free(old, rig->b));
    NATIVE(cuGraphDestroy(capture_end(native, 0)));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).queued_bytes, 4096);
    open_gate();
    OK(cupool_stream_synchronize(rig->b));
}

GPU_TEST(capture, a_graphs_block_with_no_free_node_outlives_the_graph) {
    need_driver_pool();
    CUstream native = new_native_stream();
    cupool_stream borrowed = borrow(rig, native, 0);
    capture_begin(native);
    cupool_ptr ptr = raw_on(rig, borrowed, 64);
    set_bytes(ptr, 1, 64, borrowed);
    OK(cupool_free(ptr, 0));
    CUgraphExec executable = instantiate(capture_end(native, 2));
    NATIVE(cuGraphLaunch(executable, native_of(rig->b)));
    OK(cupool_stream_synchronize(borrowed));
    NATIVE(cuMemsetD8Async(ptr, 2, 64, native_of(rig->b)));
    OK(cupool_stream_synchronize(rig->b));
    NATIVE(cuGraphExecDestroy(executable));
    OK(cupool_pool_trim(rig->pool, 0));
    OK(cupool_release(borrowed));
    NATIVE(cuStreamDestroy(native));
}

static void free_natively(void *count, cupool_ptr ptr, uint64_t bytes) {
    NATIVE(cuMemFree(ptr));
    *(int *)count += bytes == 4096;
}

GPU_TEST(capture, a_callback_may_call_the_driver_during_a_capture) {
    int freed = 0;
    CUdeviceptr foreign;
    cupool_buffer buffer;
    cupool_buffer_wrap_options options = {sizeof options, 0, free_natively, &freed};
    NATIVE(cuMemAlloc(&foreign, 4096));
    OK(cupool_buffer_wrap_ex(foreign, 4096, rig->b, CUPOOL_OWNED, &options, &buffer));
    capture_begin(native_of(rig->a));
    OK(cupool_release(buffer));
    OK(cupool_stream_synchronize(rig->b));
    CHECK(freed == 1);
    NATIVE(cuGraphDestroy(capture_end(native_of(rig->a), 0)));
}

GPU_TEST(capture, trim_spares_a_promised_streams_capture) {
    CUstream natives[2];
    cupool_stream streams[2];
    for (uint32_t i = 0; i < 2; i++) {
        natives[i] = new_native_stream();
        streams[i] = borrow(rig, natives[i], i * CUPOOL_STREAM_OUTLIVES_POOL);
        OK(cupool_free(raw_on(rig, streams[i], MIB), 0));
    }
    capture_begin(natives[1]);
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuGraphDestroy(capture_end(natives[1], 0)));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    rig_release(rig);
    for (int i = 0; i < 2; i++) {
        OK(cupool_release(streams[i]));
        NATIVE(cuStreamDestroy(natives[i]));
    }
}

enum { OLDER = 300 };

typedef struct Race {
    const Rig *rig;
    cupool_stream stream;
    CUstreamCaptureMode mode;
    cupool_ptr target;
    cupool_handle older[OLDER];
    atomic_int released;
} Race;

static void capture_or_release(void *argument, int index) {
    Race *race = argument;
    CUstream native = native_of(race->stream);
    for (int i = 0; index && i < OLDER; i++) {
        usleep(50);
        OK(cupool_release(race->older[i]));
        race->released++;
    }
    for (int seen; !index && (seen = race->released) < OLDER;) {
        NATIVE(cuStreamBeginCapture(native, race->mode));
        set_bytes(race->target, 1, 64, race->stream);
        while (race->released < seen + 3 && race->released < OLDER)
            usleep(10);
        NATIVE(cuGraphDestroy(capture_end(native, 1)));
        OK(cupool_stream_flush(race->stream));
    }
}

GPU_TEST(capture, releases_on_another_thread_leave_every_capture_clean) {
    static Race race;
    for (int round = 0; round < 6; round++) {
        race = (Race){.rig = rig, .mode = round % 3};
        OK(cupool_stream_create(rig->device, round < 3 ? 0 : CUPOOL_STREAM_NON_BLOCKING,
                                &race.stream));
        race.target = raw_on(rig, race.stream, 64);
        /* Buffers of the capturing stream, and whole pools and streams, in turn. */
        for (int i = 0; i < OLDER; i += 5) {
            cupool_handle *h = &race.older[i];
            cupool_pool_options options = {.struct_size = sizeof options,
                                           .flags = i % 2 ? CUPOOL_POOL_DIRECT : 0};
            if (i % 25)
                OK(cupool_share(rig->pool, &h[0]));
            else
                OK(cupool_pool_create(rig->device, &options, &h[0]));
            OK(cupool_stream_create(rig->device, 0, &h[1]));
            OK(cupool_buffer_alloc(h[0], 1000, race.stream, &h[2]));
            OK(cupool_buffer_alloc(h[0], 1000, h[1], &h[3]));
            OK(cupool_buffer_mark_used(h[3], race.stream));
            OK(cupool_buffer_alloc(h[0], 1000, h[1], &h[4]));
        }
        on_threads(2, capture_or_release, &race);
        OK(cupool_free(race.target, 0));
        OK(cupool_release(race.stream));
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).live_bytes, 0);
    }
}
