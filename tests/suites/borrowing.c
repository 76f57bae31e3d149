/* Borrowed streams that their owner destroys, and when the promise that one outlives a pool ends.
 */
#include "rig.h"

/* A driver cannot tell a dead stream from the one that has its value now. So that one captures,
 * and whatever was sent to the dead one would show as a node, or spoil the graph. */
GPU_TEST(borrowing, nothing_reaches_the_stream_that_took_a_dead_ones_value) {
    for (size_t kind = 0; kind < POOL_KINDS; kind++) {
        CUstream dead;
        CUstream fresh[256];
        size_t count = 0;
        use_pool_with(rig, pool_kinds[kind]);
        dead = new_native_stream();
        cupool_stream stream = borrow(rig, dead, 0);
        cupool_buffer own = buffer_on(rig, stream, 4 * MIB);
        cupool_buffer marked = buffer_on(rig, rig->a, 4 * MIB);
        cupool_ptr raw = raw_on(rig, stream, 100);
        OK(cupool_copy(address_of(marked), address_of(own), 100, stream, CUPOOL_COPY_WAIT));
        NATIVE(cuStreamDestroy(dead));
        do
            fresh[count] = new_native_stream();
        while (fresh[count++] != dead && count < sizeof fresh / sizeof(CUstream));
        CHECK(fresh[count - 1] == dead || !cu.sim);

        capture_begin(fresh[count - 1]);
        OK(cupool_release(own));
        OK(cupool_release(marked));
        OK(cupool_free(raw, 0));
        OK(cupool_release(stream));
        OK(cupool_stream_flush(rig->a));
        CUgraph graph = capture_end(fresh[count - 1], 0);
        NATIVE(cuGraphDestroy(graph));
        while (count)
            NATIVE(cuStreamDestroy(fresh[--count]));
        OK(cupool_pool_trim(rig->pool, 0));
        cupool_pool_stats stats = stats_of(rig->pool);
        EQUAL(stats.reserved_bytes + stats.queued_bytes + stats.spilled_bytes, 0);
        CHECK(!driver_knows(raw));
    }
}

/* Leaves a free on a stream that is gone, so that a trim has to wait for the whole context. */
static void trim_through_the_context(const Rig *rig, cupool_pool pool, CUstream native) {
    cupool_stream stream = borrow(rig, native, 0);
    cupool_ptr ptr;
    OK(cupool_alloc(pool, 100, stream, &ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(native));
    OK(cupool_pool_trim(pool, 0));
    EQUAL(stats_of(pool).reserved_bytes, 0);
}

static void end_promise_with_the_default_pool(Rig *rig) {
    CUstream promised = new_native_stream();
    CUstream other = new_native_stream();
    cupool_stream stream = borrow(rig, promised, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_pool pool;
    cupool_ptr ptr;
    OK(cupool_device_default_pool(rig->device, &pool));
    OK(cupool_alloc(pool, 100, stream, &ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(pool));
    OK(cupool_release(stream));
    rig_release(rig);
    NATIVE(cuStreamDestroy(promised));

    OK(cupool_device_open(0, &rig->device));
    OK(cupool_device_default_pool(rig->device, &rig->pool));
    trim_through_the_context(rig, rig->pool, other);
}

GPU_TEST(borrowing, a_promise_ends_with_a_default_pool_that_later_comes_back) {
    end_promise_with_the_default_pool(rig);
}

GPU_TEST(borrowing, an_announcement_does_not_prolong_a_default_pool_or_its_promise) {
    cupool_announcement announcement;
    OK(cupool_device_announce_capture(rig->device, &announcement));
    end_promise_with_the_default_pool(rig);
    OK(cupool_release(announcement));
}

GPU_TEST(borrowing, a_staged_copy_does_not_prolong_a_promise) {
    CUstream promised = new_native_stream();
    CUstream other = new_native_stream();
    cupool_stream stream = borrow(rig, promised, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_ptr ptr = raw_on(rig, rig->a, 4);
    uint32_t word = 7;
    OK(cupool_copy(ptr, HOST(&word), 4, stream, CUPOOL_COPY_NO_WAIT));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(stream));
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(promised));
    trim_through_the_context(rig, rig->pool, other);
    cupool_pool pinned;
    OK(cupool_device_pinned_pool(rig->device, &pinned));
    rig_release(rig);
    OK(cupool_pool_trim(pinned, 0));
    OK(cupool_release(pinned));
}

GPU_TEST(borrowing, a_mark_does_not_prolong_a_promise) {
    CUstream promised = new_native_stream();
    cupool_stream stream = borrow(rig, promised, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_buffer workspace = buffer_on(rig, rig->a, 1024);
    set_bytes(address_of(workspace), 1, 1024, stream);
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(promised));
    cupool_scope_options options = {.struct_size = sizeof options, .workspace = workspace};
    cupool_scope scope;
    OK(cupool_scope_create(rig->pool, rig->a, &options, &scope));
    CHECK(has_bytes(address_of(workspace), 1, 1024, rig->a));
    OK(cupool_release(scope));
    OK(cupool_release(workspace));
    OK(cupool_pool_trim(rig->pool, 0));
}

GPU_TEST(borrowing, finding_a_released_pool_again_does_not_revive_a_promise) {
    CUstream promised = new_native_stream();
    CUstream other = new_native_stream();
    cupool_stream stream = borrow(rig, promised, CUPOOL_STREAM_OUTLIVES_POOL);
    cupool_ptr ptr = raw_on(rig, rig->a, 100);
    OK(cupool_free(raw_on(rig, stream, 100), 0));
    OK(cupool_release(rig->pool));
    OK(cupool_release(stream));
    NATIVE(cuStreamDestroy(promised));
    OK(cupool_pointer_get_pool(ptr, &rig->pool));
    OK(cupool_free(ptr, 0));
    trim_through_the_context(rig, rig->pool, other);
}

/* Whether a use of the stream's block on another stream had to wait for the whole context. */
static bool is_followed_through_its_context(Rig *rig, cupool_stream stream) {
    uint64_t before = cu.sim->calls("cuCtxRecordEvent") + cu.sim->calls("cuMemFree");
    cupool_ptr ptr = raw_on(rig, stream, 100);
    set_bytes(ptr, 1, 100, rig->a);
    OK(cupool_free(ptr, 0));
    return cu.sim->calls("cuCtxRecordEvent") + cu.sim->calls("cuMemFree") > before;
}

GPU_TEST(borrowing, a_wrap_can_leave_the_promise_as_it_is) {
    need_simulator();
    static const struct {
        uint32_t flags;
        bool promised;
    } wraps[] = {
        {CUPOOL_STREAM_KEEP_PROMISE, false},
        {CUPOOL_STREAM_OUTLIVES_POOL, true},
        {CUPOOL_STREAM_KEEP_PROMISE, true},
        {0, false},
        {CUPOOL_STREAM_KEEP_PROMISE, false},
        {CUPOOL_STREAM_KEEP_PROMISE | CUPOOL_STREAM_OUTLIVES_POOL, true},
    };
    CUstream native = new_native_stream();
    for (size_t i = 0; i < sizeof wraps / sizeof *wraps; i++) {
        cupool_stream stream = borrow(rig, native, wraps[i].flags);
        EQUAL(is_followed_through_its_context(rig, stream), !wraps[i].promised);
        OK(cupool_release(stream));
    }
    OK(cupool_pool_trim(rig->pool, 0));
    rig_release(rig);
    NATIVE(cuStreamDestroy(native));
}
