/* Streams and events. */
#include "rig.h"

static bool is_done(cupool_stream stream) {
    uint32_t done;
    OK(cupool_stream_query(stream, &done));
    return done;
}

ANY_TEST(streams, an_event_orders_one_stream_after_another) {
    cupool_event event;
    uint32_t done;
    cupool_ptr ptr = raw_on(rig, rig->a, 64);
    OK(cupool_pointer_mark_used(ptr, rig->b));
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_event_query(event, &done));
    EQUAL(done, 1);
    if (rig->ordinal != CUPOOL_HOST)
        hold(native_of(rig->a));
    set_bytes(ptr, 3, 64, rig->a);
    OK(cupool_event_record(event, rig->a));
    OK(cupool_stream_wait_event(rig->b, event));
    OK(cupool_event_query(event, &done));
    CHECK(done == gate_is_open() && is_done(rig->b) == gate_is_open());
    open_gate();
    CHECK(has_bytes(ptr, 3, 64, rig->b));
    OK(cupool_event_synchronize(event));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(is_done(rig->a));
    OK(cupool_release(event));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(streams, a_created_stream_is_blocking_unless_flagged) {
    cupool_stream legacy;
    cupool_stream blocking;
    OK(cupool_device_default_stream(rig->device, &legacy));
    OK(cupool_stream_create(rig->device, 0, &blocking));
    cupool_ptr ptrs[] = {raw_on(rig, blocking, 64), raw_on(rig, rig->a, 64)};
    hold(native_of(legacy));
    set_bytes(ptrs[0], 1, 64, blocking);
    OK(cupool_fill(ptrs[1], 1, 1, 64, rig->a, CUPOOL_COPY_WAIT));
    for (int i = 0; i < 20; i++)
        CHECK(!is_done(blocking));
    OK(cupool_free(ptrs[0], 0));
    OK(cupool_free(ptrs[1], 0));
    OK(cupool_release(blocking));
    OK(cupool_release(legacy));
}

GPU_TEST(streams, special_values_are_the_default_stream_or_refused) {
    cupool_stream stream = borrow(rig, NULL, 0);
    CHECK(native_of(stream) == CU_STREAM_LEGACY);
    OK(cupool_release(stream));
    FAILS(cupool_stream_wrap(rig->device, CU_STREAM_LEGACY, CUPOOL_OWNED, 0, &stream), OWNERSHIP,
          "default stream");
    FAILS(cupool_stream_wrap(rig->device, CU_STREAM_PER_THREAD, CUPOOL_OWNED, 0, &stream),
          OWNERSHIP, "default stream");
    FAILS(cupool_stream_wrap(rig->device, native_of(rig->a), CUPOOL_OWNED, 0, &stream), OWNERSHIP,
          "already owns");
    FAILS(cupool_stream_synchronize(HOST(native_of(rig->a))), INVALID_HANDLE, "cupool_stream_wrap");
}

GPU_TEST(streams, wrapping_a_live_stream_again_finds_its_heap) {
    need_cache(rig);
    CUstream native = new_native_stream();
    hold(native);
    cupool_ptr ptrs[2];
    for (int i = 0; i < 2; i++) {
        cupool_stream stream = borrow(rig, native, 0);
        ptrs[i] = raw_on(rig, stream, 10 * MIB);
        OK(cupool_free(ptrs[i], 0));
        OK(cupool_release(stream));
    }
    EQUAL(ptrs[1], ptrs[0]);
    EQUAL(stats_of(rig->pool).reserved_bytes, (is_expandable(rig) ? 10 : 64) * MIB);
    open_gate();
    NATIVE(cuStreamDestroy(native));
    OK(cupool_pool_trim(rig->pool, 0));
}

/* Destroys a borrowed stream that has blocks, and makes others until one has its value. The driver
 * may wait for the GPU in order to make many, so behind a gate it is just one. */
