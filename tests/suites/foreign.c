/* Memory that is the caller's, not a pool's. */
#include "rig.h"

#include <stdlib.h>

static void check_location(cupool_ptr ptr, int32_t ordinal, uint32_t memory) {
    int32_t found_ordinal;
    uint32_t found_memory;
    OK(cupool_pointer_locate(ptr, &found_ordinal, &found_memory));
    CHECK(found_ordinal == ordinal);
    EQUAL(found_memory, memory);
}

GPU_TEST(foreign, any_memory_can_be_located) {
    CUdeviceptr device;
    CUdeviceptr managed;
    void *pinned;
    cupool_ptr own = raw_on(rig, rig->a, 100);
    NATIVE(cuMemAlloc(&device, 100));
    NATIVE(cuMemAllocManaged(&managed, 100, CU_MEM_ATTACH_GLOBAL));
    NATIVE(cuMemHostAlloc(&pinned, 100, 0));
    check_location(own + 1, 0, CUPOOL_MEMORY_DEVICE);
    check_location(device + 1, 0, CUPOOL_MEMORY_DEVICE);
    check_location(managed + 1, 0, CUPOOL_MEMORY_MANAGED);
    check_location(HOST(pinned) + 1, 0, CUPOOL_MEMORY_PINNED);
    check_location(HOST(&own), CUPOOL_HOST, CUPOOL_MEMORY_HOST);
    NATIVE(cuMemFree(device));
    NATIVE(cuMemFree(managed));
    NATIVE(cuMemFreeHost(pinned));
    OK(cupool_free(own, 0));
}

/* Uploads an array, whose pattern has seed 7, and gets it back in one piece and in rows. */
static void copy_both_ways(const Rig *rig, uint32_t *words, uint64_t bytes) {
    cupool_ptr there = raw_on(rig, rig->b, bytes);
    uint32_t *expected = new_pattern(7, bytes);
    cupool_buffer borrowed;
    OK(cupool_copy(there, HOST(words), bytes, rig->b, 0));
    OK(cupool_fill(HOST(words), 0, 1, bytes, rig->b, 0));
    CHECK(!words[0] && !words[bytes / 4 - 1]);
    OK(cupool_copy(HOST(words), there, bytes, rig->b, 0));
    CHECK(memcmp(words, expected, bytes) == 0);
    words[0] = words[bytes / 8] = 0;
    OK(cupool_copy_2d(HOST(words), bytes / 2, there, bytes / 2, bytes / 2 - 4, 2, rig->b, 0));
    CHECK(memcmp(words, expected, bytes) == 0);
    OK(cupool_buffer_wrap(HOST(words), bytes, rig->b, CUPOOL_BORROWED, &borrowed));
    OK(cupool_release(borrowed));
    OK(cupool_free(there, 0));
    free(expected);
}

GPU_TEST(foreign, an_array_copies_once_its_registered_parts_are_released) {
    const uint64_t sizes[] = {12 * KIB, 32 * KIB, MIB, 8 * MIB};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint64_t bytes = sizes[i];
        uint32_t *words = new_pattern(7, bytes);
        cupool_buffer head;
        cupool_buffer tail;
        OK(cupool_buffer_register(HOST(words), bytes / 4, rig->a, NULL, &head));
        OK(cupool_buffer_register(HOST(words) + bytes / 4 * 3, 100, rig->a, NULL, &tail));
        FAILS(cupool_fill(HOST(words), 0, 1, bytes, rig->b, 0), OUT_OF_BOUNDS, "are registered");
        OK(cupool_release(head));
        OK(cupool_release(tail));
        /* A release first waits for its stream, and then for a call that may unregister it. */
        copy_both_ways(rig, words, bytes);
        OK(cupool_copy(0, 0, 0, rig->a, CUPOOL_COPY_WAIT));
        CHECK(driver_knows(HOST(words)));
        copy_both_ways(rig, words, bytes);
        OK(cupool_stream_synchronize(rig->a));
        CHECK(!driver_knows(HOST(words)));
        free(words);
    }
}

static void count_release(void *count, cupool_ptr ptr, uint64_t bytes) {
    *(int *)count += bytes != 0;
    free(ON_CPU(ptr));
}

GPU_TEST(foreign, arrays_that_are_registered_one_after_another_are_let_go_with_no_sync) {
    enum { ARRAYS = 300 };
    static int released;
    cupool_buffer_wrap_options options = {sizeof options, 0, count_release, &released};
    cupool_ptr target = raw_on(rig, rig->a, 64 * KIB);
    released = 0;
    for (int i = 0; i < ARRAYS; i++) {
        cupool_ptr array = HOST(calloc(1, 256 * KIB));
        cupool_buffer buffer;
        OK(cupool_buffer_register(array, 64 * KIB, rig->a, &options, &buffer));
        OK(cupool_copy(target, array, 64 * KIB, rig->a, CUPOOL_COPY_WAIT));
        OK(cupool_release(buffer));
        CHECK(i - released < 64);
    }
    OK(cupool_free(target, 0));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL((uint64_t)released, ARRAYS);
}
