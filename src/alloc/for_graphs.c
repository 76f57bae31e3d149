#include "alloc/for_graphs.h"

#include "core/address_map.h"
#include "core/device.h"
#include "core/graph_heap.h"
#include "free/reclaim.h"
#include "free/stream_use.h"

#include <inttypes.h>

bool for_graphs_choose_heap(Call *call, const Pool *pool, bool *ordinary, GraphHeap **heap) {
    /* The CPU and other processes do not follow the order of a graph's nodes. */
    bool reusable = !pool->provider.host_visible && !pool->provider.shareable;
    GraphHeap *shared = call->graph_heap;
    if (call->capture && shared && !graph_heap_join(call, shared))
        return false;
    if (call->capture && !shared)
        shared = graph_heap_find_shared(call);
    if (shared && !reusable && !call->capture)
        return FAIL(
            call, NOT_SUPPORTED,
            "the CPU or another process can touch the memory of pool \"%s\", so a graph heap "
            "cannot reuse it; use a pool of the GPU's own memory that is not shareable",
            pool->name);
    *ordinary = *ordinary || shared;
    *heap = reusable ? shared : NULL;
    if (call->capture && !shared && *ordinary && reusable && !pool->direct)
        *heap = graph_heap_open_own(call);
    return !call->status;
}

static Block *try_place_and_lock(Call *call, const Attempt *attempt) {
    Heap *heap = &attempt->arena->heap;
    Segment *segment = segment_lock(attempt->address);
    if (!segment)
        return NULL;
    Block *block = segment->arena == attempt->arena && segment->origin == ORIGIN_HEAP &&
                           (heap_prepare(heap) || FAIL_NO_RECORD(call))
                       ? heap_alloc_at(heap, &segment->layout, attempt->address, attempt->bytes)
                       : NULL;
    if (!block)
        lock_drop(&segment->stream->lock);
    return block;
}

Block *for_graphs_place_and_lock(Call *call, const Attempt *attempt) {
    graph_uses_end_in_heap(call, attempt->arena);
    Block *block = try_place_and_lock(call, attempt);
    /* The block that was there may still be waiting for its uses. */
    if (!block && !call->status &&
        driver_ok(call, reclaim(call, attempt->arena->pool, false, UINT64_MAX), "wait for a block"))
        block = try_place_and_lock(call, attempt);
    if (block || call->status)
        return block;
    return FAIL_NULL(call, INVALID_POINTER,
                     "the graph heap has no %" PRIu64 " free bytes at %#" PRIx64
                     "; pass the address and size of a freed block that it gave for this pool and "
                     "stream, and that no graph outside the heap uses",
                     attempt->bytes, attempt->address);
}
