#include "alloc.h"

#include "block.h"
#include "mark.h"
#include "pool.h"
#include "reclaim.h"
#include "segment.h"
#include "settle.h"

#include <inttypes.h>
#include <stdio.h>

/* Leaves room for any rounding and padding. */
#define LARGEST_REQUEST (UINT64_MAX - 64 * MIB)

typedef struct Request {
    Arena *arena;
    uint64_t bytes, alignment;
    Origin origin;
    bool aside;      /* the stream cannot be enqueued on */
    CUresult result; /* of the last attempt that failed */
} Request;

/* ---- Taking memory from the source ---- */

/* Takes memory that any stream may use at once. The stream is a new one because the driver may
 * make it wait for others' frees, which must never hold up the service stream. */
static CUresult take_aside(Store *store, uint64_t bytes, uint64_t *base) {
    CUstream stream;
    CUresult result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    result = store->source->take(store, bytes, stream, base);
    if (!result) {
        result = driver.cuStreamSynchronize(stream);
        if (result)
            store->source->give(store, *base, bytes, stream);
    }
    driver.cuStreamDestroy(stream);
    return result;
}

static bool take(Request *request, uint64_t bytes, uint64_t *base) {
    Stream *stream = request->arena->stream;
    Store *store = &request->arena->pool->store;
    DEVICE_CALL(request->result, stream->device,
                request->aside ? take_aside(store, bytes, base)
                               : store->source->take(store, bytes, stream->native, base));
    return !request->result;
}

void alloc_give_back(Arena *arena, uint64_t base, uint64_t bytes, CUstream on) {
    Store *store = &arena->pool->store;
    CUresult result;
    DEVICE_CALL(result, arena->pool->device, store->source->give(store, base, bytes, on));
}

static void give_back(Request *request, uint64_t base, uint64_t bytes) {
    Stream *stream = request->arena->stream;
    alloc_give_back(request->arena, base, bytes,
                    request->aside ? stream->device->service : stream->native);
}

/* Each of these returns a block with the stream locked. Otherwise it has failed the call, or left
 * the reason in the request. */

static Block *from_heap(Request *request) {
    Arena *arena = request->arena;
    lock_take(&arena->stream->lock);
    Block *block = heap_alloc(&arena->heap, request->bytes, request->alignment);
    if (!block)
        lock_drop(&arena->stream->lock);
    return block;
}

static Block *from_new_segment(Call *call, Request *request) {
    Arena *arena = request->arena;
    Stream *stream = arena->stream;
    lock_take(&stream->lock);
    Growth growth = heap_plan(&arena->heap, request->bytes, request->alignment);
    lock_drop(&stream->lock);
    List unused = {0};
    if (!request->aside)
        arena_make_room(arena, growth, &unused);
    bool busy = unused.first != NULL;
    settle_free_named(call, &unused);

    uint64_t base = 0;
    uint64_t bytes = growth.bytes;
    bool taken = take(request, bytes, &base);
    if (!taken && request->result == CUDA_ERROR_OUT_OF_MEMORY && growth.least_bytes < bytes) {
        bytes = growth.least_bytes;
        taken = take(request, bytes, &base);
    }

    lock_take(&stream->lock);
    if (busy)
        stream->busy_stamp = stream->epoch;
    Segment *segment = taken ? segment_create(call, stream, arena, ORIGIN_HEAP, base, bytes) : NULL;
    if (segment && heap_add(&arena->heap, &segment->span, growth.size_class))
        return heap_alloc(&arena->heap, request->bytes, request->alignment);
    if (segment) {
        segment_destroy(call, segment);
        (void)FAIL_NO_RECORD(call);
    }
    lock_drop(&stream->lock);
    if (taken)
        give_back(request, base, bytes);
    return NULL;
}

static Block *from_source(Call *call, Request *request) {
    Stream *stream = request->arena->stream;
    uint64_t base = 0;
    uint64_t bytes = request->bytes + request->alignment - HEAP_UNIT;
    if (!take(request, bytes, &base))
        return NULL;
    lock_take(&stream->lock);
    Segment *segment = segment_create(call, stream, request->arena, request->origin, base, bytes);
    Block *block = segment ? &segment->single : NULL;
    if (block) {
        segment->capture_id = call->capture ? call->capture->id : 0;
        block->offset = (uint32_t)((-base & (request->alignment - 1)) >> HEAP_UNIT_SHIFT);
        return block;
    }
    lock_drop(&stream->lock);
    give_back(request, base, bytes);
    return NULL;
}