static void outlive_a_stream(Rig *rig, bool held) {
    CUstream dead;
    CUstream fresh[64];
    dead = new_native_stream();
    cupool_stream stream = borrow(rig, dead, 0);
    cupool_buffer own = buffer_on(rig, stream, 10 * MIB);
    cupool_buffer marked = buffer_on(rig, rig->a, 10 * MIB);
    cupool_ptr address = address_of(own);
    if (held)
        hold(dead);
    set_bytes(address, 1, 10 * MIB, stream);
    set_bytes(address_of(marked), 1, 10 * MIB, stream);
    if (!held)
        NATIVE(cuStreamSynchronize(dead));
    NATIVE(cuStreamDestroy(dead));
    int count = 0;
    do
        fresh[count] = new_native_stream();
    while (fresh[count++] != dead && count < 64 && !held);
    OK(cupool_release(own));
    OK(cupool_release(marked));
    OK(cupool_release(stream));

    /* The dead stream's work may be still to run, so its successor must not inherit its memory. */
    stream = borrow(rig, fresh[count - 1], 0);
    cupool_ptr ptr = raw_on(rig, stream, 10 * MIB);
    CHECK(!held || ptr != address);
    OK(cupool_free(ptr, 0));
    OK(cupool_release(stream));
    while (count)
        NATIVE(cuStreamDestroy(fresh[--count]));
    if (held)
        open_gate_soon();
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(gate_is_open());
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(streams, a_dead_borrowed_stream_never_reaches_the_driver) {
    outlive_a_stream(rig, false);
}

GPU_TEST(streams, trim_waits_for_the_work_of_a_dead_borrowed_stream) {
    outlive_a_stream(rig, true);
}

GPU_TEST(streams, a_promise_spares_the_wait_for_the_whole_context) {
    CUstream native = new_native_stream();
    cupool_stream stream = borrow(rig, native, CUPOOL_STREAM_OUTLIVES_POOL);
    hold(native_of(rig->b));
    cupool_ptr ptr = raw_on(rig, stream, MIB);
    set_bytes(ptr, 4, MIB, stream);
    CHECK(has_bytes(ptr, 4, MIB, rig->a));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(stream));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    NATIVE(cuStreamDestroy(native));
}

GPU_TEST(streams, owned_streams_and_events_are_destroyed_and_borrowed_ones_are_not) {
    CUstream native;
    CUevent event;
    cupool_handle handles[3];
    NATIVE(cuStreamCreate(&native, 0));
    NATIVE(cuEventCreate(&event, 0));
    for (uint32_t ownership = CUPOOL_BORROWED; ownership; ownership--) {
        NATIVE(cuEventRecord(event, native));
        OK(cupool_stream_wrap(rig->device, native, ownership, 0, &handles[0]));
        OK(cupool_event_wrap(rig->device, event, ownership, &handles[1]));
        if (ownership == CUPOOL_OWNED)
            FAILS(cupool_event_wrap(rig->device, event, ownership, &handles[2]), OWNERSHIP,
                  "already owns");
        OK(cupool_event_record(handles[1], handles[0]));
        OK(cupool_release(handles[0]));
        OK(cupool_release(handles[1]));
    }
}

GPU_TEST(streams, one_of_a_green_context_works_as_any_other) {
    if (!cu.cuGreenCtxStreamCreate)
        rig_skip("it needs CUDA 12.5");
    CUdevResource all = {0};
    CUdevResource part = {0};
    unsigned parts = 1;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUstream native;
    NATIVE(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    NATIVE(cuDevSmResourceSplitByCount(&part, &parts, &all, NULL, 0, 8));
    NATIVE(cuDevResourceGenerateDesc(&description, &part, 1));
    NATIVE(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    NATIVE(cuGreenCtxStreamCreate(&native, green, CU_STREAM_NON_BLOCKING, 0));
    cupool_stream stream = borrow(rig, native, 0);
    cupool_ptr own = raw_on(rig, stream, MIB);
    cupool_ptr other = raw_on(rig, rig->a, MIB);
    set_pattern(own, 7, MIB, stream);
    OK(cupool_copy(other, own, MIB, stream, CUPOOL_COPY_WAIT));
    CHECK(has_pattern(other, 7, MIB, rig->a));
    OK(cupool_free(own, rig->a));
    OK(cupool_free(other, stream));
    OK(cupool_release(stream));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    NATIVE(cuStreamDestroy(native));
    NATIVE(cuGreenCtxDestroy(green));
}
