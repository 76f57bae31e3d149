#include "api/receiver.h"

#include "api/mirrors.h"
#include "api/sender.h"
#include "core/device.h"
#include "core/stream.h"
#include "os/socket.h"

/* While the sender's GPU writes a buffer, its receiver asks this many times in a row whether that
 * has finished, and then once a millisecond. */
#define EAGER_ASKS 100

/* ---- From an expandable pool ---- */

static void give_back(void *claim, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    mirror_leave(claim);
    claim_drop(claim);
}

/* Returns whether the buffer has taken the claim over. */
static bool wrap_pages(Call *call, Claim *claim, uint64_t ptr, uint64_t bytes, cupool_stream stream,
                       cupool_buffer *out) {
    cupool_buffer_wrap_options options = {
        .struct_size = sizeof options, .release = give_back, .user_data = claim};
    return api_ok(call, cupool_buffer_wrap_ex(ptr, bytes, stream, CUPOOL_BORROWED, &options, out));
}

/* ---- From a driver pool ---- */

/* The driver requires this process to free its import before the sender frees the block. So the
 * claim is dropped only when the import ends. If the block is imported already, that import's claim
 * serves. Returns whether the import has taken this claim over. */
static bool import_block(Call *call, Claim *claim, const Reply *held, int file,
                         cupool_stream stream, cupool_buffer *out) {
    cupool_device device = 0;
    cupool_pool pool = 0;
    cupool_buffer block = 0;
    bool is_kept = false;
    if (check_file(call, file) && api_ok(call, cupool_get_device(stream, &device)) &&
        api_ok(call,
               cupool_pool_import(device, &held->pool, sizeof held->pool, (uint64_t)file, &pool)) &&
        api_ok(call,
               cupool_buffer_import(pool, &held->block, sizeof held->block, stream, &block))) {
        Pool *imported = handle_peek(pool, KIND_POOL);
        is_kept = imported_call_at_end(&imported->provider, held->block.serial, claim_drop, claim);
        api_ok(call, cupool_buffer_view(block, held->ptr - held->start, held->bytes, out));
    }
    cupool_release(block);
    cupool_release(pool);
    cupool_release(device);
    return is_kept;
}

/* ---- From either ---- */

static bool wait_for_writer(Call *call, const Claim *claim) {
    Reply reply = {.is_being_written = true};
    int file = OS_NO_FILE;
    for (uint64_t asks = 0; reply.is_being_written && !call->status; asks++) {
        if (asks >= EAGER_ASKS)
            os_sleep(1);
        mutex_take(&claim->peer->talking);
        claim_ask(call, claim, ASK_PROGRESS, 0, &reply, &file);
        os_mutex_drop(&claim->peer->talking);
    }
    os_file_close(&file);
    return !call->status;
}

static void receive_from_peer(Call *call, const Descriptor *descriptor, cupool_stream stream,
                              cupool_buffer *out) {
    Claim *claim = claim_open(call, descriptor->token);
    if (!claim)
        return;
    Reply held;
    uint64_t ptr = 0;
    int file = OS_NO_FILE;
    mutex_take(&claim->peer->talking);
    bool ok =
        claim_ask(call, claim, descriptor_verb(descriptor), descriptor->serial, &held, &file) &&
        (!held.end || (ptr = mirror_map(call, claim, &held, &file)));
    os_mutex_drop(&claim->peer->talking);
    ok = ok && (!held.is_being_written || wait_for_writer(call, claim));
    if (!ok || !(held.end ? wrap_pages(call, claim, ptr, held.bytes, stream, out)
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
    } else if (*out && !api_ok(call, cupool_buffer_mark_used(*out, stream))) {
        cupool_release(*out);
        *out = 0;
    }
}
