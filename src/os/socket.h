/* Local sockets that carry packets and file descriptors between processes of one user. Only Linux
 * has them. A socket's name is a number, and nothing is created in the file system. No socket
 * survives an exec.
 *
 * A function that returns a descriptor returns OS_NO_FILE on failure, and errno then says why. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OS_NO_FILE (-1)
#define OS_FOREVER (-1)

typedef enum {
    OS_PACKET_DONE,
    OS_PACKET_LATE,    /* the time ran out */
    OS_PACKET_DAMAGED, /* one came, but of another size */
    OS_PACKET_CLOSED,  /* the other side has gone */
} OsPacket;

/* These never wait. A connection with another user's process is refused at both ends. */
int os_socket_listen(uint64_t name);
int os_socket_accept(int listener);
int os_socket_connect(uint64_t name);

/* Returns one of two sockets that are joined to each other, and sets the other. */
int os_socket_pair(int *other);

/* os_socket_shut makes the socket look closed to the other end, while this end can still read.
 * os_socket_wait waits until there is a packet to read, or the other end has closed. */
void os_socket_shut(int socket);
void os_socket_wait(int socket, int wait_ms);

/* os_socket_peer gives the id of the process at the other end. os_process_wait waits until that
 * process has finished exiting. */
int os_socket_peer(int socket);
void os_process_wait(int process, int wait_ms);

/* A packet may carry one file. The sender's stays open, and the receiver gets its own or
 * OS_NO_FILE. With a null file, the receiver takes none. */
OsPacket os_socket_send(int socket, const void *packet, size_t bytes, int file, int wait_ms);
OsPacket os_socket_receive(int socket, void *packet, size_t bytes, int *file, int wait_ms);

int os_file_duplicate(int file);
bool os_files_are_same(int first, int second);

/* A channel is a socket or the writing end of a pipe. */
bool os_file_is_channel(int file);

typedef enum {
    OS_CHANNEL_UNREAD,  /* the other end has yet to read what was written */
    OS_CHANNEL_AWAITED, /* it has read all, or has written itself, so it may be waiting for us */
    OS_CHANNEL_BROKEN,  /* it has closed */
} OsChannel;

OsChannel os_channel_state(int channel);

/* Closes a descriptor, if it is open, and sets it to OS_NO_FILE. */
void os_file_close(int *file);

/* A watcher tells which of its sockets have something to read. Each has a tag. */
int os_watcher_create(void);
bool os_watcher_add(int watcher, int socket, void *tag);
void os_watcher_remove(int watcher, int socket);
/* Waits until one is ready. */
void os_watcher_wait(int watcher);
/* Gives the tag of a ready socket, if there is one. Repeated calls go round all the ready
 * sockets. */
bool os_watcher_next(int watcher, void **tag);
