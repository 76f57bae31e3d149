/* Entry points for a handle of any kind. */
#include "abi.h"
#include "block.h"
#include "buffer.h"

static NOINLINE cupool_status release_slowly(cupool_handle handle) {
    if (!handle || handle_is_cut_off(handle))
        return CUPOOL_OK;
    Call call;
    call_begin(&call, "cupool_release");
    Slot *slot = handle_lock(&call, handle, KIND_ANY);
    if (slot && handle_kind(handle) == KIND_BUFFER) {
        buffer_release(&call, slot);
    } else if (slot) {
        void *object = slot_object(slot);
        Slot *spare = NULL;
        slot_revoke(slot, &spare);
        lock_drop(slot_guard(slot));
        slots_return(spare);
        drop_user(&call, handle_kind(handle), object);
    }
    return call_end(&call);
}

FLATTEN cupool_status cupool_release(cupool_handle handle) {
    Slot *slot = process_is_running() ? handle_try_lock(handle, KIND_BUFFER) : NULL;
    if (LIKELY(slot)) {
        Block *block = slot_block(slot);
        Stream *stream = block_stream(block);
        bool done = block->holders == 1 && block_try_free(block);
        if (LIKELY(done))
            slot_revoke(slot, &stream->spare_slots);
        lock_drop(&stream->lock);
        if (LIKELY(done))
            return CUPOOL_OK;
    }
    return release_slowly(handle);
}

cupool_status cupool_share(cupool_handle handle, cupool_handle *out) {
    Call call;
    call_begin(&call, __func__);
    Slot *slot = RESULT(&call, out) ? handle_lock(&call, handle, KIND_ANY) : NULL;
    Kind kind = handle_kind(handle);
    if (slot && kind == KIND_BUFFER) {
        buffer_view(&call, slot, 0, slot->bytes, out);
    } else if (slot) {
        lock_drop(slot_guard(slot));
        if (reserve_handle(&call))
            issue_handle(&call, kind, use_object(&call, handle, kind), out);
    }
    return call_end(&call);
}
