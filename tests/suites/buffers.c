/* Buffers: who owns what. */
#include "rig.h"

#include <stdlib.h>

typedef struct Released {
    int count;
    cupool_ptr ptr;
    uint64_t bytes;
    const Rig *rig;
} Released;

/* It calls the library, which would hang if a lock were held. */
static void note_release(void *user_data, cupool_ptr ptr, uint64_t bytes) {
    Released *released = user_data;
    *released = (Released){released->count + 1, ptr, bytes, released->rig};
    OK(cupool_release(buffer_on(released->rig, released->rig->a, 1)));
    stats_of(released->rig->pool);
}

static cupool_status wrap_noting(cupool_ptr ptr, uint64_t bytes, uint32_t ownership,
                                 Released *released, cupool_buffer *out) {
    cupool_buffer_wrap_options options = {sizeof options, 0, note_release, released};
    return cupool_buffer_wrap_ex(ptr, bytes, released->rig->a, ownership, &options, out);
}

ANY_TEST(buffers, memory_goes_with_the_last_handle) {
    cupool_buffer buffer = buffer_on(rig, rig->a, 1000);
    cupool_buffer shared;
    cupool_buffer view;
    cupool_buffer inner;
    cupool_ptr base = address_of(buffer);
    set_bytes(base, 6, 1000, rig->a);
    OK(cupool_share(buffer, &shared));
    OK(cupool_buffer_view(shared, 100, 50, &view));
    OK(cupool_buffer_view(view, 10, 40, &inner));
    CHECK(shared != buffer && address_of(inner) == base + 110);
    OK(cupool_release(buffer));
    FAILS(cupool_release(buffer), STALE_HANDLE, "already released");
    OK(cupool_release(shared));
    OK(cupool_release(view));
    EQUAL(stats_of(rig->pool).live_bytes, 1000);
    CHECK(has_bytes(address_of(inner), 6, 40, rig->a));
    OK(cupool_release(inner));
    EQUAL(stats_of(rig->pool).live_bytes, 0);
}

ANY_TEST(buffers, a_view_stays_inside_its_buffer) {
    cupool_buffer buffer = buffer_on(rig, rig->a, 100);
    cupool_buffer view;
    cupool_buffer inner;
    FAILS(cupool_buffer_view(buffer, 1, 100, &view), OUT_OF_BOUNDS, "100-byte buffer");
    FAILS(cupool_buffer_view(buffer, 101, 0, &view), OUT_OF_BOUNDS, "offset 101");
    FAILS(cupool_buffer_view(buffer, 2, UINT64_MAX, &view), OVERFLOW, "would wrap");
    OK(cupool_buffer_view(buffer, 90, 5, &view));
    FAILS(cupool_buffer_view(view, 0, 6, &inner), OUT_OF_BOUNDS, "5-byte buffer");
    OK(cupool_release(view));
    OK(cupool_release(buffer));
}

ANY_TEST(buffers, a_raw_block_is_adopted_once_and_detached_by_a_sole_owner) {
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    cupool_ptr detached;
    cupool_buffer buffer;
    cupool_buffer other;
    FAILS(cupool_buffer_wrap(ptr + 256, 1, rig->a, CUPOOL_OWNED, &buffer), INVALID_POINTER,
          "adopt its start");
    FAILS(cupool_buffer_wrap(ptr, 1001, rig->a, CUPOOL_OWNED, &buffer), OUT_OF_BOUNDS, "1000-byte");
    OK(cupool_buffer_wrap(ptr, 1000, rig->b, CUPOOL_OWNED, &buffer));
    FAILS(cupool_buffer_wrap(ptr, 1000, rig->a, CUPOOL_OWNED, &other), OWNERSHIP, "already owns");
    FAILS(cupool_free(ptr, 0), OWNERSHIP, "a buffer owns");

    OK(cupool_buffer_view(buffer, 1, 1, &other));
    FAILS(cupool_buffer_detach(buffer, &detached), OWNERSHIP, "1 other handles");
    OK(cupool_release(other));
    OK(cupool_buffer_detach(buffer, &detached));
    EQUAL(detached, ptr);
    FAILS(cupool_release(buffer), STALE_HANDLE, "already released");
    EQUAL(stats_of(rig->pool).live_bytes, 1000);

    OK(cupool_buffer_wrap(ptr, 1000, rig->a, CUPOOL_OWNED, &buffer));
    OK(cupool_buffer_view(buffer, 1, 1, &other));
    OK(cupool_release(buffer));
    FAILS(cupool_buffer_detach(other, &detached), OWNERSHIP, "middle");
    OK(cupool_release(other));
    EQUAL(stats_of(rig->pool).live_bytes, 0);
}

