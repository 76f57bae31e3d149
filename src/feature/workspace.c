#include "feature/workspace.h"

#include "base/process.h"
#include "copy/pointer_info.h"
#include "core/address_map.h"
#include "core/pool.h"
#include "core/segment.h"
#include "feature/buffer.h"
#include "free/drain.h"
#include "free/stream_use.h"

bool workspace_follow(Call *call, const Workspace *workspace) {
    Slot *slot = process_is_running() ? handle_try_lock(workspace->buffer, KIND_BUFFER) : NULL;
    if (!slot)
        return true;
    bool borrowed = buffer_is_borrowed(slot);
    if (!stream_uses_follow_and_unlock(call, slot_block(slot)))
        return false;
    /* If the memory is borrowed from one of cupool's blocks, follow that block's streams too. */
    Segment *segment = borrowed ? segment_lock_usable(workspace->start) : NULL;
    Block *behind = segment ? segment_find(segment, workspace->start) : NULL;
    if (segment && !behind)
        lock_drop(&segment->stream->lock);
    return !behind || stream_uses_follow_and_unlock(call, behind);
}

bool workspace_check_running(Call *call, const Workspace *workspace) {
    Segment *segment = workspace->buffer ? segment_lock_usable(workspace->start) : NULL;
    if (!segment)
        return true;
    bool running = !segment->arena || pool_check_running(call, segment->pool);
    lock_drop(&segment->stream->lock);
    return running;
}

bool workspace_take(Call *call, Workspace *workspace, cupool_buffer buffer) {
    Slot *slot = handle_lock(call, buffer, KIND_BUFFER);
    if (!slot)
        return false;
    uint64_t start = slot->ptr;
    uint64_t bytes = slot->bytes;
    PointerInfo pointer = {.memory = CUPOOL_MEMORY_DEVICE};
    if (!buffer_view_and_unlock(call, slot, 0, bytes, &workspace->buffer) ||
        (bytes &&
         !(pointer_find(call, start, bytes, &pointer) && pointer_check_local(call, &pointer))))
        return false;
    workspace->end = start + bytes;
    workspace->top = workspace->start = min_u64(round_up(start, MEMBER_ALIGN), workspace->end);
    /* Memory that the CPU can touch is not reused on a GPU stream: the CPU could write a new member
     * while the GPU still reads the old one. */
    workspace->rewinds =
        pointer.memory == CUPOOL_MEMORY_DEVICE || pointer.spilled || !call->stream->native;

    slot = handle_lock(call, workspace->buffer, KIND_BUFFER);
    if (!slot || !buffer_order_and_unlock(call, slot))
        return false;
    /* During a capture there is nothing to wait for: whoever launches the graph orders it. */
    return call->access != ACCESS_OPEN ||
           (workspace_follow(call, workspace) && (workspace->rewinds || sync_and_drain(call)));
}
