/* Tags blocks, forgets to free one, and finds it. With CUPOOL_LEAKS=1, cupool would list it at
 * exit. */
#include "example.h"

#include <inttypes.h>
#include <string.h>

#define MAX_BLOCKS 16

static cupool_ptr allocate(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                           const char *tag) {
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = tag};
    cupool_ptr ptr;
    check(cupool_alloc_ex(pool, bytes, stream, &options, &ptr));
    return ptr;
}

int main(void) {
    cupool_device device = open_device();
    cupool_pool pool;
    cupool_stream stream;
    check(cupool_device_default_pool(device, &pool));
    check(cupool_device_default_stream(device, &stream));

    cupool_ptr weights = allocate(pool, 4 * MIB, stream, "weights");
    allocate(pool, MIB, stream, "gradients");
    check(cupool_free(weights, 0));

    cupool_live_block blocks[MAX_BLOCKS] = {{.struct_size = sizeof *blocks}};
    uint64_t count;
    check(cupool_pool_list_blocks(pool, blocks, MAX_BLOCKS, &count));
    for (uint64_t i = 0; i < count && i < MAX_BLOCKS; i++)
        printf("still live: %" PRIu64 " bytes of %s\n", blocks[i].bytes, blocks[i].tag);
    expect(count == 1 && strcmp(blocks[0].tag, "gradients") == 0, "the forgotten block");

    check(cupool_release(stream));
    check(cupool_release(pool));
    check(cupool_release(device));
    return 0;
}
