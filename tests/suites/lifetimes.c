/* Releasing at the worst moment. */
#include "rig.h"

#include <unistd.h>

ANY_TEST(lifetimes, every_order_of_release_is_right) {
    need_no_checks(rig);
    enum { DEVICE, POOL, STREAM, BUFFER, VIEW, COUNT };
    rig_release(rig);
    for (int order = 0; order < 120; order++) {
        cupool_handle handles[COUNT];
        OK(cupool_device_open(rig->ordinal, &handles[DEVICE]));
        OK(order % 2 ? cupool_pool_create(handles[DEVICE], NULL, &handles[POOL])
                     : cupool_device_default_pool(handles[DEVICE], &handles[POOL]));
        OK(order % 3 ? cupool_stream_create(handles[DEVICE], 0, &handles[STREAM])
                     : cupool_device_default_stream(handles[DEVICE], &handles[STREAM]));
        OK(cupool_buffer_alloc(handles[POOL], 64, handles[STREAM], &handles[BUFFER]));
        OK(cupool_buffer_view(handles[BUFFER], 8, 1, &handles[VIEW]));
        cupool_ptr ptr = address_of(handles[VIEW]);
        OK(cupool_fill(ptr, (uint32_t)order, 1, 1, handles[STREAM], CUPOOL_COPY_WAIT));

        int holders = 2;
        int kinds[COUNT] = {DEVICE, POOL, STREAM, BUFFER, VIEW};
        for (int left = COUNT, choice = order; left; choice /= left--) {
            int kind = kinds[choice % left];
            kinds[choice % left] = kinds[left - 1];
            OK(cupool_release(handles[kind]));
            holders -= kind >= BUFFER;
            uint8_t byte = 0;
            if (holders && rig->ordinal == CUPOOL_HOST) {
                byte = *(uint8_t *)(uintptr_t)ptr;
            } else if (holders) {
                NATIVE(cuMemcpyAsync(HOST(&byte), ptr, 1, CU_STREAM_LEGACY));
                NATIVE(cuStreamSynchronize(CU_STREAM_LEGACY));
            }
            CHECK(!holders || byte == order);
        }
        FAILS(cupool_free(ptr, 0), INVALID_POINTER, "not in a block that cupool owns");
        CHECK(rig->ordinal == CUPOOL_HOST || rig_pool_flags() || !driver_knows(ptr));
        finish_releases();
        CHECK(rig->ordinal == CUPOOL_HOST || !driver_knows(ptr));
        if (cu.sim)
            cr_assert_str_eq(cu.sim->leaks(), "context ", "order %d left %s", order,
                             cu.sim->leaks());
    }
}

GPU_TEST(lifetimes, nothing_waits_when_all_is_released_behind_held_streams) {
    cupool_stream streams[] = {rig->a, rig->b, borrow(rig, NULL, 0)};
    cupool_buffer buffers[3];
    cupool_ptr ptrs[3];
    cupool_event event;
    OK(cupool_event_create(rig->device, 0, &event));
    for (int i = 0; i < 3; i++) {
        buffers[i] = buffer_on(rig, streams[i], 4 * MIB);
        ptrs[i] = raw_on(rig, streams[i], 100);
    }
    for (int i = 0; i < 3; i++) {
        hold(native_of(streams[i]));
        set_bytes(address_of(buffers[(i + 1) % 3]), 1, 4 * MIB, streams[i]);
        set_bytes(ptrs[i], 1, 100, streams[i]);
    }
    OK(cupool_event_record(event, rig->a));
    OK(cupool_release(streams[2]));
    rig_release(rig);
    OK(cupool_release(event));
    for (int i = 0; i < 3; i++) {
        OK(cupool_release(buffers[i]));
        OK(cupool_free(ptrs[i], 0));
    }
    CHECK(!gate_is_open());
}

typedef struct Stall {
    Rig *rig;
    cupool_ptr target;
    cupool_handle handles[4];
} Stall;

static void upload_or_release(void *argument, int index) {
    static char source[32 << 20];
    Stall *stall = argument;
    if (index == 0) {
        OK(cupool_copy(stall->target, HOST(source), sizeof source, stall->rig->a, 0));
        return;
    }
    usleep(50000);
    for (int i = 0; i < 4; i++)
        OK(cupool_release(stall->handles[i]));
    open_gate();
}

/* The driver keeps a lock during a pageable copy, which some of its other calls wait for. */
GPU_TEST(lifetimes, release_does_not_stall_behind_another_threads_upload) {
    Stall stall = {rig, raw_on(rig, rig->a, 32 * MIB), {0}};
    OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stall.handles[0]));
    OK(cupool_event_create(rig->device, 0, &stall.handles[1]));
    OK(cupool_pool_create(rig->device, NULL, &stall.handles[2]));
    OK(cupool_buffer_alloc(stall.handles[2], MIB, stall.handles[0], &stall.handles[3]));
    OK(cupool_event_record(stall.handles[1], stall.handles[0]));
    hold(native_of(rig->a));
    on_threads(2, upload_or_release, &stall);
    OK(cupool_free(stall.target, 0));
}

GPU_TEST(lifetimes, a_release_only_queues_until_the_stream_is_named) {
    need_no_checks(rig);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_DIRECT});
    cupool_buffer buffer = buffer_on(rig, rig->a, 1000);
    cupool_ptr ptr = address_of(buffer);
    OK(cupool_release(buffer));
    CHECK(driver_knows(ptr));
    EQUAL(stats_of(rig->pool).queued_bytes, 1000);
    OK(cupool_fill(0, 0, 1, 0, rig->a, 0));
    CHECK(!driver_knows(ptr));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

/* The real driver crashes within some ten rounds if such a pool is destroyed at once. */
GPU_TEST(lifetimes, a_pool_that_only_the_driver_has_allocated_from_outlives_that_work) {
    need_driver_pool();
    cupool_pool pool = pool_with(rig, (cupool_pool_options){0});
    CUstream stream = native_of(rig->a);
    void *native;
    CUdeviceptr ptr;
    OK(cupool_pool_get_native(pool, &native));
    NATIVE(cuMemAllocFromPoolAsync(&ptr, MIB, native, stream));
    hold(stream);
    NATIVE(cuMemFreeAsync(ptr, stream));
    uint64_t destroyed = cu.sim ? cu.sim->calls("cuMemPoolDestroy") : 0;
    OK(cupool_release(pool));
    CHECK(!cu.sim || cu.sim->calls("cuMemPoolDestroy") == destroyed);
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
}

GPU_TEST(lifetimes, a_pool_released_with_a_free_under_way_goes_at_a_later_sync) {
    const uint32_t kinds[] = {0, CUPOOL_POOL_DIRECT,
#ifndef _WIN32
                              CUPOOL_POOL_SHAREABLE
#endif
    };
    for (size_t round = 0; round < 30; round++) {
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
        usleep(25000);
        OK(cupool_stream_synchronize(rig->a));
        CHECK(!cu.sim || cu.sim->calls("cuMemPoolDestroy") == destroyed + 1);
    }
}

#ifndef _WIN32
GPU_TEST(lifetimes, a_released_shareable_pool_holds_up_no_open_and_goes_at_a_sync) {
    need_no_checks(rig);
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
