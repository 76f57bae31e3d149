/* Checks a copy, and chooses how to make it and whether to wait. */
#include "copy/copy.h"

#include "copy/staged_async.h"
#include "copy/staged_sync.h"
#include "core/fence.h"
#include "core/stream.h"
#include "free/drain.h"

#include <inttypes.h>

static bool is_in_place(const Copy *copy) {
    return copy->to.address == copy->from.address && copy->to_pitch == copy->from_pitch;
}

/* Whether a source row overlaps a destination row. The two sides' rows may interleave, so this
 * walks both in order of address. */
static bool overlaps(const Copy *copy) {
    uint64_t to = copy->to.address;
    uint64_t from = copy->from.address;
    uint64_t to_end = to + copy_extent(copy, copy->to_pitch);
    uint64_t from_end = from + copy_extent(copy, copy->from_pitch);
    if (to >= from_end || from >= to_end)
        return false;
    while (to < to_end && from < from_end) {
        if (to + copy->width <= from)
            to += copy->to_pitch;
        else if (from + copy->width <= to)
            from += copy->from_pitch;
        else
            return true;
    }
    return false;
}

bool copy_check(Call *call, Copy *copy) {
    PointerInfo *to = &copy->to;
    PointerInfo *from = &copy->from;
    if (!pointer_find(call, to->address, copy_extent(copy, copy->to_pitch), to) ||
        !pointer_find(call, from->address, copy_extent(copy, copy->from_pitch), from))
        return false;
    if (!pointer_check_cpu_access(call, to) || !pointer_check_cpu_access(call, from))
        return false;
    const PointerInfo *far = pointer_is_remote(call, to) ? to : from;
    const PointerInfo *near = far == to ? from : to;
    bool between_gpus = pointer_is_remote(call, far) && !pointer_is_remote(call, near) &&
                        (near->memory == CUPOOL_MEMORY_DEVICE || near->spilled) &&
                        call->stream->native;
    if (!(between_gpus ? transfer_check_reach(call, far) : pointer_check_local(call, far)))
        return false;
    return is_in_place(copy) || !overlaps(copy) ||
           FAIL(call, INVALID_ARGUMENT,
                "the %" PRIu64 " bytes at %#" PRIx64 " and at %#" PRIx64
                " overlap; copy through a temporary block",
                copy->width * copy->rows, to->address, from->address);
}

static bool must_wait(const Call *call, const Copy *copy, uint32_t flags) {
    if (!call->stream->native)
        return true;
    if (flags & CUPOOL_COPY_NO_WAIT)
        return false;
    return (pointer_is_pageable(&copy->to) && pointer_is_pageable(&copy->from)) ||
           (!(flags & CUPOOL_COPY_ASYNC_HOST) &&
            (pointer_is_transient(&copy->to) || pointer_is_transient(&copy->from)));
}

/* What a waiting call knows about its stream, so that it can skip needless synchronizations. */
typedef struct Progress {
    bool caught_up; /* the work from before the call has finished */
    bool idle;      /* and so has the call's own */
} Progress;

static bool catch_up(Call *call, Progress *progress) {
    bool ok = progress->idle || !call->stream->native || sync_and_drain(call);
    *progress = (Progress){true, true};
    return ok;
}

/* Waits for the work from before the call. The drain is left to the wait that ends the call. */
static bool wait_for_earlier_work(Call *call, Progress *progress) {
    /* An idle stream answers a query sooner, since a sync also visits every driver pool. */
    progress->caught_up = progress->caught_up || !stream_query(call->stream) ||
                          driver_ok(call, stream_wait(call->stream), "wait for the stream");
    return progress->caught_up;
}

static bool run_waiting(Call *call, const Copy *copy, bool alone, Progress *progress) {
    const PointerInfo *to = &copy->to;
    const PointerInfo *from = &copy->from;
    bool by_cpu = !call->stream->native || copy_is_within_host_memory(copy);
    if ((by_cpu || pointer_is_pageable(from)) && !progress->caught_up &&
        !stream_wait_for_legacy(call))
        return false;
    if (by_cpu) {
        if (!catch_up(call, progress))
            return false;
        transfer_by_cpu(copy);
        return true;
    }
    if (pointer_is_pageable(to) || pointer_is_pageable(from)) {
        /* The CPU is about to read the source, which the stream's earlier work may be writing. */
        if (pointer_is_pageable(from) && !wait_for_earlier_work(call, progress))
            return false;
        if (staged_copy_sync(call, copy, alone)) {
            *progress = (Progress){true, true};
            return !call->status;
        }
        /* The driver holds a lock of its own throughout a pageable copy, and some releases need
         * that lock. Wait first, so that they do not stall behind the stream's earlier work. */
        if (!wait_for_earlier_work(call, progress))
            return false;
    }
    progress->idle = false;
    return transfer_enqueue(call, copy);
}

static bool run_without_waiting(Call *call, const Copy *copy, uint32_t flags) {
    bool staged = (flags & CUPOOL_COPY_NO_WAIT) && call->access == ACCESS_OPEN &&
                  copy_is_known_to_fit(copy) &&
                  pointer_is_in_host_memory(&copy->to) != pointer_is_in_host_memory(&copy->from) &&
                  (pointer_is_pageable(&copy->to) || pointer_is_pageable(&copy->from));
    return staged ? staged_copy_async(call, copy) : transfer_enqueue(call, copy);
}

bool copies_run(Call *call, Copy *copies, uint64_t count, uint32_t flags) {
    const Copy *end = copies + count;
    bool waits = flags & CUPOOL_COPY_WAIT;
    for (const Copy *copy = copies; copy < end; copy++)
        waits = waits || must_wait(call, copy, flags);
    if ((count || waits) && !stream_may_enqueue(call, waits, "a copy that waits"))
        return false;
    for (const Copy *copy = copies; copy < end; copy++)
        if (!pointer_order(call, &copy->to, copy_extent(copy, copy->to_pitch), waits) ||
            !pointer_order(call, &copy->from, copy_extent(copy, copy->from_pitch), waits))
            return false;

    Progress progress = {0};
    bool ok = true;
    for (Copy *copy = copies; copy < end && ok; copy++) {
        if (!copy->is_done && !is_in_place(copy))
            ok = waits ? run_waiting(call, copy, count == 1, &progress)
                       : run_without_waiting(call, copy, flags);
        copy->is_done = ok;
    }
    /* Wait even after a failure: the caller may reuse its memory as soon as the call returns. */
    return (!waits || catch_up(call, &progress)) && ok;
}

bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags) {
    Copy copy = copy_of_range(dst, src, bytes);
    return copy_check(call, &copy) && copies_run(call, &copy, 1, flags);
}
