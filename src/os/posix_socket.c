/* Local sockets, on Linux. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#include "os/os.h"
#include "os/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

int os_file_duplicate(int file) {
    return fcntl(file, F_DUPFD_CLOEXEC, 0);
}

bool os_files_are_same(int first, int second) {
    struct stat one, other;
    return !fstat(first, &one) && !fstat(second, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

void os_file_close(int *file) {
    int cause = errno;
    if (*file != OS_NO_FILE)
        close(*file);
    *file = OS_NO_FILE;
    errno = cause;
}

/* Returns false if the time ran out. A signal does not restart the timeout. */
static bool wait_for(int file, short events, int wait_ms) {
    uint64_t start = os_now_ns();
    for (int left = wait_ms;;) {
        int ready = poll(&(struct pollfd){.fd = file, .events = events}, 1, left);
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
        if (wait_ms != OS_FOREVER)
            left = (int)sub_sat((uint64_t)wait_ms, (os_now_ns() - start) / 1000000);
    }
}

/* A path that starts with a zero byte is in Linux's abstract namespace. Such a name disappears with
 * its socket, so there is no file to clean up. */
static socklen_t address_of(uint64_t name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "cupool-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static struct ucred peer_of(int socket) {
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t bytes = sizeof peer;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes);
    return peer;
}

static int if_of_same_user(int connection) {
    if (connection != OS_NO_FILE && peer_of(connection).uid != geteuid()) {
        os_file_close(&connection);
        errno = EACCES;
    }
    return connection;
}

int os_socket_listen(uint64_t name) {
    struct sockaddr_un address;
    socklen_t bytes = address_of(name, &address);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (listener != OS_NO_FILE &&
        (bind(listener, (struct sockaddr *)&address, bytes) || listen(listener, SOMAXCONN)))
        os_file_close(&listener);
    return listener;
}

int os_socket_accept(int listener) {
    return if_of_same_user(accept4(listener, NULL, NULL, SOCKET_FLAGS));
}

int os_socket_connect(uint64_t name) {
    struct sockaddr_un address;
    socklen_t bytes = address_of(name, &address);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (connection != OS_NO_FILE && connect(connection, (struct sockaddr *)&address, bytes))
        os_file_close(&connection);
    return if_of_same_user(connection);
}

int os_socket_pair(int *other) {
    int pair[2] = {OS_NO_FILE, OS_NO_FILE};
    bool failed = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0, pair);
    *other = failed ? OS_NO_FILE : pair[1];
    return failed ? OS_NO_FILE : pair[0];
}

void os_socket_shut(int socket) {
    shutdown(socket, SHUT_WR);
}

void os_socket_wait(int socket, int wait_ms) {
    wait_for(socket, POLLIN, wait_ms);
}

int os_socket_peer(int socket) {
    return peer_of(socket).pid;
}

void os_process_wait(int process, int wait_ms) {
    enum { PIDFD_OPEN = 434 }; /* on every architecture; older headers lack its name */
    int file = (int)syscall(PIDFD_OPEN, process, 0);
    if (file != OS_NO_FILE)
        wait_for(file, POLLIN, wait_ms);
    os_file_close(&file);
}

/* ---- Packets ---- */

typedef union RoomForFile {
    struct cmsghdr header;
    char bytes[CMSG_LEN(sizeof(int))];
} RoomForFile;

static bool peer_has_gone(void) {
    return errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN;
}

OsPacket os_socket_send(int socket, const void *packet, size_t bytes, int file, int wait_ms) {
    RoomForFile room = {.bytes = {0}};
    struct iovec data = {(void *)(uintptr_t)packet, bytes};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (file != OS_NO_FILE) {
        room.header = (struct cmsghdr){
            .cmsg_len = sizeof room.bytes, .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(room.bytes + CMSG_LEN(0), &file, sizeof file);
        message.msg_control = &room;
        message.msg_controllen = sizeof room.bytes;
    }
    while (sendmsg(socket, &message, MSG_NOSIGNAL) < 0) {
        if (peer_has_gone())
            return OS_PACKET_CLOSED;
        if (errno != EAGAIN || !wait_for(socket, POLLOUT, wait_ms))
            return OS_PACKET_LATE;
    }
    return OS_PACKET_DONE;
}

/* The kernel closes any files for which there is no room. */
OsPacket os_socket_receive(int socket, void *packet, size_t bytes, int *file, int wait_ms) {
    RoomForFile room = {.bytes = {0}};
    struct iovec data = {packet, bytes};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = file ? sizeof room.bytes : 0};
    ssize_t got;
    if (file)
        *file = OS_NO_FILE;
    while ((got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC)) < 0) {
        if (peer_has_gone())
            return OS_PACKET_CLOSED;
        if (errno != EAGAIN || !wait_for(socket, POLLIN, wait_ms))
            return OS_PACKET_LATE;
    }
    if (file && room.header.cmsg_len == sizeof room.bytes && room.header.cmsg_type == SCM_RIGHTS)
        memcpy(file, room.bytes + CMSG_LEN(0), sizeof *file);
    return (size_t)got == bytes ? OS_PACKET_DONE : got ? OS_PACKET_DAMAGED : OS_PACKET_CLOSED;
}

/* ---- Channels ---- */

static mode_t mode_of(int file) {
    struct stat facts;
    return fstat(file, &facts) ? 0 : facts.st_mode;
}

bool os_file_is_channel(int file) {
    mode_t mode = mode_of(file);
    return S_ISSOCK(mode) || (S_ISFIFO(mode) && (fcntl(file, F_GETFL) & O_ACCMODE) != O_RDONLY);
}

static bool has_bytes(int file, unsigned long queue) {
    int bytes = 0;
    return !ioctl(file, queue, &bytes) && bytes;
}

/* A socket also hangs up when this end is shut down, but the other end can then still read. */
OsChannel os_channel_state(int channel) {
    struct pollfd state = {.fd = channel};
    poll(&state, 1, 0);
    bool is_socket = S_ISSOCK(mode_of(channel));
    bool is_unread = has_bytes(channel, is_socket ? TIOCOUTQ : FIONREAD);
    if (state.revents & POLLERR || (state.revents & POLLHUP && !is_unread))
        return OS_CHANNEL_BROKEN;
    return is_unread && !(is_socket && has_bytes(channel, FIONREAD)) ? OS_CHANNEL_UNREAD
                                                                     : OS_CHANNEL_AWAITED;
}

/* ---- Watchers ---- */

int os_watcher_create(void) {
    return epoll_create1(EPOLL_CLOEXEC);
}

bool os_watcher_add(int watcher, int socket, void *tag) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = tag};
    return epoll_ctl(watcher, EPOLL_CTL_ADD, socket, &event) == 0;
}

void os_watcher_remove(int watcher, int socket) {
    epoll_ctl(watcher, EPOLL_CTL_DEL, socket, NULL);
}

void os_watcher_wait(int watcher) {
    wait_for(watcher, POLLIN, OS_FOREVER);
}

bool os_watcher_next(int watcher, void **tag) {
    struct epoll_event event = {0};
    bool is_ready = epoll_wait(watcher, &event, 1, 0) == 1;
    *tag = event.data.ptr;
    return is_ready;
}
