#include "free/stream_use.h"

#include "base/process.h"
#include "core/capture.h"
#include "core/fence.h"
#include "core/graph_heap.h"
#include "core/segment.h"
#include "core/stream.h"
#include "free/recycle.h"

#include <stdlib.h>

/* Under table_lock: the captures whose timelines have uses queued. */
static List awaited_graphs;

/* A timeline with no stream is the first member of a Capture. */
static Capture *capture_of(Timeline *timeline) {
    return timeline->stream ? NULL : (Capture *)timeline;
}

void stream_use_release(Call *call, StreamUse *use) {
    if (--use->refs)
        return;
    if (use->timeline->stream)
        stream_release_timeline(call, use->timeline->stream);
    else
        capture_drop(capture_of(use->timeline));
    free(use);
}

void stream_uses_release(Call *call, StreamUse *uses) {
    for (StreamUse *next; uses; uses = next) {
        next = uses->next;
        stream_use_release(call, uses);
    }
}

/* ---- The uses of a live block ---- */

StreamUse *stream_use_add(Block *block, Timeline *timeline) {
    ASSERT_LOCKED(&block_stream(block)->lock);
    for (StreamUse *use = block->uses; use; use = use->next)
        if (use->timeline == timeline)
            return use;
    StreamUse *use = malloc(sizeof *use);
    if (!use && capture_of(timeline))
        use = atomic_exchange(&capture_of(timeline)->reserved_use, NULL);
    if (!use)
        return NULL;
    const Capture *capture = capture_of(timeline);
    const Segment *segment = block_segment(block);
    *use = (StreamUse){.next = block->uses,
                       .block = block,
                       .home = segment->stream,
                       .pool = segment->origin <= ORIGIN_DIRECT ? segment->pool : NULL,
                       .timeline = timeline,
                       .only_delays_reuse =
                           segment->origin == ORIGIN_HEAP && !segment_is_host_visible(segment),
                       .within_heap = capture && block_is_in_heap_of(block, capture),
                       .refs = 1};
    timeline->refs++;
    return block->uses = use;
}

/* A long-lived block may meet thousands of streams and graphs. So this removes the uses that no
 * longer hold it back, and returns them. Those are the uses whose timelines have ended. It also
 * keeps only one use for all of a context's abandoned streams, since one wait for the GPU completes
 * them all. */
static StreamUse *take_needless_uses(Block *block) {
    StreamUse *needless = NULL;
    const Device *covered = NULL;
    for (StreamUse **link = &block->uses, *use; (use = *link);) {
        const Stream *stream = use->timeline->stream;
        bool abandoned = stream && stream->abandoned;
        if (timeline_has_ended(use->timeline) || (abandoned && stream->device == covered)) {
            *link = use->next;
            use->next = needless;
            needless = use;
        } else {
            covered = abandoned ? stream->device : covered;
            link = &use->next;
        }
    }
    return needless;
}

/* Adds the uses that the call's stream needs. It sets use, or leaves it null if none is needed. */
static bool use_for_call(Call *call, Block *block, StreamUse **use) {
    Stream *stream = call->stream;
    Stream *home = block_stream(block);
    if (!stream->native && home->native)
        return FAIL(call, WRONG_DEVICE,
                    "the memory is ordered on GPU %d, and the stream is the host's; pass a stream "
                    "of that GPU",
                    home->device->info.ordinal);
    if (!stream->native ||
        (stream == home && (!call->capture || block_is_temporary(block, call->capture))) ||
        segment_is_of_graph(block_segment(block), call->capture))
        return true;
    /* The stream may still be using the block in work from before the capture. */
    bool is_older = call->capture && !(home->capture && home->capture->id == call->capture->id &&
                                       block->epoch >= home->capture_epoch &&
                                       block_is_in_heap_of(block, call->capture));
    if (is_older && stream != home && !stream_use_add(block, &stream->timeline))
        return FAIL_NO_RECORD(call);
    *use = stream_use_add(block, call->capture ? &call->capture->timeline : &stream->timeline);
    return *use || FAIL_NO_RECORD(call);
}