static Block *from_anywhere(Call *call, Request *request) {
    if (request->origin != ORIGIN_HEAP)
        return from_source(call, request);
    Block *block = from_heap(request);
    return block ? block : from_new_segment(call, request);
}

/* ---- Running out ---- */

static void fail_out_of_memory(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    Device *device = pool->device;
    cupool_pool_stats stats = {0};
    uint64_t free_bytes = 0;
    uint64_t total_bytes = device->info.total_bytes;
    pool_measure(pool, &stats);
    device_measure(call, device, &free_bytes, &total_bytes);
    char place[32] = "the host";
    if (device_is_gpu(device))
        (void)snprintf(place, sizeof place, "GPU %d", device->info.ordinal);
    call_fail(call, CUPOOL_ERROR_OUT_OF_MEMORY,
              "pool \"%s\" has no room for %" PRIu64 " bytes: it has %" PRIu64
              " bytes live in %" PRIu64 " blocks, %" PRIu64 " queued, %" PRIu64 " idle and %" PRIu64
              " reserved, and %s has %" PRIu64 " of %" PRIu64
              " free; free some memory or ask for less",
              pool->name, request->bytes, stats.live_bytes, stats.live_blocks, stats.queued_bytes,
              stats.idle_bytes, stats.reserved_bytes, place, free_bytes, total_bytes);
    call->driver_error = device_is_gpu(device) ? request->result : 0;
}

/* Uses what is already the pool's where it can, before taking more. */
static Block *without_growing(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    bool cached = request->origin == ORIGIN_HEAP;
    Block *block = cached ? from_heap(request) : NULL;
    if (!block && cached) {
        settle_strays(call, VISITS_PER_GROWTH);
        settle_scheduled(call);
        block = from_heap(request);
    }
    while (!block && request->origin != ORIGIN_GRAPH &&
           pool->queued_bytes > pool->max_queued_bytes) {
        bool waited = reclaim_oldest(call, pool);
        block = cached ? from_heap(request) : NULL;
        if (!waited)
            break;
    }
    return block;
}

static Block *obtain(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    if (request->bytes > pool->device->info.total_bytes || request->bytes > HEAP_MAX_BYTES) {
        fail_out_of_memory(call, request);
        return NULL;
    }
    Block *block = without_growing(call, request);
    if (!block)
        block = from_anywhere(call, request);
    if (!block && !call->status && request->result == CUDA_ERROR_OUT_OF_MEMORY) {
        reclaim(call, pool, true, 0);
        block = device_ready(call, pool->device) ? from_anywhere(call, request) : NULL;
    }
    if (block || call->status)
        return block;
    if (request->result == CUDA_ERROR_OUT_OF_MEMORY)
        fail_out_of_memory(call, request);
    else
        driver_fail(call, request->result, "allocate");
    return NULL;
}

Block *alloc_block(Call *call, Arena *arena, uint64_t bytes, uint64_t alignment, BlockState state) {
    Pool *pool = arena->pool;
    Request request = {arena,
                       bytes,
                       alignment,
                       pool->direct ? ORIGIN_DIRECT : ORIGIN_HEAP,
                       call->access == ACCESS_BLOCKED,
                       CUDA_SUCCESS};
    if (bytes > LARGEST_REQUEST) {
        call_fail(call, CUPOOL_ERROR_OVERFLOW,
                  "%" PRIu64 " bytes would wrap when rounded up; check for a negative size", bytes);
        return NULL;
    }
    if (call->access == ACCESS_CAPTURED) {
        request.aside = pool->flags & CUPOOL_POOL_ORDINARY_IN_CAPTURE;
        request.origin = request.aside ? ORIGIN_DIRECT : ORIGIN_GRAPH;
        if (state == BLOCK_BUFFER && !request.aside) {
            call_fail(call, CUPOOL_ERROR_CAPTURE,
                      "the stream is capturing a graph, whose memory a buffer cannot own; use "
                      "cupool_alloc, or a pool with CUPOOL_POOL_ORDINARY_IN_CAPTURE");
            return NULL;
        }
    }
    Block *block = obtain(call, &request);
    if (!block)
        return NULL;
    block_begin(block, arena->stream, bytes, state);
    if (request.origin != ORIGIN_GRAPH)
        arena_count_alloc(arena, bytes);
    if (request.origin == ORIGIN_DIRECT && request.aside)
        block->stamp = 0;
    if (request.origin == ORIGIN_DIRECT && !mark_follow(call, block)) {
        block_free(call, block);
        return NULL;
    }
    return block;
}
