#include "api/peers.h"

#include "os/socket.h"

#include <errno.h>
#include <stdlib.h>

/* A sender answers from a thread of its own, so this is only reached if it has been stopped. */
#define PATIENCE_SECONDS 30

/* Under table_lock, so that a fork finds every socket. */
static List peers;

static bool fail_gone(Call *call) {
    return FAIL(call, BAD_DESCRIPTOR,
                "the sender has exited, is another user's, or is in another network namespace; "
                "have it wait until the buffer is received");
}

Claim *claim_open(Call *call, uint64_t name) {
    Claim *claim = calloc(1, sizeof *claim);
    Peer *spare = calloc(1, sizeof *spare);
    Peer *peer = NULL;
    int cause = ENOMEM;
    if (claim && spare) {
        lock_take(&table_lock);
        for (peer = LIST_FIRST(Peer, &peers); peer && peer->name != name;)
            peer = LIST_NEXT(Peer, peer);
        if (!peer && (spare->socket = os_socket_connect(name)) != OS_NO_FILE) {
            spare->name = name;
            list_append(&peers, &(peer = spare)->link);
        }
        cause = errno;
        if (peer) {
            *claim = (Claim){.peer = peer, .id = ++peer->last_id};
            peer->users++;
        }
        lock_drop(&table_lock);
    }
    if (peer != spare)
        free(spare);
    if (peer)
        return claim;
    free(claim);
    if (cause == ECONNREFUSED || cause == EACCES)
        fail_gone(call);
    else
        call_fail(call, CUPOOL_ERROR_OUT_OF_RESOURCES,
                  "could not connect to the sender (%s); check this process's limits",
                  strerror(cause));
    return NULL;
}

bool check_reply(Call *call, bool is_sound) {
    return is_sound || FAIL(call, BAD_DESCRIPTOR,
                            "the sender's reply is damaged; use the same cupool in both processes");
}

bool check_file(Call *call, int file) {
    return file != OS_NO_FILE ||
           FAIL(call, OUT_OF_RESOURCES,
                "the memory's file descriptor did not arrive; check this process's limit on open "
                "files");
}

bool claim_ask(Call *call, const Claim *claim, Verb verb, uint64_t value, Reply *reply, int *file) {
    int socket = claim->peer->socket;
    Request request = {verb, claim->id, value};
    OsPacket got =
        os_socket_send(socket, &request, sizeof request, OS_NO_FILE, PATIENCE_SECONDS * 1000);
    /* The reply to an earlier request that timed out may come first. */
    for (reply->id = 0; got == OS_PACKET_DONE && reply->id != claim->id;) {
        os_file_close(file);
        got = os_socket_receive(socket, reply, sizeof *reply, file, PATIENCE_SECONDS * 1000);
    }
    if (got == OS_PACKET_CLOSED)
        return fail_gone(call);
    if (got == OS_PACKET_LATE)
        return FAIL(call, BAD_DESCRIPTOR,
                    "the sender has not answered for %d seconds; let it run, and send again",
                    PATIENCE_SECONDS);
    if (!check_reply(call, got != OS_PACKET_DAMAGED))
        return false;
    /* The sender's own failures, such as running out of memory, are nothing that this process could
     * mend. So all but a paused pool are reported as a bad descriptor. */
    if (reply->status)
        call_fail(call,
                  reply->status == CUPOOL_ERROR_PAUSED ? CUPOOL_ERROR_PAUSED
                                                       : CUPOOL_ERROR_BAD_DESCRIPTOR,
                  "the sender says: %.*s", (int)sizeof reply->message, reply->message);
    return !reply->status;
}

/* ---- Dropping ---- */

static bool deliver(const Claim *claim, int wait_ms) {
    Request request = {ASK_DROP, claim->id, 0};
    return os_socket_send(claim->peer->socket, &request, sizeof request, OS_NO_FILE, wait_ms) !=
           OS_PACKET_LATE;
}

static void claim_free(Claim *claim) {
    Peer *peer = claim->peer;
    lock_take(&table_lock);
    bool is_last = --peer->users == 0;
    if (is_last) {
        list_remove(&peers, &peer->link);
        os_file_close(&peer->socket);
    }
    lock_drop(&table_lock);
    free(claim);
    if (is_last)
        free(peer);
}

/* Runs on a thread of its own, from the first of a peer's undelivered claims until there is none.
 */
static void *deliver_late(void *first) {
    for (Claim *claim = first, *next; claim; claim = next) {
        for (unsigned tries = 0; !deliver(claim, OS_FOREVER); tries++)
            os_back_off(tries);
        lock_take(&table_lock);
        list_remove(&claim->peer->undelivered, &claim->link);
        next = LIST_FIRST(Claim, &claim->peer->undelivered);
        lock_drop(&table_lock);
        claim_free(claim);
    }
    return NULL;
}

void claim_drop(void *claim) {
    Claim *dropped = claim;
    if (deliver(dropped, 0)) {
        claim_free(dropped);
        return;
    }
    lock_take(&table_lock);
    bool is_first = !dropped->peer->undelivered.first;
    list_append(&dropped->peer->undelivered, &dropped->link);
    lock_drop(&table_lock);
    /* With no thread to be had, waiting is better than holding the sender's memory for good. */
    if (is_first && !os_thread_start(deliver_late, dropped))
        deliver_late(dropped);
}

void peers_after_fork(void) {
    LIST_FOR_EACH (Peer, peer, &peers)
        os_file_close(&peer->socket);
}
