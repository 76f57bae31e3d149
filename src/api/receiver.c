#include "api/receiver.h"

#include "api/peers.h"
#include "api/sender.h"
#include "base/tuning.h"
#include "core/device.h"
#include "core/stream.h"
#include "os/socket.h"
#include "provider/pages.h"
#include "provider/unmaps.h"

#include <stdlib.h>

static bool check_file(Call *call, int file) {
    return file != OS_NO_FILE ||
           FAIL(call, OUT_OF_RESOURCES,
                "the memory's file descriptor did not arrive; check this process's limit on open "
                "files");
}

/* ---- From an expandable pool ---- */

/* Some of a sender's pages, mapped here. Buffers that lie in the very same pages share a window, so
 * no page stays mapped that the sender does not hold for one of them. */
typedef struct Window {
    Link link;                   /* in its peer, under table_lock */
    uint64_t users;              /* likewise */
    uint64_t start, end, serial; /* as the sender has them */
    CUdeviceptr base;
    uint64_t page_count;
    uint64_t page_bytes[]; /* of those that are mapped */
} Window;

static bool join_window(Claim *claim, const Reply *held) {
    WITH_LOCK (&table_lock)
        LIST_FOR_EACH (Window, window, &claim->peer->windows)
            if (window->start == held->start && window->end == held->end &&
                window->serial == held->serial) {
                window->users++;
                claim->window = window;
                break;
            }
    return claim->window != NULL;
}

static bool map_next_page(Call *call, const Claim *claim, uint64_t *mapped) {
    Window *window = claim->window;
    Device *device = call->stream->device;
    uint64_t start = window->start + *mapped;
    int file = OS_NO_FILE;
    Reply page;
    if (claim_ask(call, claim, ASK_PAGE, start, &page, &file) &&
        check_reply(call,
                    page.end > start && page.end <= window->end && page.end % MIN_CHUNK == 0) &&
        check_file(call, file) &&
        driver_ok(call,
                  DEVICE_CALL(device, pages_import(file, window->base + *mapped, page.end - start,
                                                   device->info.ordinal)),
                  "map the sender's memory"))
        *mapped += window->page_bytes[window->page_count++] = page.end - start;
    os_file_close(&file);
    return !call->status;
}

/* The peer's mutex keeps other claims from joining the window until it is whole. If this fails,
 * that must last until the claim has left it. */
static bool open_window(Call *call, Claim *claim, const Reply *held) {
    uint64_t bytes = held->end - held->start;
    Window *window = calloc(1, sizeof *window + bytes / MIN_CHUNK * sizeof *window->page_bytes);
    if (!window)
        return FAIL_NO_RECORD(call);
    *window = (Window){.users = 1, .start = held->start, .end = held->end, .serial = held->serial};
    claim->window = window;
    WITH_LOCK (&table_lock)
        list_append(&claim->peer->windows, &window->link);
    bool ok =
        driver_ok(call,
                  DEVICE_CALL(call->stream->device,
                              driver.cuMemAddressReserve(&window->base, bytes, MIN_CHUNK, 0, 0)),
                  "reserve addresses");
    for (uint64_t mapped = 0; ok && mapped < bytes;)
        ok = map_next_page(call, claim, &mapped);
    return ok;
}

static void leave_window(Claim *claim) {
    Window *window = claim->window;
    lock_take(&table_lock);
    bool is_last = window && --window->users == 0;
    if (is_last)
        list_remove(&claim->peer->windows, &window->link);
    lock_drop(&table_lock);
    claim->window = NULL;
    if (!is_last)
        return;
    for (uint64_t i = 0, at = window->base; i < window->page_count; at += window->page_bytes[i++])
        unmaps_add_page(at, window->page_bytes[i]);
    if (window->base)
        unmaps_add_addresses(window->base, window->end - window->start);
    free(window);
}

static bool map_window(Call *call, Claim *claim, const Reply *held) {
    if (check_reply(call, (held->start | held->end) % MIN_CHUNK == 0 && held->start <= held->ptr &&
                              held->ptr < held->end && held->bytes <= held->end - held->ptr &&
                              held->end - held->start <= 2 * HEAP_MAX_BYTES) &&
        (join_window(claim, held) || open_window(call, claim, held)))
        return true;
    leave_window(claim);
    return false;
}

static void give_back(void *claim, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    leave_window(claim);
    claim_drop(claim);
}

/* Returns whether the buffer has taken the claim over. */
static bool wrap_window(Call *call, Claim *claim, const Reply *held, cupool_stream stream,
                        cupool_buffer *out) {
    cupool_buffer_wrap_options options = {
        .struct_size = sizeof options, .release = give_back, .user_data = claim};
    return relay(call, cupool_buffer_wrap_ex(claim->window->base + (held->ptr - held->start),
                                             held->bytes, stream, CUPOOL_BORROWED, &options, out));
}

/* ---- From a driver pool ---- */

/* The driver wants the import freed before the block, so the import itself keeps the claim, unless
 * it has one already. Returns whether it does. */
static bool import_block(Call *call, Claim *claim, const Reply *held, int file,
                         cupool_stream stream, cupool_buffer *out) {
    cupool_device device = 0;
    cupool_pool pool = 0;
    cupool_buffer block = 0;
    bool is_kept = false;
    if (check_file(call, file) && relay(call, cupool_get_device(stream, &device)) &&
        relay(call,
              cupool_pool_import(device, &held->pool, sizeof held->pool, (uint64_t)file, &pool)) &&
        relay(call, cupool_buffer_import(pool, &held->block, sizeof held->block, stream, &block))) {
        Pool *imported = handle_peek(pool, KIND_POOL);
        is_kept = imported_call_at_end(&imported->provider, held->block.serial, claim_drop, claim);
        relay(call, cupool_buffer_view(block, held->ptr - held->start, held->bytes, out));
    }
    cupool_release(block);
    cupool_release(pool);
    cupool_release(device);
    return is_kept;
}

/* ---- From either ---- */

static void receive_from_peer(Call *call, const Descriptor *descriptor, cupool_stream stream,
                              cupool_buffer *out) {
    Claim *claim = claim_open(call, descriptor->token);
    if (!claim)
        return;
    Reply held;
    int file = OS_NO_FILE;
    mutex_take(&claim->peer->talking);
    bool ok =
        claim_ask(call, claim, descriptor_verb(descriptor), descriptor->serial, &held, &file) &&
        (!held.end || map_window(call, claim, &held));
    os_mutex_drop(&claim->peer->talking);
    if (!ok || !(held.end ? wrap_window(call, claim, &held, stream, out)
                          : import_block(call, claim, &held, file, stream, out)))
        give_back(claim, 0, 0);
    os_file_close(&file);
}

void receiver_receive(Call *call, const Descriptor *descriptor, cupool_stream stream,
                      cupool_buffer *out) {
    if (!descriptor_check_gpu(call, descriptor, call->stream->device) ||
        !stream_require_open(call, "receiving a buffer"))
        return;
    if (!sender_take_back(call, descriptor, out)) {
        receive_from_peer(call, descriptor, stream, out);
    } else if (*out && !relay(call, cupool_buffer_mark_used(*out, stream))) {
        cupool_release(*out);
        *out = 0;
    }
}
