#include "free/stream_use.h"

#include "base/process.h"
#include "core/capture.h"
#include "core/fence.h"
#include "core/segment.h"
#include "core/stream.h"
#include "free/recycle.h"

#include <stdlib.h>

StreamUse *stream_use_add(Block *block, Stream *stream, Capture *capture) {
    StreamUse *outdated = NULL;
    for (StreamUse *use = block->uses; use; use = use->next) {
        if (use->stream == stream && use->capture == capture)
            return use;
        if (use->stream == stream && use->capture && use->capture->dead)
            outdated = use;
    }
    StreamUse *use = outdated ? outdated : malloc(sizeof *use);
    if (!use && capture)
        use = atomic_exchange(&capture->reserved_use, NULL);
    if (!use)
        return NULL;
    if (!outdated) {
        *use = (StreamUse){.next = block->uses,
                           .block = block,
                           .stream = stream,
                           .ordinal = block_stream(block)->device->info.ordinal};
        block->uses = use;
        stream->refs++;
    }
    capture_drop(use->capture);
    use->capture = capture;
    if (capture)
        capture->refs++;
    return use;
}

/* Sets use, or leaves it null where none is needed. */
static bool use_for_call(Call *call, Block *block, StreamUse **use) {
    Stream *stream = call->stream;
    Stream *home = block_stream(block);
    if (!stream->native && home->native)
        return FAIL(call, WRONG_DEVICE,
                    "the memory is ordered on GPU %d, and the stream is the host's; pass a stream "
                    "of that GPU",
                    home->device->info.ordinal);
    if (!stream->native || (stream == home && !call->capture) ||
        segment_is_of_graph(segment_of(block->span), call->capture))
        return true;
    /* The stream may still be using the block in work from before the capture. */
    if (call->capture && stream != home && !stream_use_add(block, stream, NULL))
        return FAIL_NO_RECORD(call);
    *use = stream_use_add(block, stream, call->capture);
    return *use || FAIL_NO_RECORD(call);
}

bool stream_use_record(Call *call, Block *block) {
    StreamUse *use = NULL;
    return use_for_call(call, block, &use);
}

bool stream_use_order_and_unlock(Call *call, Block *block) {
    Stream *home = block_stream(block);
    StreamUse *use = NULL;
    bool ok = use_for_call(call, block, &use);
    /* A graph runs later, and is ordered by whoever launches it. */
    bool must_wait = false;
    if (use && !use->ordered && call->access != ACCESS_CAPTURED && call->stream != home) {
        uint64_t serial = call->stream->serial;
        uint64_t followed = home->followers[serial % FOLLOWERS].serial == serial
                                ? home->followers[serial % FOLLOWERS].epoch
                                : 0;
        must_wait = block->epoch >= home->completed_epoch && block->epoch >= followed;
        use->ordered = !must_wait;
    }
    if (must_wait)
        home->refs++;
    lock_drop(&home->lock);
    if (must_wait) {
        ok = stream_follow(call, home, true);
        lock_take(&home->lock);
        stream_drop_ref(call, home);
        lock_drop(&home->lock);
    }
    return ok;
}

bool stream_uses_follow_and_unlock(Call *call, Block *block) {
    Stream *home = block_stream(block);
    size_t count = 1;
    for (const StreamUse *use = block->uses; use; use = use->next)
        count++;
    Stream **users = malloc(count * sizeof(Stream *));
    count = 0;
    if (users && home != call->stream && home->native)
        users[count++] = home;
    for (const StreamUse *use = block->uses; users && use; use = use->next)
        if (!use->capture && use->stream != call->stream && use->stream != home)
            users[count++] = use->stream;
    for (size_t i = 0; i < count; i++)
        users[i]->refs++;
    lock_drop(&home->lock);

    bool ok = users ? !count || call->access == ACCESS_OPEN : FAIL_NO_RECORD(call);
    for (size_t i = 0; i < count; i++) {
        ok = ok && stream_follow(call, users[i], users[i] == home);
        lock_take(&users[i]->lock);
        stream_drop_ref(call, users[i]);
        lock_drop(&users[i]->lock);
    }
    free((void *)users);
    return ok;
}

void stream_use_destroy(Call *call, StreamUse *use) {
    lock_take(&use->stream->lock);
    stream_drop_ref(call, use->stream);
    lock_drop(&use->stream->lock);
    capture_drop(use->capture);
    free(use);
}

void stream_uses_drop(Call *call, StreamUse *uses) {
    while (uses) {
        StreamUse *use = uses;
        uses = use->next;
        stream_use_destroy(call, use);
    }
}

void stream_uses_queue(Call *call, StreamUse *uses) {
    List dead = {0};
    while (uses) {
        StreamUse *use = uses;
        Stream *stream = use->stream;
        uses = use->next;
        if (use->capture && use->capture->dead) {
            list_append(&dead, &use->link);
        } else if (use->capture) {
            lock_take(&table_lock);
            list_append(&stream->device->graph_uses, &use->link);
            lock_drop(&table_lock);
        } else {
            use->queued_at = os_now_ns();
            lock_take(&stream->lock);
            use->epoch = stream->epoch;
            list_append(&stream->queue, &use->link);
            stream->drain_state = DRAIN_NOW;
            if (!stream->users || use->epoch < stream->completed_epoch || stream->device->lost)
                stream_schedule(call, stream);
            lock_drop(&stream->lock);
        }
    }
    stream_uses_complete(call, &dead);
}

void stream_uses_complete(Call *call, List *uses) {
    LIST_FOR_EACH (StreamUse, use, uses) {
        Block *block = use->block;
        Stream *home = block_stream(block);
        lock_take(&home->lock);
        if (--block->pending_uses == 0)
            block_end_wait(call, block);
        lock_drop(&home->lock);
        stream_use_destroy(call, use);
    }
}

void graph_uses_take_dead(Device *device, List *dead) {
    lock_take(&table_lock);
    LIST_FOR_EACH (StreamUse, use, &device->graph_uses)
        if (use->capture->dead || device->lost)
            list_move(&device->graph_uses, dead, &use->link);
    lock_drop(&table_lock);
}

void graph_uses_complete(Call *call, Device *device) {
    List dead = {0};
    graph_uses_take_dead(device, &dead);
    stream_uses_complete(call, &dead);
}
