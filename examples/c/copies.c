/* Uploads an image, crops it with a pitched copy, and gathers two rows in one batch. */
#include "example.h"

#define SIDE 4096
#define CROP 16

static uint8_t image[SIDE][SIDE];

int main(void) {
    cupool_device device = open_device();
    cupool_stream stream;
    cupool_pool pool;
    check(cupool_stream_create(device, 0, &stream));
    check(cupool_device_default_pool(device, &pool));
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            image[y][x] = (uint8_t)(x + 2 * y);

    cupool_ptr whole;
    cupool_ptr crop;
    check(cupool_alloc(pool, sizeof image, stream, &whole));
    check(cupool_alloc(pool, CROP * CROP, stream, &crop));
    check(cupool_workers_set_limit(3)); /* a copy this large is shared among threads */
    check(cupool_copy(whole, (uintptr_t)image, sizeof image, stream, 0));
    check(cupool_copy_2d(crop, CROP, whole + 10 * SIDE + 5, SIDE, CROP, CROP, stream, 0));

    uint8_t first[CROP];
    uint8_t last[CROP];
    const cupool_ptr dsts[] = {(uintptr_t)first, (uintptr_t)last};
    const cupool_ptr srcs[] = {crop, crop + (CROP - 1) * CROP};
    const uint64_t sizes[] = {CROP, CROP};
    check(cupool_copy_batch(dsts, srcs, sizes, 2, stream, 0));
    expect(first[0] == image[10][5] && last[CROP - 1] == image[25][20], "the crop's corners");
    printf("the crop runs from %d to %d\n", first[0], last[CROP - 1]);

    check(cupool_free(whole, 0));
    check(cupool_free(crop, 0));
    check(cupool_release(pool));
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
