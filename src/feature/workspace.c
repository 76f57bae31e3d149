#include "feature/workspace.h"

#include "base/process.h"
#include "copy/place.h"
#include "core/index.h"
#include "core/segment.h"
#include "feature/buffer.h"
#include "free/mark.h"
#include "free/settle.h"

bool workspace_follow(Call *call, const Workspace *workspace) {
    Slot *slot = process_is_running() ? handle_try_lock(workspace->buffer, KIND_BUFFER) : NULL;
    if (!slot)
        return true;
    Origin origin = segment_of(slot_block(slot)->span)->origin;
    if (!mark_wait_for_users(call, slot_block(slot)))
        return false;
    /* What a buffer borrows may be one of cupool's own blocks. */
    Segment *segment = origin == ORIGIN_BORROWED || origin == ORIGIN_LOAN
                           ? segment_lock_usable(workspace->start)
                           : NULL;
    Block *behind = segment ? segment_find(segment, workspace->start) : NULL;
    if (segment && !behind)
        lock_drop(&segment->stream->lock);
    return !behind || mark_wait_for_users(call, behind);
}

bool workspace_take(Call *call, Workspace *workspace, cupool_buffer buffer) {
    Slot *slot = handle_lock(call, buffer, KIND_BUFFER);
    if (!slot)
        return false;
    uint64_t start = slot->ptr;
    uint64_t bytes = slot->bytes;
    Place place = {.memory = CUPOOL_MEMORY_DEVICE};
    if (!buffer_view(call, slot, 0, bytes, &workspace->buffer) ||
        (bytes && !(place_find(call, start, bytes, &place) && place_check_local(call, &place))))
        return false;
    workspace->end = start + bytes;
    workspace->top = workspace->start = lesser(round_up(start, HEAP_UNIT), workspace->end);
    /* Otherwise the CPU could write a new member while the GPU still reads an old one. */
    workspace->rewinds =
        place.memory == CUPOOL_MEMORY_DEVICE || place.spilled || !call->stream->native;

    slot = handle_lock(call, workspace->buffer, KIND_BUFFER);
    if (!slot || !buffer_mark_used(call, slot))
        return false;
    /* A graph is ordered by whoever launches it. */
    return call->access != ACCESS_OPEN ||
           (workspace_follow(call, workspace) && (workspace->rewinds || settle_wait(call)));
}
