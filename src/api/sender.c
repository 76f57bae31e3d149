#include "api/sender.h"

#include "api/abi.h"
#include "api/holds.h"
#include "api/unreceived.h"
#include "api/wire.h"
#include "base/process.h"
#include "base/text.h"
#include "core/event.h"
#include "core/fence.h"
#include "core/stream.h"
#include "feature/buffer.h"
#include "free/settle.h"
#include "os/socket.h"
#include "provider/pages.h"
#include "provider/recall.h"
#include "provider/reservations.h"

#include <errno.h>
#include <stdlib.h>

/* A socket holds fewer requests than this, so only a peer that never stops asking can reach it. */
#define MAX_SERVED_AT_ONCE 4096
/* After an accept has failed, as for want of descriptors, the thread rests for this long. */
#define REST_MS 10
/* While descriptors are on their way, their channels are checked this often. */
#define CHANNEL_CHECK_MS 100

typedef struct Connection {
    Link link; /* under table_lock, so that a fork finds every socket */
    int socket;
    List holds;
} Connection;

/* It guards all below, and is never held while a handle is released. */
static OsMutex serving;
static _Atomic uint64_t socket_name; /* 0 until the thread has started */
static int listener = OS_NO_FILE, watcher = OS_NO_FILE;
static List connections;
static bool is_checking_channels;

/* ---- Requests ---- */

static Hold *take(Call *call, uint64_t verb, cupool_buffer handle, List *ended) {
    if (verb == ASK_TAKE_OVER)
        return unreceived_take(call, handle);
    Hold *hold = hold_take(call, handle, ended);
    if (call->status == CUPOOL_ERROR_STALE_HANDLE)
        call_fail(call, CUPOOL_ERROR_BAD_DESCRIPTOR,
                  "the sender has released the buffer; have it keep that until it is received");
    return hold;
}

/* Describes the memory of a hold, and returns the file that goes with that. */
static int describe(Call *call, const Hold *hold, Reply *reply) {
    uint64_t file = 0;
    reply->ptr = hold->range.ptr;
    reply->bytes = hold->range.bytes;
    if (hold->pool->provider.exports_pages) {
        WITH_LOCK (&table_lock) {
            const Range *reservation = &reservation_around(hold->range.ptr)->range;
            reply->start = reservation->start;
            reply->end = reservation->end;
        }
        return recall_open_bell(&reply->generation);
    }
    reply->start = hold->block_start;
    if (!api_ok(call,
                cupool_pool_export(hold->pool_handle, &reply->pool, sizeof reply->pool, &file)))
        return OS_NO_FILE;
    api_ok(call, cupool_pointer_export(reply->start, &reply->block, sizeof reply->block));
    return (int)file;
}

/* A receiver asks for pages only just after it has taken a hold, so that hold is the last in the
 * connection's list. */
static int export_page(Call *call, const Connection *connection, Request request, Reply *reply) {
    const Hold *hold = LIST_LAST(Hold, &connection->holds);
    int file = OS_NO_FILE;
    if (!hold || hold->id != request.id || !hold->pool->provider.exports_pages ||
        request.value - hold->range.ptr >= hold->range.bytes ||
        !pages_mark_exported(&hold->pool->provider, request.value, &reply->start, &reply->end))
        call_fail(call, CUPOOL_ERROR_BAD_DESCRIPTOR,
                  "the buffer has no such page; keep its memory allocated until it is received");
    else
        driver_ok(call, DEVICE_CALL(hold->pool->device, pages_export(reply->start, &file)),
                  "export the memory");
    return file;
}

static Hold *hold_named(const Connection *connection, uint64_t id) {
    LIST_FOR_EACH (Hold, hold, &connection->holds)
        if (hold->id == id)
            return hold;
    return NULL;
}

/* cupool_event_query would also run the program's callbacks, which must not run under the mutex. */
static bool is_being_written(Call *call, const Hold *hold) {
    return hold && hold->written &&
           !event_is_done(call, handle_peek(hold->written, KIND_EVENT), false);
}

static void drop(Connection *connection, uint64_t id, List *ended) {
    Hold *hold = hold_named(connection, id);
    if (hold) {
        list_remove(&connection->holds, &hold->link);
        hold_end(hold, ended);
    }
}

