/* The order between streams that is the caller's duty: that of its own work on a block. The order
 * of a block's allocation and free is cupool's, so nothing here may add it, except for a call
 * that is told so. */
#include "model.h"

Moment moment_now(Stream *stream) {
    return (Moment){stream, stream->ticks};
}

Moment moment_next(Stream *stream) {
    return (Moment){stream, stream->native ? ++stream->ticks : 0};
}

static bool has_passed(Moment moment) {
    return !moment.stream || moment.tick <= moment.stream->passed;
}

void moment_passed(Moment moment) {
    if (!has_passed(moment))
        moment.stream->passed = moment.tick;
}

void moment_followed(Moment moment, Stream *follower) {
    if (!follower || !follower->native)
        moment_passed(moment);
    else if (moment.stream)
        follower->leaders[moment.stream->serial % LEADERS] = moment;
}

void stream_seal(Stream *stream) {
    if (stream->sealed == stream->ticks || stream->passed == stream->ticks)
        return;
    if (!stream->tail)
        NATIVE(stream->device, cuEventCreate(&stream->tail, CU_EVENT_DISABLE_TIMING));
    NATIVE(stream->device, cuEventRecord(stream->tail, stream->native));
    stream->sealed = stream->ticks;
}

void order_after(Stream *follower, Moment moment) {
    Stream *leader = moment.stream;
    if (has_passed(moment) || leader == follower)
        return;
    const Moment *known = follower ? &follower->leaders[leader->serial % LEADERS] : NULL;
    if (known && known->stream == leader && known->tick >= moment.tick)
        return;
    if (leader->sealed < moment.tick)
        stream_seal(leader);
    SAY("    stream %" PRIu32 " waits for stream %" PRIu32, follower ? follower->serial : 0,
        leader->serial);
    if (follower && follower->native)
        NATIVE(follower->device, cuStreamWaitEvent(follower->native, leader->tail, 0));
    else
        NATIVE(leader->device, cuEventSynchronize(leader->tail));
    moment_followed((Moment){leader, leader->sealed}, follower);
}

void order_for(Stream *follower, const Block *block, bool writes) {
    for (unsigned i = 0; i < block->use_count; i++)
        if (writes || block->uses[i].wrote)
            order_after(follower, block->uses[i].moment);
}

/* A block from a stream that was not open has no tick, since no event could follow it. */
bool order_after_allocation(Stream *follower, const Block *block) {
    const Block *whole = block_whole(block);
    if (!whole->home || !whole->home->native)
        return true;
    if (whole->born)
        order_after(follower, (Moment){whole->home, whole->born});
    return whole->born != 0;
}

void use_add(Block *block, Use use) {
    unsigned kept = 0;
    for (unsigned i = 0; i < block->use_count; i++) {
        Use old = block->uses[i];
        if (old.moment.stream == use.moment.stream) {
            use.wrote |= old.wrote;
            use.unmarked |= old.unmarked;
            use.moment.tick = old.moment.tick > use.moment.tick ? old.moment.tick : use.moment.tick;
        } else if (!has_passed(old.moment)) {
            block->uses[kept++] = old;
        }
    }
    if (kept == USES)
        order_after(NULL, block->uses[--kept].moment);
    block->uses[kept] = use;
    block->use_count = kept + 1;
}

void use_note(Block *block, Stream *stream, bool wrote) {
    SAY("    stream %" PRIu32 " %s block %" PRIu32, stream ? stream->serial : 0,
        wrote ? "writes" : "reads", block->serial);
    if (wrote)
        block->use_count = 0;
    if (stream && stream->native)
        use_add(block, (Use){.moment = moment_next(stream), .wrote = wrote});
}