bool stream_use_record(Call *call, Block *block) {
    StreamUse *use = NULL;
    return use_for_call(call, block, &use);
}

/* Makes the call's stream wait for a leader whose timeline the caller holds. A leader whose
 * timeline has ended has no work left, and its native stream may be gone. */
static bool follow_unless_ended(Call *call, Stream *leader, bool is_home) {
    lock_take(&leader->lock);
    bool ended = timeline_has_ended(&leader->timeline);
    leader->refs += !ended;
    lock_drop(&leader->lock);
    if (ended)
        return true;
    bool ok = stream_follow(call, leader, is_home ? FOLLOW_HOME : FOLLOW_STREAM);
    stream_release(call, leader);
    return ok;
}

/* Under the lock of the block's stream: whether the call's stream has to wait for that stream.
 * Callers rely on the wait to cover the work that has filled the block since its allocation, too.
 * So it is not skipped just because a fence has passed the allocation, unless a capture makes it
 * impossible. */
static bool must_follow_home(const Call *call, const Block *block) {
    Stream *home = block_stream(block);
    const Timeline *timeline = &home->timeline;
    const Arena *arena = block_segment(block)->arena;
    /* cupool waited for the memory of a graph's own heap when it got it, and only that graph has
     * used it since. */
    if (arena && arena->graph_heap && !arena->graph_heap->shared)
        return false;
    if (call->stream == home || timeline_has_ended(timeline) || block->epoch < home->synced_epoch ||
        (timeline->follower_serial == call->stream->serial &&
         block->epoch < timeline->followed_epoch))
        return false;
    return !stream_has_completed(home, block->epoch) ||
           (call->access == ACCESS_OPEN &&
            !(stream_standing(home, true) >= STREAM_EXISTS && !device_check(home->device) &&
              stream_is_capturing(home)));
}

bool stream_use_order_and_unlock(Call *call, Block *block) {
    Stream *home = block_stream(block);
    StreamUse *needless = take_needless_uses(block);
    StreamUse *use = NULL;
    bool ok = use_for_call(call, block, &use);
    /* A graph runs later, and is ordered by whoever launches it. */
    bool unordered = use && !use->ordered && !call->ordered && call->access != ACCESS_CAPTURED;
    bool must_wait = unordered && must_follow_home(call, block);
    if (must_wait) {
        home->refs++;
        use->refs++;
    } else if (unordered) {
        use->ordered = true;
    }
    lock_drop(&home->lock);
    if (must_wait) {
        /* Another thread may name the same stream, so the use is ordered only after the wait. */
        ok = stream_follow(call, home, FOLLOW_HOME);
        if (ok)
            use->ordered = true;
        stream_release(call, home);
        stream_use_release(call, use);
    }
    stream_uses_release(call, needless);
    return ok;
}

bool stream_uses_follow_and_unlock(Call *call, Block *block) {
    Stream *home = block_stream(block);
    size_t count = 1;
    for (const StreamUse *use = block->uses; use; use = use->next)
        count++;
    Stream **leaders = malloc(count * sizeof(Stream *));
    count = 0;
    if (leaders && home != call->stream && home->native)
        leaders[count++] = home;
    for (const StreamUse *use = block->uses; leaders && use; use = use->next) {
        Stream *stream = use->timeline->stream;
        if (stream && stream != call->stream && stream != home &&
            !timeline_has_ended(use->timeline))
            leaders[count++] = stream;
    }
    for (size_t i = 0; i < count; i++)
        leaders[i]->timeline.refs++;
    bool exported = (block->extras & BLOCK_EXPORTED) && home->native;
    lock_drop(&home->lock);

    bool ok = leaders ? !(count || exported) || call->access == ACCESS_OPEN : FAIL_NO_RECORD(call);
    ok = ok && (!exported || stream_follow(call, home, FOLLOW_WHOLE_GPU));
    for (size_t i = 0; i < count; i++) {
        ok = ok && follow_unless_ended(call, leaders[i], leaders[i] == home);
        stream_release_timeline(call, leaders[i]);
    }
    free((void *)leaders);
    return ok;
}