static void answer(Connection *connection, Request request, List *ended) {
    Call state;
    Call *call = call_begin(&state, "the sender");
    Reply reply = {.id = request.id};
    int file = OS_NO_FILE;
    Hold *hold = NULL;
    if (request.verb == ASK_PAGE)
        file = export_page(call, connection, request, &reply);
    else if (request.verb == ASK_PROGRESS)
        reply.is_being_written = is_being_written(call, hold_named(connection, request.id));
    else if (request.verb == ASK_TAKE_OVER || request.verb == ASK_TAKE_ANOTHER)
        hold = take(call, request.verb, request.value, ended);
    else
        call_fail(call, CUPOOL_ERROR_BAD_DESCRIPTOR,
                  "the request is damaged; use the same cupool in both processes");
    if (hold) {
        hold->id = request.id;
        list_append(&connection->holds, &hold->link);
        reply.is_being_written = is_being_written(call, hold);
        file = call->status ? OS_NO_FILE : describe(call, hold, &reply);
    }
    reply.status = call->status;
    if (call->status)
        text_copy(reply.message, sizeof reply.message, call->message);
    /* The sender never waits, so a receiver whose socket is full of unread replies loses this one.
     * Its holds stay, since it may still be using their memory. It may be only the file that cannot
     * be sent, so try again without it, and the receiver then reports that it is missing. */
    if (os_socket_send(connection->socket, &reply, sizeof reply, file, 0) == OS_PACKET_LATE)
        os_socket_send(connection->socket, &reply, sizeof reply, OS_NO_FILE, 0);
    os_file_close(&file);
}

/* ---- Connections ---- */

static void disconnect(Connection *connection, List *ended) {
    holds_end_after(&connection->holds, os_socket_peer(connection->socket));
    for (Hold *hold; (hold = LIST_POP(Hold, &connection->holds));)
        hold_end(hold, ended);
    os_watcher_remove(watcher, connection->socket);
    WITH_LOCK (&table_lock) {
        list_remove(&connections, &connection->link);
        os_file_close(&connection->socket);
    }
    free(connection);
}

static bool accept_one(List *ended) {
    Connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return false;
    WITH_LOCK (&table_lock) {
        connection->socket = os_socket_accept(listener);
        list_append(&connections, &connection->link);
    }
    if (connection->socket != OS_NO_FILE && os_watcher_add(watcher, connection->socket, connection))
        return true;
    disconnect(connection, ended);
    return false;
}

static void serve_one(Connection *connection, List *ended) {
    Request request = {0};
    OsPacket got = os_socket_receive(connection->socket, &request, sizeof request, NULL, 0);
    if (got == OS_PACKET_CLOSED)
        disconnect(connection, ended);
    else if (got == OS_PACKET_DONE && request.verb == ASK_DROP)
        drop(connection, request.id, ended);
    else if (got != OS_PACKET_LATE)
        answer(connection, got == OS_PACKET_DONE ? request : (Request){0}, ended);
}

/* Serves the sockets that are ready, and waits for none. Returns false if an accept failed. */
static bool serve(void) {
    List ended = {0};
    bool can_accept = true;
    void *ready;
    mutex_take(&serving);
    for (unsigned i = 0;
         i < MAX_SERVED_AT_ONCE && !sending_has_stopped && os_watcher_next(watcher, &ready); i++)
        if (ready)
            serve_one(ready, &ended);
        else if (can_accept)
            can_accept = accept_one(&ended);
    if (!sending_has_stopped)
        unreceived_check_channels(&ended);
    holds_release_later(&ended);
    os_mutex_drop(&serving);
    holds_release(&ended);
    return can_accept;
}

void sender_catch_up(void) {
    if (socket_name && process_is_running()) {
        serve();
        holds_await_releases();
    }
}

static void *work(void *unused) {
    while (!sending_has_stopped) {
        os_watcher_wait(watcher);
        if (!serve())
            os_sleep(REST_MS);
    }
    return unused;
}

/* Runs on a thread of its own, for as long as there are channels. */
static void *check_channels(void *unused) {
    for (bool goes_on = true; goes_on;) {
        os_sleep(CHANNEL_CHECK_MS);
        serve();
        mutex_take(&serving);
        goes_on = is_checking_channels = unreceived_have_channels() && !sending_has_stopped;
        os_mutex_drop(&serving);
    }
    return unused;
}

static bool start_checking_channels(Call *call) {
    is_checking_channels = is_checking_channels || os_thread_start(check_channels, NULL);
    return is_checking_channels || FAIL(call, OUT_OF_RESOURCES,
                                        "could not start a thread to watch the channel; check this "
                                        "process's limit on threads");
}

