/* Entry points for buffers, other than those that allocate. */
#include "feature/buffer.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "base/process.h"
#include "core/parking.h"
#include "feature/buffer_wrap.h"
#include "free/stream_use.h"

static bool prepare(Call *call, cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                    const cupool_buffer_wrap_options *theirs, cupool_buffer_wrap_options *ours) {
    return check_range(call, ptr, bytes, "ptr") && read_options(call, theirs, ours, sizeof *ours) &&
           check_flags(call, ours->flags, 0) && use_ready_stream(call, stream);
}

static cupool_status wrap(const char *name, cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                          uint32_t ownership, const cupool_buffer_wrap_options *options,
                          cupool_buffer *out) {
    BEGIN_CALL(call, name);
    cupool_buffer_wrap_options settings = {0};
    if (RESULT(call, out) && check_ownership(call, ownership) &&
        prepare(call, ptr, bytes, stream, options, &settings))
        buffer_wrap(call, ptr, bytes, ownership == CUPOOL_OWNED, &settings, out);
    return call_end(call);
}

cupool_status cupool_buffer_wrap(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                 uint32_t ownership, cupool_buffer *out) {
    return wrap(__func__, ptr, bytes, stream, ownership, NULL, out);
}

cupool_status cupool_buffer_wrap_ex(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                    uint32_t ownership, const cupool_buffer_wrap_options *options,
                                    cupool_buffer *out) {
    return wrap(__func__, ptr, bytes, stream, ownership, options, out);
}

cupool_status cupool_buffer_register(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                     const cupool_buffer_wrap_options *options,
                                     cupool_buffer *out) {
    BEGIN_CALL(call, __func__);
    cupool_buffer_wrap_options settings = {0};
    if (RESULT(call, out) && prepare(call, ptr, bytes, stream, options, &settings))
        UNTIL_IT_FITS (call, call->stream->device)
            buffer_register(call, ptr, bytes, &settings, out);
    return call_end(call);
}

cupool_status cupool_buffer_detach(cupool_buffer buffer, cupool_ptr *out) {
    BEGIN_CALL(call, __func__);
    Slot *slot = RESULT(call, out) ? handle_lock(call, buffer, KIND_BUFFER) : NULL;
    if (slot)
        buffer_detach_and_unlock(call, slot, out);
    return call_end(call);
}

cupool_status cupool_buffer_view(cupool_buffer buffer, uint64_t offset, uint64_t bytes,
                                 cupool_buffer *out) {
    BEGIN_CALL(call, __func__);
    Slot *slot = RESULT(call, out) ? handle_lock(call, buffer, KIND_BUFFER) : NULL;
    if (slot)
        buffer_view_and_unlock(call, slot, offset, bytes, out);
    return call_end(call);
}

static void read_range_and_unlock(Slot *slot, cupool_ptr *ptr, uint64_t *bytes) {
    *ptr = slot->ptr;
    *bytes = slot->bytes;
    lock_drop(slot_guard(slot));
}

static NOINLINE cupool_status get_range_slow(cupool_buffer buffer, cupool_ptr *ptr,
                                             uint64_t *bytes) {
    BEGIN_CALL(call, "cupool_buffer_get_range");
    bool has_bytes = RESULT(call, bytes);
    Slot *slot = RESULT(call, ptr) && has_bytes ? handle_lock(call, buffer, KIND_BUFFER) : NULL;
    if (slot && ptr && bytes)
        read_range_and_unlock(slot, ptr, bytes);
    return call_end(call);
}

/* A binding asks this of every buffer that it makes, so it has a fast path. */
cupool_status cupool_buffer_get_range(cupool_buffer buffer, cupool_ptr *ptr, uint64_t *bytes) {
    Slot *slot = ptr && bytes && process_is_running() ? handle_try_lock(buffer, KIND_BUFFER) : NULL;
    if (UNLIKELY(!slot))
        return get_range_slow(buffer, ptr, bytes);
    read_range_and_unlock(slot, ptr, bytes);
    return CUPOOL_OK;
}

cupool_status cupool_buffer_get_stream(cupool_buffer buffer, cupool_stream *out) {
    BEGIN_CALL(call, __func__);
    Slot *slot = reserve_handle(call, out) ? handle_lock(call, buffer, KIND_BUFFER) : NULL;
    if (slot) {
        Stream *stream = block_stream(slot_block(slot));
        bool exists = stream->users || stream_standing(stream, true) >= STREAM_EXISTS;
        if (exists)
            stream_add_user(stream);
        lock_drop(&stream->lock);
        if (exists)
            stream_watch(stream);
        if (exists && stream_unpark(call, stream))
            issue_handle(call, KIND_STREAM, stream, out);
        else if (exists)
            stream_drop_user(call, stream);
        else
            call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                      "the buffer's stream is borrowed and has no handle left, so it may be gone; "
                      "use another stream");
    }
    return call_end(call);
}

static cupool_status mark(const char *name, cupool_buffer buffer, cupool_stream stream,
                          uint32_t flags) {
    BEGIN_CALL(call, name);
    if (use_stream_to_mark(call, stream, flags)) {
        UNTIL_IT_FITS (call, call->stream->device) {
            Slot *slot = handle_lock(call, buffer, KIND_BUFFER);
            if (slot)
                buffer_order_and_unlock(call, slot);
        }
    }
    return call_end(call);
}

cupool_status cupool_buffer_mark_used(cupool_buffer buffer, cupool_stream stream) {
    return mark(__func__, buffer, stream, 0);
}

cupool_status cupool_buffer_mark_used_ex(cupool_buffer buffer, cupool_stream stream,
                                         uint32_t flags) {
    return mark(__func__, buffer, stream, flags);
}

cupool_status cupool_buffer_mark_exported(cupool_buffer buffer) {
    BEGIN_CALL(call, __func__);
    Slot *slot = handle_lock(call, buffer, KIND_BUFFER);
    if (slot)
        buffer_export_and_unlock(slot);
    return call_end(call);
}

cupool_status cupool_buffer_release_on(cupool_buffer buffer, cupool_stream stream) {
    if (!buffer || handle_is_cut_off(buffer))
        return CUPOOL_OK;
    BEGIN_CALL(call, __func__);
    Slot *slot = use_stream_to_free(call, stream) ? handle_lock(call, buffer, KIND_BUFFER) : NULL;
    if (slot && stream_use_record(call, slot_block(slot)))
        buffer_release_and_unlock(call, slot);
    else if (slot)
        lock_drop(slot_guard(slot));
    return call_end(call);
}
