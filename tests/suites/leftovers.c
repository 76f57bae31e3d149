/* What outlasts the caller's last sight of it: pools that linger, marks, and queued frees. */
#include "rig.h"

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

GPU_TEST(leftovers, a_promise_ends_with_a_default_pool_that_later_comes_back) {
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

GPU_TEST(leftovers, a_relayed_copy_does_not_prolong_a_promise) {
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

GPU_TEST(leftovers, a_mark_does_not_prolong_a_promise) {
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

GPU_TEST(leftovers, any_trim_finishes_a_released_pinned_pool_on_a_dead_stream) {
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

/* The host device's pool and stream. */
static Rig host_with(cupool_pool_options options) {
    Rig host = {.ordinal = CUPOOL_HOST};
    OK(cupool_device_open(CUPOOL_HOST, &host.device));
    OK(cupool_stream_create(host.device, 0, &host.a));
    host.pool = pool_with(&host, options);
    return host;
}

GPU_TEST(leftovers, the_hosts_spilled_block_does_not_make_a_copy_one_between_gpus) {
    need_simulator();
    Rig host = host_with((cupool_pool_options){.limit_bytes = 1, .spill_bytes = MIB});
    cupool_device other;
    cupool_stream elsewhere;
    OK(cupool_device_open(1, &other));
    OK(cupool_device_default_stream(other, &elsewhere));
    cupool_ptr spilled = raw_on(&host, host.a, 100);
    cupool_ptr ptr = raw_on(rig, rig->a, 100);
    FAILS(cupool_copy(spilled, ptr, 100, elsewhere, 0), WRONG_DEVICE, "pass a stream of that GPU");
    OK(cupool_free(spilled, 0));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(elsewhere));
    OK(cupool_release(other));
    rig_release(&host);
}

GPU_TEST(leftovers, a_host_scope_waits_for_a_gpu_that_still_reads_its_workspace) {
    Rig host = host_with((cupool_pool_options){0});
    cupool_buffer workspace = buffer_on(&host, host.a, 1024);
    cupool_ptr ptr = raw_on(rig, rig->a, 1024);
    memset(ON_CPU(address_of(workspace)), 1, 1024);
    hold(native_of(rig->a));
    OK(cupool_copy(ptr, address_of(workspace), 1024, rig->a, CUPOOL_COPY_NO_WAIT));
    open_gate_soon();
    cupool_scope_options options = {.struct_size = sizeof options, .workspace = workspace};
    cupool_scope scope;
    cupool_ptr member;
    OK(cupool_scope_create(host.pool, host.a, &options, &scope));
    OK(cupool_scope_alloc(scope, 1024, &member));
    memset(ON_CPU(member), 2, 1024);
    CHECK(has_bytes(ptr, 1, 1024, rig->a));
    OK(cupool_release(scope));
    OK(cupool_release(workspace));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(rig->a));
    rig_release(&host);
}

GPU_TEST(leftovers, trim_waits_for_frees_flushed_onto_a_stream_with_no_handle_left) {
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

/* The real driver crashes within some ten rounds if such a pool is destroyed at once. */
GPU_TEST(leftovers, a_pool_released_with_a_free_under_way_goes_at_a_later_sync) {
    const uint32_t kinds[] = {0, CUPOOL_POOL_DIRECT,
#ifndef _WIN32
                              CUPOOL_POOL_SHAREABLE
#endif
    };
    for (size_t round = 0; round < 45; round++) {
        uint32_t flags = kinds[round % (sizeof kinds / sizeof *kinds)];
        cupool_pool pool = pool_with(rig, (cupool_pool_options){.flags = flags});
        cupool_ptr ptr;
        OK(cupool_alloc(pool, MIB, rig->a, &ptr));
        hold(native_of(rig->a));
        set_bytes(ptr, 1, MIB, rig->a);
        OK(cupool_free(ptr, rig->a));
        OK(cupool_stream_flush(rig->a));
        uint64_t destroyed = cu.sim ? cu.sim->calls("cuMemPoolDestroy") : 0;
        OK(cupool_release(pool));
        /* A sync would wait for a shareable one. */
        OK(flags == CUPOOL_POOL_SHAREABLE ? CUPOOL_OK : cupool_stream_synchronize(rig->b));
        CHECK(!cu.sim || cu.sim->calls("cuMemPoolDestroy") == destroyed);
        open_gate();
        OK(cupool_stream_synchronize(rig->a));
        CHECK(!cu.sim || cu.sim->calls("cuMemPoolDestroy") == destroyed + 1);
    }
}

GPU_TEST(leftovers, trim_returns_memory_whose_free_was_only_polled) {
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

GPU_TEST(leftovers, trim_does_not_wait_for_frees_that_the_callers_own_sync_has_seen) {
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

GPU_TEST(leftovers, finding_a_released_pool_again_does_not_revive_a_promise) {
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

#ifndef _WIN32
GPU_TEST(leftovers, a_released_shareable_pool_holds_up_no_open_and_goes_at_a_sync) {
    cupool_pool pool = pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_SHAREABLE});
    cupool_ptr ptr;
    cupool_device host;
    OK(cupool_alloc(pool, MIB, rig->a, &ptr));
    OK(cupool_free(ptr, rig->a));
    hold(native_of(rig->b));
    OK(cupool_release(pool));
    OK(cupool_device_open(CUPOOL_HOST, &host));
    OK(cupool_release(host));
    CHECK(!gate_is_open());
    open_gate();
    uint64_t destroyed = cu.sim ? cu.sim->calls("cuMemPoolDestroy") : 0;
    OK(cupool_stream_synchronize(rig->a));
    CHECK(!cu.sim || cu.sim->calls("cuMemPoolDestroy") == destroyed + 1);
}
#endif
