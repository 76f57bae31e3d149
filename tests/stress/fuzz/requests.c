/* Makes requests of a sender, as a confused receiver might. An input is a list of packets. Each
 * must get the reply that a model expects, and closing the connection must end every hold. */
#include "api/wire.h"
#include "cupool.h"
#include "fuzz.h"
#include "native.h"
#include "os/socket.h"

#define OK(call)  REQUIRE((call) == CUPOOL_OK)
#define MAX_STEPS 16

enum { POOLS = 2, IDS = 4, BYTES = 5 << 20 };

static cupool_pool pools[POOLS]; /* a driver pool and an expandable one */
static cupool_buffer buffers[POOLS];
static cupool_ptr ptrs[POOLS];
static Descriptor sent;

static void start(void) {
    cupool_device device;
    cupool_stream stream;
    uint64_t bytes;
    REQUIRE(native_start() && cu.sim);
    OK(cupool_device_open(0, &device));
    OK(cupool_stream_create(device, 0, &stream));
    for (unsigned i = 0; i < POOLS; i++) {
        cupool_pool_options options = {.struct_size = sizeof options,
                                       .flags = CUPOOL_POOL_SHAREABLE |
                                                (i ? CUPOOL_POOL_EXPANDABLE : 0)};
        OK(cupool_pool_create(device, &options, &pools[i]));
        OK(cupool_buffer_alloc(pools[i], BYTES, stream, &buffers[i]));
        OK(cupool_buffer_get_range(buffers[i], &ptrs[i], &bytes));
        OK(cupool_buffer_send(buffers[i], CUPOOL_SEND_REUSABLE, &sent, sizeof sent));
    }
}

static Request make(Input *input) {
    uint64_t how = take(input, 1);
    const uint64_t values[] = {buffers[0], buffers[1], pools[0], ptrs[1], ptrs[0], 0};
    Request request = {take(input, 1) % 7, how % IDS, values[take(input, 1) % 6]};
    if (how & 16)
        request.value += (uint64_t)(int8_t)take(input, 1) << 19;
    if (how & 32)
        request.value ^= take(input, 8);
    return request;
}

static void check_reply(int socket, Request request) {
    Reply reply;
    int file;
    REQUIRE(os_socket_receive(socket, &reply, sizeof reply, &file, OS_FOREVER) == OS_PACKET_DONE);
    REQUIRE(reply.id == request.id && !reply.status == !*reply.message);
    if (request.verb == ASK_TAKE_ANOTHER &&
        (request.value == buffers[0] || request.value == buffers[1]))
        REQUIRE(!reply.status && reply.bytes == BYTES);
    else if (request.verb == ASK_PROGRESS)
        REQUIRE(!reply.status && !reply.is_being_written);
    else if (request.verb != ASK_PAGE && request.verb != ASK_TAKE_ANOTHER)
        REQUIRE(reply.status);
    /* No page is given away but those of the buffer. */
    if (request.verb == ASK_PAGE && file != OS_NO_FILE)
        REQUIRE(reply.end > ptrs[1] && reply.start < ptrs[1] + BYTES);
    REQUIRE(!reply.status || file == OS_NO_FILE);
    os_file_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    Input input = {bytes, count};
    if (!*pools)
        start();
    int socket = os_socket_connect(sent.token);
    for (int step = 0; step < MAX_STEPS && input.left; step++) {
        Request packet[2] = {make(&input)};
        size_t length = take(&input, 1);
        length = length < 224 ? sizeof *packet : length - 223;
        REQUIRE(os_socket_send(socket, packet, length, OS_NO_FILE, OS_FOREVER) == OS_PACKET_DONE);
        if (length != sizeof *packet || packet->verb != ASK_DROP)
            check_reply(socket, length == sizeof *packet ? *packet : (Request){0});
    }
    os_file_close(&socket);
    for (unsigned i = 0; i < POOLS; i++) {
        cupool_pool_stats stats = {.struct_size = sizeof stats};
        do
            OK(cupool_pool_get_stats(pools[i], &stats));
        while (stats.sent_buffers);
        REQUIRE(stats.live_bytes == BYTES);
    }
    return 0;
}
