/* cupool shares no memory between processes on Windows, so it has no sockets and no channels. */
#include "os/socket.h"

int os_socket_listen(uint64_t name) {
    (void)name;
    return OS_NO_FILE;
}

int os_socket_accept(int listener) {
    (void)listener;
    return OS_NO_FILE;
}

int os_socket_connect(uint64_t name) {
    (void)name;
    return OS_NO_FILE;
}

int os_socket_pair(int *other) {
    return *other = OS_NO_FILE;
}

void os_socket_shut(int socket) {
    (void)socket;
}

void os_socket_wait(int socket, int wait_ms) {
    (void)socket, (void)wait_ms;
}

int os_socket_peer(int socket) {
    (void)socket;
    return 0;
}

void os_process_wait(int process, int wait_ms) {
    (void)process, (void)wait_ms;
}

OsPacket os_socket_send(int socket, const void *packet, size_t bytes, int file, int wait_ms) {
    (void)socket, (void)packet, (void)bytes, (void)file, (void)wait_ms;
    return OS_PACKET_CLOSED;
}

OsPacket os_socket_receive(int socket, void *packet, size_t bytes, int *file, int wait_ms) {
    (void)socket, (void)packet, (void)bytes, (void)wait_ms;
    if (file)
        *file = OS_NO_FILE;
    return OS_PACKET_CLOSED;
}

int os_file_duplicate(int file) {
    (void)file;
    return OS_NO_FILE;
}

bool os_files_are_same(int first, int second) {
    (void)first, (void)second;
    return false;
}

bool os_file_is_channel(int file) {
    (void)file;
    return false;
}

OsChannel os_channel_state(int channel) {
    (void)channel;
    return OS_CHANNEL_BROKEN;
}

void os_file_close(int *file) {
    *file = OS_NO_FILE;
}

int os_watcher_create(void) {
    return OS_NO_FILE;
}

bool os_watcher_add(int watcher, int socket, void *tag) {
    (void)watcher, (void)socket, (void)tag;
    return false;
}

void os_watcher_remove(int watcher, int socket) {
    (void)watcher, (void)socket;
}

void os_watcher_wait(int watcher) {
    (void)watcher;
}

bool os_watcher_next(int watcher, void **tag) {
    (void)watcher, (void)tag;
    return false;
}
