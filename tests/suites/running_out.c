/* Running out of memory. These fill the device. */
#include "rig.h"

#define CHUNK       GIB
#define MOST_CHUNKS 1024

static cupool_ptr chunks[MOST_CHUNKS];

static int fill_device(const Rig *rig, cupool_stream stream) {
    int count = 0;
    uint64_t before = stats_of(rig->pool).live_blocks;
    while (count < MOST_CHUNKS - 1 &&
           cupool_alloc(rig->pool, CHUNK, stream, &chunks[count]) == CUPOOL_OK)
        count++;
    FAILS(cupool_alloc(rig->pool, CHUNK, stream, &chunks[count]), OUT_OF_MEMORY,
          "no room for 1073741824 bytes");
    CHECK(cupool_last_driver_error() == CUDA_ERROR_OUT_OF_MEMORY &&
          strstr(cupool_last_error(), "live in"));
    EQUAL(stats_of(rig->pool).live_blocks, before + (uint64_t)count);
    return count;
}

GPU_TEST(running_out, memory_freed_behind_a_held_stream_serves_another) {
    cupool_pool second;
    CUstream native;
    NATIVE(cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
    OK(cupool_pool_create(rig->device, NULL, &second));
    cupool_stream borrowed = borrow(rig, native, 0);
    cupool_ptr held[] = {raw_on(rig, rig->a, CHUNK), raw_on(rig, rig->a, CHUNK),
                         raw_on(rig, borrowed, CHUNK), raw_on(rig, rig->a, CHUNK)};
    int count = fill_device(rig, rig->b);

    /* Its own stream, a stream that it is marked for, a borrowed one, and for another pool. */
    for (int way = 0; way < 4; way++) {
        cupool_stream user = way == 1 || way == 2 ? borrowed : rig->a;
        OK(cupool_pointer_mark_used(held[way], user));
        hold(native_of(user));
        set_bytes(held[way], 1, 4096, user);
        OK(cupool_free(held[way], 0));
        open_gate_soon();
        OK(cupool_alloc(way == 3 ? second : rig->pool, CHUNK, rig->b, &held[way]));
        set_bytes(held[way], 2, 4096, rig->b);
        CHECK(has_bytes(held[way], 2, 4096, rig->b) && gate_is_open());
    }
    for (int i = 0; i < 4; i++)
        OK(cupool_free(held[i], 0));
    while (count)
        OK(cupool_free(chunks[--count], 0));
    OK(cupool_release(borrowed));
    OK(cupool_release(second));
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuStreamDestroy(native));
}

static uint64_t free_bytes(void) {
    size_t bytes = 0;
    size_t total = 0;
    NATIVE(cuMemGetInfo(&bytes, &total));
    return bytes;
}

GPU_TEST(running_out, releasing_everything_gives_the_device_its_memory_back) {
    cupool_stream legacy = borrow(rig, NULL, 0);
    uint64_t before = free_bytes();
    cupool_buffer buffers[] = {buffer_on(rig, rig->a, GIB), buffer_on(rig, legacy, GIB)};
    CHECK(free_bytes() <= before - 2 * GIB);
    OK(cupool_release(legacy));
    rig_release(rig);
    OK(cupool_release(buffers[0]));
    OK(cupool_release(buffers[1]));
    NATIVE(cuCtxSynchronize());
    CHECK(free_bytes() > before - 64 * MIB);
}
