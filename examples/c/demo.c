/* Sends numbers through a raw block and an owned buffer, and checks that they come back. */
#include "example.h"

#include <inttypes.h>
#include <string.h>

#define COUNT (1 << 18)

static uint32_t sent[COUNT], received[COUNT];

int main(void) {
    cupool_device device = open_device();
    cupool_device_info info = {.struct_size = sizeof info};
    cupool_pool_options options = {.struct_size = sizeof options, .name = "demo"};
    cupool_stream stream;
    cupool_pool pool;
    check(cupool_device_get_info(device, &info));
    check(cupool_stream_create(device, 0, &stream));
    check(cupool_pool_create(device, &options, &pool));

    cupool_ptr raw;       /* ours until cupool_free */
    cupool_buffer buffer; /* frees its block when its last handle goes */
    cupool_ptr owned;
    uint64_t owned_bytes;
    check(cupool_alloc(pool, sizeof sent, stream, &raw));
    check(cupool_buffer_alloc(pool, sizeof sent, stream, &buffer));
    check(cupool_buffer_get_range(buffer, &owned, &owned_bytes));

    for (uint32_t i = 0; i < COUNT; i++)
        sent[i] = 7 * i;
    check(cupool_copy(raw, (uintptr_t)sent, sizeof sent, stream, 0));
    check(cupool_copy(owned, raw, owned_bytes, stream, 0));
    check(cupool_copy((uintptr_t)received, owned, sizeof received, stream, 0));
    if (memcmp(sent, received, sizeof sent) != 0) {
        (void)fprintf(stderr, "C: the bytes came back changed\n");
        return 1;
    }

    check(cupool_free(raw, stream));
    check(cupool_release(buffer));
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    check(cupool_pool_get_stats(pool, &stats));
    printf("C: %zu bytes came back intact from %s\n", sizeof sent, info.name);
    printf("    %" PRIu64 " allocated, %" PRIu64 " freed; bytes: %" PRIu64 " live, %" PRIu64
           " at peak, %" PRIu64 " idle, %" PRIu64 " reserved\n",
           stats.alloc_count, stats.free_count, stats.live_bytes, stats.peak_live_bytes,
           stats.idle_bytes, stats.reserved_bytes);

    /* Any order would do. */
    check(cupool_release(device));
    check(cupool_release(stream));
    check(cupool_release(pool));
    return 0;
}
