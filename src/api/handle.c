/* Entry points for a handle of any kind. */
#include "api/abi.h"
#include "api/device_open.h"
#include "core/guard.h"
#include "feature/buffer.h"
#include "free/free.h"

static NOINLINE cupool_status release_slow(cupool_handle handle, const void *caller) {
    if (!handle || handle_is_cut_off(handle)) {
        forget_noted_source();
        return CUPOOL_OK;
    }
    BEGIN_CALL(call, "cupool_release");
    call->caller = caller;
    call->is_release = true;
    Slot *slot = handle_lock(call, handle, KIND_ANY);
    if (slot && handle_kind(handle) == KIND_BUFFER) {
        buffer_release_and_unlock(call, slot);
    } else if (slot) {
        void *object = slot_object(slot);
        Slot *unused = NULL;
        slot_revoke(slot, &unused);
        lock_drop(slot_guard(slot));
        slots_return(unused);
        drop_user(call, handle_kind(handle), object);
    }
    return call_end(call);
}

FLATTEN cupool_status cupool_release(cupool_handle handle) {
    Slot *slot = process_is_running() ? handle_try_lock(handle, KIND_BUFFER) : NULL;
    if (LIKELY(slot)) {
        Block *block = slot_block(slot);
        Stream *stream = block_stream(block);
        bool done = block->handle_count == 1 && block_try_free(block, false);
        if (LIKELY(done))
            slot_revoke(slot, &stream->unused_slots);
        lock_drop(&stream->lock);
        if (LIKELY(done)) {
            forget_noted_source();
            return CUPOOL_OK;
        }
    }
    return release_slow(handle, CALLER());
}

cupool_status cupool_share(cupool_handle handle, cupool_handle *out) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    Slot *slot = RESULT(call, out) ? handle_lock(call, handle, KIND_ANY) : NULL;
    Kind kind = handle_kind(handle);
    if (slot && kind == KIND_BUFFER) {
        buffer_view_and_unlock(call, slot, 0, slot->bytes, out);
    } else if (slot) {
        lock_drop(slot_guard(slot));
        if (reserve_handle(call, out))
            issue_handle(call, kind, use_object(call, handle, kind), out);
    }
    return call_end(call);
}

cupool_status cupool_get_device(cupool_handle handle, cupool_device *out) {
    BEGIN_CALL(call, __func__);
    Slot *slot = reserve_handle(call, out) ? handle_lock(call, handle, KIND_ANY) : NULL;
    if (!slot)
        return call_end(call);
    Device *device = device_of(handle_kind(handle), slot_object(slot));
    /* Adding a user needs registry_lock, which comes before the slot's guard in the lock order. So
     * drop the guard, and check the handle again: no device is destroyed under registry_lock. */
    lock_drop(slot_guard(slot));
    lock_take(&registry_lock);
    bool live = device && slot_holds(slot, handle);
    if (live)
        device->users++;
    lock_drop(&registry_lock);
    if (live)
        issue_handle(call, KIND_DEVICE, device_finish_opening(call, device), out);
    else
        call_fail(call, device ? CUPOOL_ERROR_STALE_HANDLE : CUPOOL_ERROR_WRONG_HANDLE_KIND,
                  "the handle %s; pass a live one of another kind",
                  device ? "has just been released"
                         : "is a hook or a graph heap, which has no device");
    return call_end(call);
}