/* ---- The uses of a freed block ---- */

/* Whether a use can do without a fence for a while: nothing but a heap waits for its block, and its
 * stream can still be fenced if no call names it again. */
static bool may_be_fenced_later(const StreamUse *use) {
    return use->only_delays_reuse && stream_standing(use->timeline->stream, true) >= STREAM_EXISTS;
}

/* A stream that was marked before its capture may have used the block in that capture too. Returns
 * the use that this adds for the graph, or null. */
static StreamUse *add_use_for_capture(Call *call, const StreamUse *use) {
    Stream *stream = use->timeline->stream;
    Capture *capture = NULL;
    if (!stream || stream == call->stream || stream == use->home)
        return NULL;
    lock_take(&stream->lock);
    bool ok =
        timeline_has_ended(use->timeline) || capture_find_unnamed(call, stream, false, &capture);
    if (capture)
        capture->timeline.refs++;
    lock_drop(&stream->lock);
    if (ok && !capture)
        return NULL;
    Block *block = use->block;
    lock_take(&use->home->lock);
    block->uses = NULL;
    StreamUse *added = ok ? stream_use_add(block, &capture->timeline) : NULL;
    /* With no memory for the use, the block is never reused, which is safe. */
    block->uses_left++;
    lock_drop(&use->home->lock);
    capture_drop(capture);
    return added;
}

void stream_uses_queue(Call *call, StreamUse *uses) {
    List completed = {0};
    for (StreamUse *use = uses, *next; use; use = next) {
        Timeline *timeline = use->timeline;
        Stream *stream = timeline->stream;
        Lock *guard = stream ? &stream->lock : &table_lock;
        next = add_use_for_capture(call, use);
        if (next)
            next->next = use->next;
        else
            next = use->next;
        lock_take(guard);
        bool ended = timeline_has_ended(timeline);
        if (!ended && !stream && !timeline->uses.first)
            list_append(&awaited_graphs, &capture_of(timeline)->link);
        use->epoch = stream ? stream->device->epoch : 0;
        list_append(ended ? &completed : &timeline->uses, &use->link);
        if (!ended && stream) {
            stream->unfenced_bytes +=
                may_be_fenced_later(use) ? use->block->bytes : MAX_UNFENCED_BYTES;
            stream_update_drain_state(stream);
            if (!stream->users || stream->device->lost)
                stream_schedule(call, stream);
        }
        lock_drop(guard);
    }
    stream_uses_complete(call, &completed);
}

void stream_uses_complete(Call *call, List *uses) {
    LIST_FOR_EACH (StreamUse, use, uses) {
        Block *block = use->block;
        lock_take(&use->home->lock);
        /* A framework reads a graph's freed blocks for as long as the graph lives, so in an
         * unmarked pool the block counts as freed only now. */
        const Pool *pool = block_segment(block)->pool;
        if (!use->timeline->stream && pool && pool_is_unmarked(pool))
            block_restamp(block);
        if (--block->uses_left == 0)
            block_end_wait(call, block);
        lock_drop(&use->home->lock);
        stream_use_release(call, use);
    }
}

/* Looks at the first few awaited streams for uses that hold up the pool's blocks on the call's
 * stream. Returns the stream with the oldest such use, with a ref added, or null. It sets epoch to
 * that of the stream's latest use. */
