#include "free/mark.h"

#include "base/process.h"
#include "core/capture.h"
#include "core/fence.h"
#include "core/segment.h"
#include "core/stream.h"
#include "free/recycle.h"

#include <stdlib.h>

Mark *mark_add(Block *block, Stream *stream, Capture *capture) {
    Mark *outdated = NULL;
    for (Mark *mark = block->marks; mark; mark = mark->next) {
        if (mark->stream == stream && mark->capture == capture)
            return mark;
        if (mark->stream == stream && mark->capture && mark->capture->dead)
            outdated = mark;
    }
    Mark *mark = outdated ? outdated : malloc(sizeof *mark);
    if (!mark && capture)
        mark = atomic_exchange(&capture->spare_mark, NULL);
    if (!mark)
        return NULL;
    if (!outdated) {
        *mark = (Mark){.next = block->marks,
                       .block = block,
                       .stream = stream,
                       .ordinal = block_stream(block)->device->info.ordinal};
        block->marks = mark;
        stream->refs++;
    }
    capture_drop(mark->capture);
    mark->capture = capture;
    if (capture)
        capture->refs++;
    return mark;
}

/* Sets mark, or leaves it null where none is needed. */
static bool mark_for_call(Call *call, Block *block, Mark **mark) {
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
    if (call->capture && stream != home && !mark_add(block, stream, NULL))
        return FAIL_NO_RECORD(call);
    *mark = mark_add(block, stream, call->capture);
    return *mark || FAIL_NO_RECORD(call);
}

bool mark_follow(Call *call, Block *block) {
    Mark *mark = NULL;
    return mark_for_call(call, block, &mark);
}

bool mark_use(Call *call, Block *block) {
    Stream *home = block_stream(block);
    Mark *mark = NULL;
    bool ok = mark_for_call(call, block, &mark);
    /* A graph runs later, and is ordered by whoever launches it. */
    bool must_wait = false;
    if (mark && !mark->ordered && call->access != ACCESS_CAPTURED && call->stream != home) {
        uint64_t serial = call->stream->serial;
        uint64_t followed = home->followers[serial % FOLLOWERS].serial == serial
                                ? home->followers[serial % FOLLOWERS].epoch
                                : 0;
        must_wait = block->stamp >= home->passed && block->stamp >= followed;
        mark->ordered = !must_wait;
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

bool mark_wait_for_users(Call *call, Block *block) {
    Stream *home = block_stream(block);
    size_t count = 1;
    for (const Mark *mark = block->marks; mark; mark = mark->next)
        count++;
    Stream **users = malloc(count * sizeof(Stream *));
    count = 0;
    if (users && home != call->stream && home->native)
        users[count++] = home;
    for (const Mark *mark = block->marks; users && mark; mark = mark->next)
        if (!mark->capture && mark->stream != call->stream && mark->stream != home)
            users[count++] = mark->stream;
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

void mark_destroy(Call *call, Mark *mark) {
    lock_take(&mark->stream->lock);
    stream_drop_ref(call, mark->stream);
    lock_drop(&mark->stream->lock);
    capture_drop(mark->capture);
    free(mark);
}

void marks_drop(Call *call, Mark *marks) {
    while (marks) {
        Mark *mark = marks;
        marks = mark->next;
        mark_destroy(call, mark);
    }
}

void marks_queue(Call *call, Mark *marks) {
    List dead = {0};
    while (marks) {
        Mark *mark = marks;
        Stream *stream = mark->stream;
        marks = mark->next;
        if (mark->capture && mark->capture->dead) {
            list_append(&dead, &mark->link);
        } else if (mark->capture) {
            lock_take(&tables);
            list_append(&stream->device->graph_marks, &mark->link);
            lock_drop(&tables);
        } else {
            mark->queued_at = os_now_ns();
            lock_take(&stream->lock);
            mark->stamp = stream->epoch;
            list_append(&stream->queue, &mark->link);
            stream->attention = ATTEND_NOW;
            if (!stream->users || mark->stamp < stream->passed || stream->device->lost)
                stream_schedule(call, stream);
            lock_drop(&stream->lock);
        }
    }
    marks_pass(call, &dead);
}

void marks_pass(Call *call, List *marks) {
    LIST_FOR_EACH (Mark, mark, marks) {
        Block *block = mark->block;
        Stream *home = block_stream(block);
        lock_take(&home->lock);
        if (--block->holders == 0)
            block_end_wait(call, block);
        lock_drop(&home->lock);
        mark_destroy(call, mark);
    }
}

void marks_take_dead(Device *device, List *dead) {
    lock_take(&tables);
    LIST_FOR_EACH (Mark, mark, &device->graph_marks)
        if (mark->capture->dead || device->lost)
            list_move(&device->graph_marks, dead, &mark->link);
    lock_drop(&tables);
}

void marks_pass_dead(Call *call, Device *device) {
    List dead = {0};
    marks_take_dead(device, &dead);
    marks_pass(call, &dead);
}
