/* Copies that keep nobody waiting, and finding a handle's stream and device. */
#include "rig.h"

#include <stdlib.h>

GPU_TEST(async, pageable_copies_go_in_order_behind_a_held_stream) {
    const uint64_t sizes[] = {4, 100 * KIB, 40 * MIB + 4};
    uint32_t *sent = new_pattern(3, sizes[2]);
    uint32_t *received[3][2];
    cupool_ptr ptr = raw_on(rig, rig->a, sizes[2]);
    OK(cupool_release(rig->device));
    rig->device = 0;
    hold(native_of(rig->a));
    for (int i = 0; i < 3; i++) {
        received[i][0] = new_pattern(0, sizes[i]);
        received[i][1] = new_pattern(0, sizes[i]);
        cupool_ptr hops[] = {HOST(sent), ptr, HOST(received[i][0]), HOST(received[i][1])};
        uint64_t same[] = {sizes[i], sizes[i], sizes[i]};
        OK(cupool_copy_batch(hops + 1, hops, same, 3, rig->a, CUPOOL_COPY_NO_WAIT));
        set_bytes(ptr, 0, sizes[i], rig->a);
    }
    EQUAL(received[0][1][0], 0);
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    for (int i = 0; i < 3; i++) {
        CHECK(memcmp(received[i][1], sent, sizes[i]) == 0);
        free(received[i][0]);
        free(received[i][1]);
    }
    FAILS(cupool_fill(ptr, 0, 1, 1, rig->a, CUPOOL_COPY_NO_WAIT), UNKNOWN_FLAG, "0x4");
    OK(cupool_free(ptr, 0));
    free(sent);
}

GPU_TEST(async, rows_are_staged_through_one_block) {
    enum { ROWS = 5, WORDS = 1 << 20 };
    uint64_t width = 4 * WORDS - 4;
    uint32_t *sent = new_pattern(0, UINT64_C(4) * ROWS * WORDS);
    cupool_ptr ptr = raw_on(rig, rig->a, ROWS * width);
    hold(native_of(rig->a));
    for (int i = 0; i < 4; i++)
        OK(cupool_copy_2d(ptr, width, HOST(sent), width + 4, width, ROWS, rig->a,
                          CUPOOL_COPY_NO_WAIT));
    CHECK(!cu.sim || cu.sim->pinned_bytes() <= 16 * MIB + 4);
    open_gate();
    for (uint32_t row = 0; row < ROWS; row++)
        CHECK(has_pattern(ptr + row * width, row * WORDS, width, rig->a));
    OK(cupool_free(ptr, 0));
    free(sent);
}

/* Its chunks are spread over side streams, which must follow the stream's earlier work, and which
 * its later work must follow. */
GPU_TEST(async, a_large_copy_keeps_its_place_in_its_streams_order) {
    const uint64_t bytes = 50 * MIB + 12;
    uint32_t *first = new_pattern(1, bytes);
    uint32_t *second = new_pattern(2, bytes);
    cupool_ptr ptr = raw_on(rig, rig->a, bytes);
    cupool_ptr saved = raw_on(rig, rig->a, bytes);
    set_pattern(ptr, 3, bytes, rig->a);
    hold(native_of(rig->a));
    OK(cupool_copy(saved, ptr, bytes, rig->a, 0));
    OK(cupool_copy(ptr, HOST(first), bytes, rig->a, CUPOOL_COPY_NO_WAIT));
    OK(cupool_copy(HOST(second), ptr, bytes, rig->a, CUPOOL_COPY_NO_WAIT));
    set_bytes(ptr, 0, bytes, rig->a);
    for (int i = 0; i < 100; i++)
        OK(cupool_stream_query(rig->b, &(uint32_t){0}));
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    CHECK(memcmp(first, second, bytes) == 0 && second[0] == 1);
    CHECK(has_pattern(saved, 3, bytes, rig->a) && has_bytes(ptr, 0, bytes, rig->a));
    OK(cupool_free(ptr, 0));
    OK(cupool_free(saved, 0));
    free(first);
    free(second);
}

GPU_TEST(async, a_large_copy_that_fails_part_way_leaves_no_stream_behind) {
    need_simulator();
    const uint64_t bytes = 20 * MIB;
    uint32_t *sent = new_pattern(1, bytes);
    cupool_ptr ptr = raw_on(rig, rig->a, bytes);
    const char *calls[] = {"cuStreamCreate", "cuStreamWaitEvent", "cuLaunchHostFunc",
                           "cuMemcpyAsync"};
    OK(cupool_copy(ptr, HOST(sent), bytes, rig->a, CUPOOL_COPY_NO_WAIT));
    for (unsigned i = 0; i < 4; i++) {
        cu.sim->fail(calls[i], i / 2, CUDA_ERROR_INVALID_VALUE);
        FAILS(cupool_copy(ptr, HOST(sent), bytes, rig->a, CUPOOL_COPY_NO_WAIT), DRIVER, "copy");
    }
    CHECK(has_pattern(ptr, 1, bytes, rig->a));
    OK(cupool_free(ptr, 0));
    free(sent);
}

ANY_TEST(async, a_buffer_leads_back_to_its_stream_and_device) {
    cupool_buffer buffer = buffer_on(rig, rig->a, 100);
    CUstream native = native_of(rig->a);
    set_bytes(address_of(buffer), 1, 100, rig->a);
    rig_release(rig);
    OK(cupool_buffer_get_stream(buffer, &rig->a));
    OK(cupool_get_device(buffer, &rig->device));
    OK(cupool_device_default_stream(rig->device, &rig->b));
    OK(cupool_device_default_pool(rig->device, &rig->pool));
    CHECK(native_of(rig->a) == native && has_bytes(address_of(buffer), 1, 100, rig->b));
    OK(cupool_release(buffer));
    if (rig->ordinal == CUPOOL_HOST)
        return;

    NATIVE(cuStreamCreate(&native, 0));
    cupool_stream borrowed = borrow(rig, native, 0);
    buffer = buffer_on(rig, borrowed, 100);
    OK(cupool_release(borrowed));
    NATIVE(cuStreamDestroy(native));
    FAILS(cupool_buffer_get_stream(buffer, &borrowed), OWNERSHIP, "may be gone");
    OK(cupool_release(buffer));
    OK(cupool_pool_trim(rig->pool, 0));
}
