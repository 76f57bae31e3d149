/* Pitched copies and batches. */
#include "rig.h"

#include <stdlib.h>

ANY_TEST(shapes, rows_are_copied_and_the_gaps_are_left) {
    enum { WIDTH = 333, ROWS = 20, TIGHT = 400, WIDE = 1001 };
    static uint8_t sent[ROWS][TIGHT];
    static uint8_t received[ROWS][WIDE];
    for (int i = 0; i < ROWS * TIGHT; i++)
        sent[i / TIGHT][i % TIGHT] = (uint8_t)(i % 251);
    cupool_pool pinned = pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr hops[5] = {raw_on(rig, rig->b, sizeof received),
                          raw_on(rig, rig->a, sizeof received)};
    OK(cupool_alloc(pinned, sizeof received, rig->a, &hops[2]));
    OK(cupool_alloc(pinned, sizeof received, rig->a, &hops[3]));
    hops[4] = raw_on(rig, rig->a, sizeof received);
    OK(cupool_copy_2d(hops[0], WIDTH, HOST(sent), TIGHT, WIDTH, ROWS, rig->a, 0));
    for (uint64_t i = 1; i < 5; i++)
        OK(cupool_copy_2d(hops[i], WIDTH + 7 * i, hops[i - 1], WIDTH + 7 * (i - 1), WIDTH, ROWS,
                          rig->a, 0));
    memset(received, 0xFF, sizeof received);
    OK(cupool_copy_2d(HOST(received), WIDE, hops[4], WIDTH + 28, WIDTH, ROWS, rig->a, 0));
    for (int row = 0; row < ROWS; row++)
        CHECK(memcmp(received[row], sent[row], WIDTH) == 0 && received[row][WIDTH] == 0xFF);
    for (int i = 0; i < 5; i++)
        OK(cupool_free(hops[i], 0));
    OK(cupool_release(pinned));
}

ANY_TEST(shapes, rows_are_checked_to_the_byte) {
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    cupool_ptr other = raw_on(rig, rig->a, 1000);
    set_pattern(ptr, 0, 1000, rig->a);
    OK(cupool_copy_2d(other + 90, 100, ptr, 10, 10, 10, rig->a, 0));
    FAILS(cupool_copy_2d(other + 91, 100, ptr, 10, 10, 10, rig->a, 0), OUT_OF_BOUNDS, "910 bytes");
    FAILS(cupool_copy_2d(other, 10, ptr, 111, 10, 10, rig->a, 0), OUT_OF_BOUNDS, "1009 bytes");
    FAILS(cupool_copy_2d(other, 9, ptr, 10, 10, 2, rig->a, 0), INVALID_ARGUMENT, "pitch of dst");
    FAILS(cupool_copy_2d(other, 1, ptr, UINT64_C(1) << 63, 1, 3, rig->a, 0), OVERFLOW, "src");
    OK(cupool_copy_2d(0, 0, 0, 0, 0, 5, rig->a, 0));
    OK(cupool_copy_2d(0, 0, 0, 0, 5, 0, rig->a, CUPOOL_COPY_WAIT));

    /* Two columns of one matrix interleave, and do not overlap. */
    OK(cupool_copy_2d(ptr + 8, 100, ptr, 100, 8, 10, rig->a, 0));
    CHECK(has_pattern(ptr + 908, 225, 8, rig->a));
    FAILS(cupool_copy_2d(ptr + 7, 100, ptr, 100, 8, 10, rig->a, 0), INVALID_ARGUMENT, "overlap");
    FAILS(cupool_copy_2d(ptr + 10, 98, ptr, 100, 8, 10, rig->a, 0), INVALID_ARGUMENT, "overlap");
    OK(cupool_free(ptr, 0));
    OK(cupool_free(other, 0));
}

GPU_TEST(shapes, a_pitch_may_pass_the_devices_limit) {
    uint64_t pitch = 2 * GIB + 4;
    cupool_ptr ptr = raw_on(rig, rig->a, pitch + 4);
    OK(cupool_copy_2d(ptr, pitch, HOST("\1\1\1\1\2\2\2\2"), 4, 4, 2, rig->a, 0));
    CHECK(has_bytes(ptr, 1, 4, rig->a) && has_bytes(ptr + pitch, 2, 4, rig->a));
    OK(cupool_free(ptr, 0));
}

ANY_TEST(shapes, a_batch_goes_in_order_or_not_at_all) {
    uint32_t *sent = new_pattern(5, 4096);
    uint32_t *between = new_pattern(0, 4096);
    uint32_t *received = new_pattern(0, 4096);
    cupool_ptr first = raw_on(rig, rig->a, 4096);
    cupool_ptr second = raw_on(rig, rig->b, 4096);
    cupool_ptr dsts[] = {first, 0, second, HOST(between), HOST(received)};
    cupool_ptr srcs[] = {HOST(sent), 0, first, second, HOST(between)};
    uint64_t sizes[] = {4096, 0, 4096, 4097, 4096};
    set_bytes(first, 0, 4096, rig->a);
    FAILS(cupool_copy_batch(dsts, srcs, sizes, 5, rig->a, 0), OUT_OF_BOUNDS, "range 3: ");
    CHECK(has_bytes(first, 0, 4096, rig->a));
    sizes[3] = 4096;
    OK(cupool_copy_batch(dsts, srcs, sizes, 5, rig->a, 0));
    CHECK(memcmp(sent, received, 4096) == 0);
    OK(cupool_copy_batch(NULL, NULL, NULL, 0, rig->a, 0));

    /* Among blocks it does not wait, and marks them. */
    if (rig->ordinal != CUPOOL_HOST)
        hold(native_of(rig->a));
    OK(cupool_copy_batch(&first, &second, sizes, 1, rig->a, 0));
    OK(cupool_free(second, 0));
    second = raw_on(rig, rig->b, 4096);
    set_bytes(second, 1, 4096, rig->b);
    open_gate();
    CHECK(has_pattern(first, 5, 4096, rig->a));
    OK(cupool_free(first, 0));
    OK(cupool_free(second, 0));
    free(sent);
    free(between);
    free(received);
}
