#include "alloc/host_blocks.h"

#include "core/fence.h"
#include "core/stream.h"
#include "free/drain.h"
#include "free/recycle.h"

/* An arena that is only just large enough has to poll for nearly every block. Once those polls have
 * cost as much as growing would, it grows instead, up to MAX_SLACK beyond its live bytes. */
static bool had_better_grow(Arena *arena, uint64_t bytes) {
    Heap *heap = &arena->heap;
    bool frequent = arena->alloc_count - arena->polled_at < AMPLE_ALLOCS;
    arena->polled_at = arena->alloc_count;
    arena->frequent_polls = frequent ? arena->frequent_polls + 1 : 0;
    uint64_t slack = heap_bytes(heap) - arena->live_bytes;
    /* It would grow by at least the request, so most polls need no plan. */
    if (arena->frequent_polls < max_u64(bytes, MIN_CHUNK) / BYTES_PER_POLL ||
        slack + bytes > MAX_SLACK)
        return false;
    Supply supply = {.large_bytes = large_bytes(heap->bytes),
                     .grows_minimally = arena->pool->provider.ops->grows_minimally};
    uint64_t more = growth_plan(heap_fit(bytes, HEAP_UNIT), supply).best.bytes;
    if (arena->frequent_polls < more / BYTES_PER_POLL || slack + more > MAX_SLACK ||
        !arena_keeps_all(arena))
        return false;
    arena->frequent_polls = 0;
    return true;
}

/* Under the stream's lock, which it drops meanwhile: recycles the pending blocks that the stream
 * has passed. */
static void poll_and_relock(Call *call, Stream *stream) {
    bool unfenced = stream->pending_blocks.newest_epoch >= stream->fenced_epoch;
    lock_drop(&stream->lock);
    /* A stream that is always busy never answers a query with success, but it does finish a
     * fence. */
    uint64_t epoch;
    if (unfenced && stream_query(stream) == CUDA_ERROR_NOT_READY)
        fence_record(stream, stream->native, &epoch);
    lock_take(&stream->lock);
    pending_blocks_collect(call, stream);
    stream_update_drain_state(stream);
    /* On an idle stream those blocks are usually all that is due, and a whole drain is slower. */
    if (!stream->fences.first && stream->drain_state == DRAIN_NEVER)
        return;
    lock_drop(&stream->lock);
    drain_named(call, RETIRE_NONE);
    lock_take(&stream->lock);
}

Block *host_blocks_carve_and_lock(Call *call, Arena *arena, uint64_t bytes, uint64_t alignment) {
    Stream *stream = arena->stream;
    lock_take(&stream->lock);
    Block *block = heap_alloc(&arena->heap, bytes, alignment);
    if (!block && stream->pending_blocks.first && !had_better_grow(arena, bytes)) {
        poll_and_relock(call, stream);
        block = heap_alloc(&arena->heap, bytes, alignment);
    }
    if (!block)
        lock_drop(&stream->lock);
    return block;
}
