/* Trimming while frees are queued, under way, or on streams that are gone. */
#include "rig.h"

GPU_TEST(trimming, any_trim_finishes_a_released_pinned_pool_on_a_dead_stream) {
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, 0);
    cupool_pool pinned = pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr ptr;
    OK(cupool_alloc(pinned, 100, stream, &ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(pinned));
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(native));
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(!driver_knows(ptr));
}

GPU_TEST(trimming, trim_waits_for_frees_flushed_onto_a_stream_with_no_handle_left) {
    for (uint32_t flags = 0; flags <= CUPOOL_STREAM_OUTLIVES_POOL; flags += 2) {
        CUstream native = new_native_stream();
        cupool_stream stream = borrow(rig, native, flags);
        cupool_pool pool = pool_with(rig, (cupool_pool_options){0});
        cupool_ptr ptr;
        OK(cupool_alloc(pool, 100, stream, &ptr));
        OK(cupool_free(ptr, stream));
        OK(cupool_stream_flush(stream));
        OK(cupool_release(stream));
        OK(cupool_pool_trim(pool, 0));
        EQUAL(stats_of(pool).reserved_bytes, 0);
        OK(cupool_release(pool));
        NATIVE(cuStreamDestroy(native));
    }
}

GPU_TEST(trimming, trim_returns_memory_whose_free_was_only_polled) {
    for (int released = 0; released < 2; released++) {
        OK(cupool_free(raw_on(rig, rig->a, MIB), rig->a));
        OK(cupool_stream_flush(rig->a));
        for (uint32_t done = 0; !done;)
            OK(cupool_stream_query(rig->a, &done));
        if (released) {
            OK(cupool_release(rig->a));
            rig->a = 0;
        }
        OK(cupool_pool_trim(rig->pool, 0));
        EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    }
}

GPU_TEST(trimming, trim_does_not_wait_for_frees_that_the_callers_own_sync_has_seen) {
    need_no_checks(rig);
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, 0);
    OK(cupool_free(raw_on(rig, stream, 100), stream));
    OK(cupool_stream_flush(stream));
    NATIVE(cuStreamSynchronize(native));
    OK(cupool_release(stream));
    hold(native);
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(!gate_is_open() && !stats_of(rig->pool).reserved_bytes);
    open_gate();
    NATIVE(cuStreamDestroy(native));
}