ANY_TEST(buffers, borrowed_memory_is_never_freed) {
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    cupool_ptr detached;
    cupool_buffer buffer;
    FAILS(cupool_buffer_wrap(ptr + 1, 1000, rig->a, CUPOOL_BORROWED, &buffer), OUT_OF_BOUNDS,
          "offset 1");
    OK(cupool_buffer_wrap(ptr + 1, 999, rig->a, CUPOOL_BORROWED, &buffer));
    FAILS(cupool_buffer_detach(buffer, &detached), OWNERSHIP, "borrowed");
    OK(cupool_release(buffer));
    EQUAL(stats_of(rig->pool).live_bytes, 1000);
    OK(cupool_free(ptr, 0));
}

ANY_TEST(buffers, memory_of_unknown_origin_needs_a_callback) {
    char memory[64];
    Released released = {.rig = rig};
    cupool_buffer buffer;
    cupool_buffer other;
    cupool_ptr detached;
    FAILS(cupool_buffer_wrap(HOST(memory), 64, rig->a, CUPOOL_OWNED, &buffer), INVALID_POINTER,
          "release callback");
    OK(wrap_noting(HOST(memory + 8), 56, CUPOOL_OWNED, &released, &buffer));
    FAILS(wrap_noting(HOST(memory), 9, CUPOOL_OWNED, &released, &other), OWNERSHIP, "already owns");
    FAILS(cupool_buffer_detach(buffer, &detached), OWNERSHIP, "callback");
    OK(cupool_share(buffer, &other));
    OK(cupool_release(buffer));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(released.count == 0);
    OK(cupool_release(other));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(released.count == 1 && released.ptr == HOST(memory + 8) && released.bytes == 56);
}

GPU_TEST(buffers, a_callback_waits_for_every_stream_that_used_the_memory) {
    CUdeviceptr foreign;
    NATIVE(cuMemAlloc(&foreign, 4096));
    Released released = {.rig = rig};
    cupool_buffer loans[3];
    OK(wrap_noting(foreign, 4096, CUPOOL_BORROWED, &released, &loans[0]));
    OK(wrap_noting(foreign + 1024, 1024, CUPOOL_BORROWED, &released, &loans[1]));
    OK(wrap_noting(foreign + 3072, 1024, CUPOOL_BORROWED, &released, &loans[2]));
    hold(native_of(rig->b));
    set_bytes(foreign + 512, 1, 1024, rig->b);
    for (int i = 0; i < 3; i++)
        OK(cupool_release(loans[i]));
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_stream_flush(rig->b));
    CHECK(released.count == 1 && released.ptr == foreign + 3072);
    open_gate();
    OK(cupool_stream_synchronize(rig->b));
    CHECK(released.count == 3);

    hold(native_of(rig->a));
    OK(wrap_noting(foreign, 4096, CUPOOL_OWNED, &released, &loans[0]));
    OK(cupool_release(loans[0]));
    OK(cupool_stream_flush(rig->a));
    CHECK(released.count == 3);
    open_gate();
    NATIVE(cuStreamSynchronize(native_of(rig->a)));
    OK(cupool_stream_flush(rig->a));
    CHECK(released.count == 4);
    NATIVE(cuMemFree(foreign));
}

static void allocate_from_each_of_the_drivers_allocators(CUstream stream, CUdeviceptr ptrs[4]) {
    CUmemoryPool pool;
    NATIVE(cuDeviceGetDefaultMemPool(&pool, 0));
    NATIVE(cuMemAlloc(&ptrs[0], 4096));
    NATIVE(cuMemAllocFromPoolAsync(&ptrs[1], 4096, pool, stream));
    NATIVE(cuMemAllocManaged(&ptrs[2], 4096, CU_MEM_ATTACH_GLOBAL));
    NATIVE(cuMemHostAlloc((void **)&ptrs[3], 4096, 0));
}

