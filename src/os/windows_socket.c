/* Windows shares no memory, so nothing here is reached. */
#include "os/socket.h"

#ifdef _MSC_VER
#pragma warning(disable : 4100)
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

int os_socket_listen(uint64_t name) {
    return OS_NO_FILE;
}

int os_socket_accept(int listener) {
    return OS_NO_FILE;
}

int os_socket_connect(uint64_t name) {
    return OS_NO_FILE;
}

OsPacket os_socket_send(int socket, const void *packet, size_t bytes, int file, int wait_ms) {
    return OS_PACKET_CLOSED;
}

OsPacket os_socket_receive(int socket, void *packet, size_t bytes, int *file, int wait_ms) {
    return OS_PACKET_CLOSED;
}

void os_file_close(int *file) {
}

int os_watcher_create(void) {
    return OS_NO_FILE;
}

bool os_watcher_add(int watcher, int socket, void *tag) {
    return false;
}

void os_watcher_remove(int watcher, int socket) {
}

void os_watcher_wait(int watcher) {
}

bool os_watcher_next(int watcher, void **tag) {
    return false;
}