/* The driver shuts down in an exit handler that runs after this one. */
static void stop_at_exit(void) {
    if (process_state == PROCESS_FORKED)
        return;
    mutex_take(&serving);
    sending_has_stopped = true;
    os_mutex_drop(&serving);
    holds_await_releases();
}

static bool start(Call *call) {
    uint64_t name = (os_now_ns() ^ os_process_id() << 42) | 1;
    WITH_LOCK (&table_lock) {
        watcher = os_watcher_create();
        listener = os_socket_listen(name);
    }
    if (watcher != OS_NO_FILE && listener != OS_NO_FILE &&
        os_watcher_add(watcher, listener, NULL) && os_thread_start(work, NULL)) {
        (void)atexit(stop_at_exit);
        socket_name = name;
        return true;
    }
    WITH_LOCK (&table_lock) {
        os_file_close(&listener);
        os_file_close(&watcher);
    }
    return FAIL(call, OUT_OF_RESOURCES,
                "could not listen for receivers (%s); check this process's limits on open files "
                "and threads, and the host memory",
                strerror(errno));
}

void sender_after_fork(void) {
    os_file_close(&listener);
    os_file_close(&watcher);
    LIST_FOR_EACH (Connection, connection, &connections)
        os_file_close(&connection->socket);
    unreceived_after_fork();
}

/* ---- Sending ---- */

/* Streams do not order work between two processes, so the host waits for the buffer's stream. The
 * call does not name that stream, so if it may be gone, this waits for the whole GPU. */
static void wait_for_contents(Call *call, cupool_buffer buffer) {
    Slot *slot = handle_lock(call, buffer, KIND_BUFFER);
    if (!slot)
        return;
    Stream *stream = block_stream(slot_block(slot));
    stream->refs++;
    lock_drop(&stream->lock);
    Reached reached;
    bool is_capturing = stream_reach(&reached, stream, true) && stream_is_capturing(stream);
    stream_leave(&reached);
    if (is_capturing)
        call_fail(call, CUPOOL_ERROR_CAPTURE,
                  "the buffer's stream is capturing a graph; send it before or after the capture");
    else if (!stream_wait_unnamed(stream))
        driver_ok(call, settle_all(call, stream->device), "wait for the GPU");
    stream_release(call, stream);
}

static void record_written(Call *call, Hold *hold, cupool_stream writer) {
    cupool_device device = 0;
    if (api_ok(call, cupool_get_device(writer, &device)) &&
        api_ok(call, cupool_event_create(device, 0, &hold->written)))
        api_ok(call, cupool_event_record(hold->written, writer));
    cupool_release(device);
}

void sender_send(Call *call, cupool_buffer buffer, Sending how, void *out) {
    List ended = {0};
    bool reusable = how.is_reusable;
    Hold *hold = hold_take(call, buffer, &ended);
    if (hold && how.writer)
        record_written(call, hold, how.writer);
    else if (hold && !reusable)
        wait_for_contents(call, buffer);
    if (hold && !call->status) {
        mutex_take(&serving);
        if ((socket_name || start(call)) &&
            (how.channel == OS_NO_FILE || start_checking_channels(call)))
            descriptor_write((Descriptor){.token = socket_name,
                                          .serial = reusable ? buffer : hold->buffer,
                                          .bytes = hold->range.bytes,
                                          .gpu = hold->pool->device->uuid,
                                          .data = {{reusable ? ASK_TAKE_ANOTHER : ASK_TAKE_OVER}}},
                             DESCRIBES_BUFFER, out);
        if (!call->status && !reusable)
            unreceived_add(call, hold, how.channel);
        os_mutex_drop(&serving);
    }
    if (hold && (call->status || reusable))
        hold_end(hold, &ended);
    holds_release(&ended);
}

bool sender_take_back(Call *call, const Descriptor *descriptor, cupool_buffer *out) {
    if (!socket_name || descriptor->token != socket_name)
        return false;
    List ended = {0};
    mutex_take(&serving);
    Hold *hold = take(call, descriptor_verb(descriptor), descriptor->serial, &ended);
    os_mutex_drop(&serving);
    if (hold && (!hold->written || api_ok(call, cupool_event_synchronize(hold->written)))) {
        *out = hold->buffer;
        hold->buffer = 0;
    }
    if (hold)
        hold_end(hold, &ended);
    holds_release(&ended);
    return true;
}
