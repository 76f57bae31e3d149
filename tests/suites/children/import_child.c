/* The importing process. Given a file descriptor's number, it reads the descriptors of a pool and
 * of a block from its input, and inverts the block's bytes. */
#include "cupool.h"

#include <stdio.h>
#include <stdlib.h>

static cupool_stream stream;

static cupool_status invert(cupool_buffer buffer) {
    static unsigned char bytes[1 << 20];
    cupool_ptr ptr;
    uint64_t size;
    if (cupool_buffer_get_range(buffer, &ptr, &size) || size > sizeof bytes ||
        cupool_copy((uintptr_t)bytes, ptr, size, stream, 0))
        return 1;
    for (uint64_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)~bytes[i];
    return cupool_copy(ptr, (uintptr_t)bytes, size, stream, 0);
}

int main(int argc, char **argv) {
    char descriptors[2][CUPOOL_DESCRIPTOR_BYTES];
    cupool_device device;
    cupool_pool pool;
    cupool_buffer buffer;
    if (argc != 2 || fread(descriptors, sizeof descriptors, 1, stdin) != 1)
        return 2;
    if (cupool_device_open(0, &device) || cupool_stream_create(device, 0, &stream) ||
        cupool_pool_import(device, descriptors[0], sizeof *descriptors, strtoull(argv[1], NULL, 10),
                           &pool) ||
        cupool_buffer_import(pool, descriptors[1], sizeof *descriptors, stream, &buffer) ||
        cupool_release(pool) || invert(buffer) || cupool_release(buffer) ||
        cupool_stream_synchronize(stream) || cupool_release(stream) || cupool_release(device)) {
        (void)fprintf(stderr, "%s\n", cupool_last_error());
        return 1;
    }
    return 0;
}
