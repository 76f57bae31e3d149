/* A scope's workspace, which other streams may have used before it or beside it. */
#include "buffer.h"
#include "mark.h"
#include "place.h"
#include "scope.h"
#include "segment.h"
#include "settle.h"
#include "stream.h"

bool scope_follow_workspace(Call *call, const Scope *scope) {
    Slot *slot = process_is_running() ? handle_try_lock(scope->workspace, KIND_BUFFER) : NULL;
    if (!slot)
        return true;
    Origin origin = segment_of(slot_block(slot)->span)->origin;
    if (!mark_wait_for_users(call, slot_block(slot)))
        return false;
    /* What a buffer borrows may be one of cupool's own blocks. */
    Segment *segment = origin == ORIGIN_BORROWED || origin == ORIGIN_LOAN
                           ? segment_lock_usable(scope->start)
                           : NULL;
    Block *behind = segment ? segment_find(segment, scope->start) : NULL;
    if (segment && !behind)
        lock_drop(&segment->stream->lock);
    return !behind || mark_wait_for_users(call, behind);
}

bool scope_take_workspace(Call *call, Scope *scope, cupool_buffer workspace) {
    Slot *slot = handle_lock(call, workspace, KIND_BUFFER);
    if (!slot)
        return false;
    uint64_t start = slot->ptr;
    uint64_t bytes = slot->bytes;
    Place place = {.memory = CUPOOL_MEMORY_DEVICE};
    if (!buffer_view(call, slot, 0, bytes, &scope->workspace) ||
        (bytes && !(place_find(call, start, bytes, &place) && place_check_local(call, &place))))
        return false;
    scope->end = start + bytes;
    scope->top = scope->start = lesser(round_up(start, HEAP_UNIT), scope->end);
    /* Otherwise the CPU could write a new member while the GPU still reads an old one. */
    scope->rewinds = place.memory == CUPOOL_MEMORY_DEVICE || place.spilled || !call->stream->native;

    slot = handle_lock(call, scope->workspace, KIND_BUFFER);
    if (!slot || !buffer_mark_used(call, slot))
        return false;
    /* A graph is ordered by whoever launches it. */
    return call->access != ACCESS_OPEN ||
           (scope_follow_workspace(call, scope) && (scope->rewinds || settle_wait(call)));
}
