/* A pool with a limit first asks a cache to let go, then spills, and only then fails. */
#include "example.h"

static void drop_cache(void *cache, uint64_t bytes, uint32_t round) {
    printf("short of %d MiB, round %u\n", (int)(bytes / MIB), round);
    check(cupool_release(*(cupool_buffer *)cache));
    *(cupool_buffer *)cache = 0;
}

int main(void) {
    cupool_device device = open_device();
    cupool_device_info info = {.struct_size = sizeof info};
    check(cupool_device_get_info(device, &info));
    cupool_pool_options options = {
        .struct_size = sizeof options,
        .flags = info.features & CUPOOL_FEATURE_POOLS ? 0 : CUPOOL_POOL_PLAIN,
        .name = "model",
        .limit_bytes = 64 * MIB,
        .spill_bytes = 48 * MIB,
        .headroom_ppm = 10000, /* leave 1% of the device to others */
    };
    cupool_stream stream;
    cupool_pool pool;
    check(cupool_stream_create(device, 0, &stream));
    check(cupool_pool_create(device, &options, &pool));

    cupool_buffer cache;
    cupool_hook hook;
    cupool_pressure_options pressure = {
        .struct_size = sizeof pressure, .relieve = drop_cache, .user_data = &cache};
    check(cupool_buffer_alloc(pool, 32 * MIB, stream, &cache));
    check(cupool_pool_on_pressure(pool, &pressure, &hook));

    cupool_ptr blocks[3];
    for (int i = 0; i < 2; i++) {
        cupool_pointer_info block = {.struct_size = sizeof block};
        check(cupool_alloc(pool, 48 * MIB, stream, &blocks[i]));
        check(cupool_pointer_get_info(blocks[i], &block));
        expect(!(block.flags & CUPOOL_POINTER_SPILLED) == !i, "only the second block to spill");
        printf("block %d %s\n", i, i ? "was spilled" : "took the cache's place");
    }
    expect(cupool_alloc(pool, 48 * MIB, stream, &blocks[2]) == CUPOOL_ERROR_OUT_OF_MEMORY,
           "no room for a third");
    printf("%s\n", cupool_last_error());

    check(cupool_free(blocks[0], 0));
    check(cupool_free(blocks[1], 0));
    check(cupool_release(hook));
    check(cupool_release(pool));
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
