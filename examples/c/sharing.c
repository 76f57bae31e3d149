/* One process exports a block, and another reads it. Both need the same GPU. */
#include "example.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct Offer {
    char pool[CUPOOL_DESCRIPTOR_BYTES], block[CUPOOL_DESCRIPTOR_BYTES];
} Offer;

/* Sends an offer with a file descriptor, or if that is -1 receives one. Returns the descriptor. */
static int exchange(int socket, Offer *offer, int file) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){offer, sizeof *offer},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = (struct cmsghdr *)control;
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    expect((file < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) ==
               sizeof *offer,
           "the other process");
    memcpy(&file, CMSG_DATA(rights), sizeof file);
    return file;
}

static void import(cupool_device device, cupool_stream stream, int socket) {
    Offer offer;
    int file = exchange(socket, &offer, -1);
    cupool_pool pool;
    cupool_buffer buffer;
    check(cupool_pool_import(device, offer.pool, sizeof offer.pool, (uint64_t)file, &pool));
    close(file);
    check(cupool_buffer_import(pool, offer.block, sizeof offer.block, stream, &buffer));

    cupool_ptr ptr;
    uint64_t bytes;
    char text[6];
    check(cupool_buffer_get_range(buffer, &ptr, &bytes));
    check(cupool_copy((uintptr_t)text, ptr, sizeof text, stream, 0));
    expect(strcmp(text, "hello") == 0, "the exporter's text");
    printf("the importer reads \"%s\"\n", text);

    /* The exporter may free the block only after this. */
    check(cupool_release(buffer));
    check(cupool_stream_synchronize(stream));
    check(cupool_release(pool));
}

static void export(cupool_device device, cupool_stream stream, int socket) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_SHAREABLE};
    cupool_pool pool;
    cupool_ptr ptr;
    check(cupool_pool_create(device, &options, &pool));
    check(cupool_alloc(pool, sizeof "hello", stream, &ptr));
    check(cupool_copy(ptr, (uintptr_t) "hello", sizeof "hello", stream, CUPOOL_COPY_WAIT));

    Offer offer;
    uint64_t file;
    check(cupool_pool_export(pool, offer.pool, sizeof offer.pool, &file));
    check(cupool_pointer_export(ptr, offer.block, sizeof offer.block));
    close(exchange(socket, &offer, (int)file));

    int status;
    expect(wait(&status) > 0 && status == 0, "the importer to succeed");
    check(cupool_free(ptr, stream));
    check(cupool_release(pool));
}

int main(void) {
    /* CUDA does not survive a fork, so this comes first. */
    int sockets[2];
    expect(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "a socket");
    int is_child = fork() == 0;
    close(sockets[!is_child]);

    cupool_device device;
    cupool_stream stream;
    check(cupool_device_open(0, &device));
    check(cupool_stream_create(device, 0, &stream));
    (is_child ? import : export)(device, stream, sockets[is_child]);
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
