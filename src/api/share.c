/* Entry points for sharing between processes. */
#include "feature/share.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "api/receiver.h"
#include "api/sender.h"
#include "core/stream.h"
#include "os/socket.h"

#include <limits.h>

cupool_status cupool_buffer_send(cupool_buffer buffer, uint32_t flags, void *descriptor,
                                 uint64_t capacity) {
    BEGIN_CALL(call, __func__);
    if (check_flags(call, flags, CUPOOL_SEND_REUSABLE) &&
        descriptor_check_room(call, descriptor, capacity) && call_may_use_gpu(call))
        sender_send(call, buffer,
                    (Sending){.is_reusable = flags & CUPOOL_SEND_REUSABLE, .channel = OS_NO_FILE},
                    descriptor);
    return call_end(call);
}

static bool check_channel(Call *call, uint64_t channel) {
    return (channel <= INT_MAX && os_file_is_channel((int)channel)) ||
           FAIL(call, INVALID_ARGUMENT,
                "the channel is not a socket or the writing end of a pipe; pass the Linux file "
                "descriptor that you will write the buffer's descriptor to");
}

cupool_status cupool_buffer_send_tied(cupool_buffer buffer, cupool_stream writer, uint64_t channel,
                                      void *descriptor, uint64_t capacity) {
    BEGIN_CALL(call, __func__);
    if (descriptor_check_room(call, descriptor, capacity) && call_may_use_gpu(call) &&
        check_channel(call, channel) &&
        (!writer ||
         (use_ready_stream(call, writer) && stream_require_open(call, "sending a buffer"))))
        sender_send(call, buffer, (Sending){.channel = (int)channel, .writer = writer}, descriptor);
    return call_end(call);
}

cupool_status cupool_buffer_receive(const void *descriptor, uint64_t bytes, cupool_stream stream,
                                    cupool_buffer *out) {
    BEGIN_CALL(call, __func__);
    Descriptor read;
    if (RESULT(call, out) && descriptor_read(call, descriptor, bytes, DESCRIBES_BUFFER, &read) &&
        use_ready_stream(call, stream))
        receiver_receive(call, &read, stream, out);
    return call_end(call);
}

cupool_status cupool_pool_export(cupool_pool pool, void *descriptor, uint64_t capacity,
                                 uint64_t *os_handle) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, os_handle) && descriptor_check_room(call, descriptor, capacity) &&
        use_pool(call, pool) && device_ready(call, call->pool->device))
        share_export_pool(call, descriptor, os_handle);
    return call_end(call);
}

cupool_status cupool_pool_import(cupool_device device, const void *descriptor, uint64_t bytes,
                                 uint64_t os_handle, cupool_pool *out) {
    BEGIN_CALL(call, __func__);
    Descriptor read;
    if (reserve_handle(call, out) && use_device(call, device) &&
        descriptor_read(call, descriptor, bytes, DESCRIBES_POOL, &read) &&
        device_ready(call, call->device))
        UNTIL_IT_FITS (call, call->device)
            issue_handle(call, KIND_POOL, share_import_pool(call, &read, os_handle), out);
    return call_end(call);
}

cupool_status cupool_pointer_export(cupool_ptr ptr, void *descriptor, uint64_t capacity) {
    BEGIN_CALL(call, __func__);
    if (descriptor_check_room(call, descriptor, capacity) && call_may_use_gpu(call))
        share_export_block(call, ptr, descriptor);
    return call_end(call);
}

cupool_status cupool_buffer_import(cupool_pool pool, const void *descriptor, uint64_t bytes,
                                   cupool_stream stream, cupool_buffer *out) {
    BEGIN_CALL(call, __func__);
    Descriptor read;
    if (RESULT(call, out) && use_pool(call, pool) && use_stream(call, stream) &&
        descriptor_read(call, descriptor, bytes, DESCRIBES_BLOCK, &read) &&
        check_same_device(call) && stream_ready(call))
        UNTIL_IT_FITS (call, call->stream->device)
            share_import_block(call, &read, out);
    return call_end(call);
}
