/* The other process of a sent buffer.
 *
 * With "receive", it reads descriptors from its input, and adds 1 to each buffer's first byte. With
 * a pool's flags and a count, it writes that many descriptors of buffers full of sevens, and waits
 * until they have all been given back. */
#include "cupool.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BYTES (UINT64_C(5) << 20)

static cupool_device device;
static cupool_stream stream;
static char descriptor[CUPOOL_DESCRIPTOR_BYTES];

static void check(cupool_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", cupool_last_error());
        exit(1);
    }
}

static cupool_ptr address_of(cupool_buffer buffer) {
    cupool_ptr ptr;
    uint64_t bytes;
    check(cupool_buffer_get_range(buffer, &ptr, &bytes));
    return ptr;
}

static void receive_all(void) {
    while (fread(descriptor, sizeof descriptor, 1, stdin) == 1) {
        cupool_buffer buffer;
        uint8_t byte;
        check(cupool_buffer_receive(descriptor, sizeof descriptor, stream, &buffer));
        check(cupool_copy((uintptr_t)&byte, address_of(buffer), 1, stream, 0));
        check(cupool_fill(address_of(buffer), byte + 1U, 1, 1, stream, 0));
        check(cupool_release(buffer));
    }
    check(cupool_stream_synchronize(stream));
}

static void send_all(uint32_t flags, unsigned long count) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = flags};
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    cupool_pool pool;
    check(cupool_pool_create(device, &options, &pool));
    /* All are allocated first, so that no two have the same pages. */
    cupool_buffer *buffers = calloc(count, sizeof *buffers);
    for (unsigned long i = 0; i < count; i++)
        check(cupool_buffer_alloc(pool, BYTES, stream, &buffers[i]));
    for (unsigned long i = 0; i < count; i++) {
        cupool_buffer buffer = buffers[i];
        check(cupool_fill(address_of(buffer), 7, 1, BYTES, stream, 0));
        check(cupool_buffer_send(buffer, 0, descriptor, sizeof descriptor));
        check(cupool_release(buffer));
        check(fwrite(descriptor, sizeof descriptor, 1, stdout) != 1 || fflush(stdout));
    }
    free(buffers);
    do {
        usleep(1000);
        check(cupool_pool_get_stats(pool, &stats));
    } while (stats.sent_buffers);
    check(cupool_release(pool));
}

int main(int argc, char **argv) {
    alarm(120);
    check(cupool_device_open(0, &device));
    check(cupool_stream_create(device, 0, &stream));
    if (argc == 3)
        send_all((uint32_t)strtoul(argv[1], NULL, 10), strtoul(argv[2], NULL, 10));
    else
        receive_all();
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
