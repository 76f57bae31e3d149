/* Answers a receiver, as a confused sender might. An input is a list of replies, each a sound one
 * with some fields changed. A receive must give a buffer that can be written or else an error, and
 * the receiver must close its connection once it has released them all. */
#include "api/wire.h"
#include "cupool.h"
#include "fuzz.h"
#include "native.h"
#include "os/socket.h"
#include "provider/pages.h"

#include <pthread.h>
#include <unistd.h>

#define OK(call) REQUIRE((call) == CUPOOL_OK)

enum { RECEIVES = 3, PAGE = 2 << 20, START = 64 * PAGE };

static cupool_stream stream;
static Descriptor sent;
static int listener, page_file;
static Input input;

static void start(void) {
    cupool_device device;
    cupool_pool pool;
    cupool_buffer buffer;
    cupool_ptr ptr;
    uint64_t bytes;
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    REQUIRE(native_start() && cu.sim);
    OK(cupool_device_open(0, &device));
    OK(cupool_stream_create(device, 0, &stream));
    OK(cupool_pool_create(device, &options, &pool));
    OK(cupool_buffer_alloc(pool, PAGE, stream, &buffer));
    OK(cupool_buffer_get_range(buffer, &ptr, &bytes));
    REQUIRE(!pages_export(ptr, &page_file));
    OK(cupool_buffer_send(buffer, CUPOOL_SEND_REUSABLE, &sent, sizeof sent));
    sent.token = (uint64_t)getpid();
    descriptor_write(sent, DESCRIBES_BUFFER, &sent);
    listener = os_socket_listen(sent.token);
}

static Reply reply_to(Request request) {
    Reply reply = {.id = request.id, .generation = 1, .is_being_written = take(&input, 1) >= 224};
    reply.ptr = START + take(&input, 1) * (PAGE / 32);
    reply.bytes = 1 + take(&input, 1) * (PAGE / 64);
    reply.start = request.verb == ASK_PAGE ? request.value / PAGE * PAGE : START;
    reply.end = reply.start + (request.verb == ASK_PAGE ? PAGE : 16 * PAGE);
    uint64_t *fields[] = {&reply.ptr, &reply.bytes,      &reply.start,
                          &reply.end, &reply.generation, (uint64_t *)&reply.status};
    for (uint64_t how; (how = take(&input, 1)) >= 128;) {
        uint64_t *field = fields[how % 6];
        *field = how & 64 ? take(&input, 8) : *field + (uint64_t)(int8_t)take(&input, 1) * PAGE;
    }
    return reply;
}

/* A take's file is a bell that has been rung, so the receiver keeps nothing for long. */
static void serve(int socket) {
    Request request;
    while (os_socket_receive(socket, &request, sizeof request, NULL, OS_FOREVER) ==
           OS_PACKET_DONE) {
        if (request.verb == ASK_DROP)
            continue;
        Reply reply = reply_to(request);
        uint64_t how = take(&input, 1);
        int other;
        int bell = os_socket_pair(&other);
        int file = how == 1 ? OS_NO_FILE : request.verb == ASK_PAGE && how != 2 ? page_file : bell;
        os_socket_send(socket, &reply, sizeof reply - (how == 3), file, OS_FOREVER);
        os_file_close(&bell);
        os_file_close(&other);
    }
}

/* One last connection wakes it to stop. */
static void *listen_to_all(void *stop) {
    for (bool stops = false; !stops;) {
        os_socket_wait(listener, OS_FOREVER);
        int socket = os_socket_accept(listener);
        stops = atomic_load((atomic_bool *)stop);
        serve(socket);
        os_file_close(&socket);
    }
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    cupool_buffer buffers[RECEIVES];
    atomic_bool stop = false;
    pthread_t thread;
    if (!stream)
        start();
    input = (Input){bytes, count};
    REQUIRE(!pthread_create(&thread, NULL, listen_to_all, &stop));
    for (int i = 0; i < RECEIVES; i++) {
        cupool_ptr ptr;
        uint64_t size;
        if (cupool_buffer_receive(&sent, sizeof sent, stream, &buffers[i])) {
            REQUIRE(!buffers[i] && *cupool_last_error());
            continue;
        }
        OK(cupool_buffer_get_range(buffers[i], &ptr, &size));
        OK(cupool_fill(ptr, 1, 1, 1, stream, 0));
        OK(cupool_fill(ptr + size - 1, 1, 1, 1, stream, CUPOOL_COPY_WAIT));
    }
    for (int i = 0; i < RECEIVES; i++)
        OK(cupool_release(buffers[i]));
    OK(cupool_stream_synchronize(stream));
    stop = true;
    int last = os_socket_connect(sent.token);
    os_file_close(&last);
    REQUIRE(!pthread_join(thread, NULL));
    return 0;
}