GPU_TEST(buffers, the_drivers_allocations_are_adopted_and_freed) {
    const uint32_t kinds[] = {CUPOOL_MEMORY_DEVICE, CUPOOL_MEMORY_DEVICE, CUPOOL_MEMORY_MANAGED,
                              CUPOOL_MEMORY_PINNED};
    CUdeviceptr ptrs[4];
    cupool_buffer buffers[4];
    cupool_buffer other;
    cupool_pointer_info info = {.struct_size = sizeof info};
    allocate_from_each_of_the_drivers_allocators(native_of(rig->a), ptrs);
    for (int i = 0; i < 4; i++) {
        FAILS(cupool_buffer_wrap(ptrs[i] + 8, 8, rig->a, CUPOOL_OWNED, &other), INVALID_POINTER,
              "adopt its start");
        FAILS(cupool_buffer_wrap(ptrs[i], 4097, rig->a, CUPOOL_OWNED, &other), OUT_OF_BOUNDS,
              "4096-byte");
        OK(cupool_buffer_wrap(ptrs[i], 4096, rig->a, CUPOOL_OWNED, &buffers[i]));
        FAILS(cupool_buffer_wrap(ptrs[i], 4096, rig->a, CUPOOL_OWNED, &other), OWNERSHIP,
              "already owns");
        OK(cupool_pointer_get_info(ptrs[i], &info));
        CHECK(info.memory == kinds[i] && info.pool_id == 0 &&
              info.flags == CUPOOL_POINTER_IN_BUFFER);
        set_bytes(ptrs[i], 2, 4096, rig->a);
        CHECK(has_bytes(ptrs[i], 2, 4096, rig->b));
    }
    hold(native_of(rig->a));
    for (int i = 0; i < 4; i++)
        OK(cupool_release(buffers[i]));
    OK(cupool_stream_flush(rig->a));
    open_gate();
    OK(cupool_pool_trim(rig->pool, 0));
    for (int i = 0; i < 4; i++)
        CHECK(!driver_knows(ptrs[i]));
}

GPU_TEST(buffers, detached_foreign_memory_is_the_callers_again) {
    CUdeviceptr foreign;
    cupool_buffer buffer;
    cupool_ptr detached;
    NATIVE(cuMemAlloc(&foreign, 4096));
    OK(cupool_buffer_wrap(foreign, 4096, rig->a, CUPOOL_OWNED, &buffer));
    OK(cupool_buffer_mark_used(buffer, rig->b));
    OK(cupool_buffer_detach(buffer, &detached));
    EQUAL(detached, foreign);
    FAILS(cupool_free(detached, 0), INVALID_POINTER, "another allocator");
    NATIVE(cuMemFree(detached));
}

GPU_TEST(buffers, a_loan_is_not_mistaken_for_memory_once_at_its_address) {
    Released released = {.rig = rig};
    cupool_buffer loan;
    CUdeviceptr foreign;
    OK(cupool_free(raw_on(rig, rig->a, 4096), rig->a));
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuMemAlloc(&foreign, 4096));
    OK(wrap_noting(foreign, 4096, CUPOOL_BORROWED, &released, &loan));
    set_bytes(foreign, 3, 4096, rig->a);
    CHECK(has_bytes(foreign, 3, 4096, rig->a));
    FAILS(cupool_free(foreign, 0), INVALID_POINTER, "another allocator");
    OK(cupool_release(loan));
    OK(cupool_stream_synchronize(rig->a));
    NATIVE(cuMemFree(foreign));
}

GPU_TEST(buffers, adopted_host_memory_is_ordered_on_its_stream) {
    char memory = 0;
    char copy = 0;
    Released released = {.rig = rig};
    cupool_buffer buffer;
    cupool_event event;
    uint32_t done;
    OK(cupool_event_create(rig->device, 0, &event));
    hold(native_of(rig->a));
    OK(cupool_event_record(event, rig->a));
    OK(wrap_noting(HOST(&memory), 1, CUPOOL_OWNED, &released, &buffer));
    open_gate_soon();
    OK(cupool_copy(HOST(&copy), HOST(&memory), 1, rig->b, 0));
    OK(cupool_event_query(event, &done));
    EQUAL(done, 1);
    OK(cupool_release(event));
    OK(cupool_release(buffer));
    OK(cupool_pool_trim(rig->pool, 0));
    OK(cupool_stream_synchronize(rig->a));
    OK(cupool_stream_synchronize(rig->b));
    CHECK(released.count == 1);
}

GPU_TEST(buffers, pinned_memory_released_last_is_freed_by_the_next_open) {
    void *pinned;
    cupool_buffer buffer;
    NATIVE(cuMemHostAlloc(&pinned, 4096, 0));
    OK(cupool_buffer_wrap(HOST(pinned), 4096, rig->a, CUPOOL_OWNED, &buffer));
    NATIVE(cuCtxSynchronize());
    rig_release(rig);
    OK(cupool_release(buffer));
    OK(cupool_device_open(CUPOOL_HOST, &rig->device));
    CHECK(!driver_knows(HOST(pinned)));
}