static Stream *find_laggard(const Call *call, const Pool *pool, uint64_t *epoch) {
    Stream *streams[MAX_LOOKED];
    size_t count = 0;
    lock_take(&registry_lock);
    WITH_LOCK (&table_lock)
        for (Link *link = awaited_streams.first; link && count < MAX_LOOKED; link = link->next)
            streams[count++] = CONTAINER_OF(Stream, awaited_link, link);
    Stream *laggard = NULL;
    uint64_t oldest = UINT64_MAX;
    while (count--) {
        Stream *stream = streams[count];
        lock_take(&stream->lock);
        const StreamUse *use = LIST_FIRST(StreamUse, &stream->timeline.uses);
        while (use && (use->home != call->stream || use->pool != pool))
            use = LIST_NEXT(StreamUse, use);
        if (use && use->epoch < oldest && stream->device == pool->device) {
            laggard = stream;
            oldest = use->epoch;
            *epoch = LIST_LAST(StreamUse, &stream->timeline.uses)->epoch;
        }
        lock_drop(&stream->lock);
    }
    if (laggard)
        WITH_LOCK (&laggard->lock)
            laggard->refs++;
    lock_drop(&registry_lock);
    return laggard;
}

bool stream_uses_overtake(Call *call, const Pool *pool) {
    uint64_t epoch = 0;
    Stream *laggard = find_laggard(call, pool, &epoch);
    if (!laggard)
        return false;
    List uses = {0};
    bool follows = stream_try_follow(call, laggard, epoch);
    lock_take(&laggard->lock);
    LIST_FOR_EACH (StreamUse, use, &laggard->timeline.uses)
        if (follows && use->epoch <= epoch && use->home == call->stream && use->pool == pool)
            list_move(&laggard->timeline.uses, &uses, &use->link);
    stream_update_drain_state(laggard);
    stream_drop_ref(call, laggard);
    lock_drop(&laggard->lock);
    /* The blocks are safe only in this stream's order, after the wait that was just enqueued. A new
     * stamp keeps other streams from taking them before that. */
    WITH_LOCK (&call->stream->lock)
        LIST_FOR_EACH (StreamUse, use, &uses)
            block_restamp(use->block);
    stream_uses_complete(call, &uses);
    return follows;
}

void graph_use_take(Capture *capture, StreamUse *use, List *taken) {
    ASSERT_LOCKED(&table_lock);
    list_move(&capture->timeline.uses, taken, &use->link);
    if (!capture->timeline.uses.first)
        list_remove(&awaited_graphs, &capture->link);
}

static void take_completed(const Device *device, List *completed) {
    lock_take(&table_lock);
    LIST_FOR_EACH (Capture, capture, &awaited_graphs) {
        /* No graph can run in a context that is lost, whether or not it still has a device. */
        if ((device->lost && capture->context_id == device->context_id) ||
            (process_is_running() && driver_check_context(capture->context, capture->context_id) ==
                                         CUDA_ERROR_CONTEXT_IS_DESTROYED))
            capture->timeline.completed_epoch = UINT64_MAX;
        while (timeline_has_ended(&capture->timeline) && capture->timeline.uses.first &&
               process_is_running())
            graph_use_take(capture, LIST_FIRST(StreamUse, &capture->timeline.uses), completed);
    }
    lock_drop(&table_lock);
}

void graph_uses_complete(Call *call, const Device *device) {
    List completed = {0};
    if (device->lost || (any_graph_died && atomic_exchange(&any_graph_died, false)))
        take_completed(device, &completed);
    stream_uses_complete(call, &completed);
    graph_heaps_schedule_ended(call);
}

void graph_uses_end_in_heap(Call *call, const Arena *arena) {
    List ended = {0};
    lock_take(&table_lock);
    LIST_FOR_EACH (Capture, capture, &awaited_graphs) {
        if (call->capture && call->capture->id == capture->id)
            continue;
        LIST_FOR_EACH (StreamUse, use, &capture->timeline.uses)
            if (use->within_heap && block_segment(use->block)->arena == arena)
                graph_use_take(capture, use, &ended);
    }
    lock_drop(&table_lock);
    stream_uses_complete(call, &ended);
}
