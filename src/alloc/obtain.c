#include "alloc/obtain.h"

#include "alloc/cooling.h"
#include "core/arena.h"
#include "core/device.h"
#include "core/pool_stats.h"
#include "core/segment.h"
#include "driver/driver.h"
#include "free/reclaim.h"
#include "free/settle.h"

/* ---- Taking memory from a store ---- */

static Store *store_for(const Request *request) {
    Pool *pool = request->arena->pool;
    return request->origin == ORIGIN_SPILLED ? &pool->spill : &pool->store;
}

/* Takes memory that any stream may use at once. The stream is a new one because the driver may
 * make it wait for others' frees, which must never hold up the service stream. */
static CUresult take_aside(Store *store, uint64_t *bytes, uint64_t *base) {
    CUstream stream;
    CUresult result = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return result;
    result = store->source->take(store, bytes, stream, base);
    if (!result) {
        result = driver.cuStreamSynchronize(stream);
        if (result)
            store->source->give(store, *base, *bytes, stream);
    }
    driver.cuStreamDestroy(stream);
    return result;
}

static CUresult take_freely(const Request *request, uint64_t *bytes, uint64_t *base) {
    Store *store = store_for(request);
    return request->aside ? take_aside(store, bytes, base)
                          : store->source->take(store, bytes, request->arena->stream->native, base);
}

void obtain_undo(Device *device, Store *store, uint64_t base, uint64_t bytes, CUstream on) {
    CUresult result;
    DEVICE_CALL(result, device, store->source->give(store, base, bytes, on));
}

static void give_back(const Request *request, uint64_t base, uint64_t bytes) {
    Stream *stream = request->arena->stream;
    obtain_undo(stream->device, store_for(request), base, bytes,
                request->aside ? stream->device->service : stream->native);
    lock_take(&stream->lock);
    stream->busy_stamp = stream->epoch;
    lock_drop(&stream->lock);
}

static CUresult check_headroom(Request *request, uint64_t more_bytes) {
    Pool *pool = request->arena->pool;
    uint64_t free_bytes = 0;
    CUresult result = pool_free_bytes(pool, &free_bytes);
    if (result || (free_bytes >= more_bytes && free_bytes - more_bytes >= pool->headroom_bytes))
        return result;
    request->shortage = SHORT_OF_HEADROOM;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Nothing says beforehand how much a store will grow by, so that is checked afterwards too. */
static CUresult take_leaving_headroom(Request *request, uint64_t *bytes, uint64_t *base) {
    Store *store = store_for(request);
    StoreUsage before = {0};
    StoreUsage after = {0};
    CUresult result = store->source->measure(store, &before);
    uint64_t lack = excess(*bytes, excess(before.reserved, before.used));
    if (!result && lack)
        result = check_headroom(request, lack);
    if (!result)
        result = take_freely(request, bytes, base);
    if (result)
        return result;
    result = store->source->measure(store, &after);
    if (!result && after.reserved > before.reserved)
        result = check_headroom(request, 0);
    if (result) {
        give_back(request, *base, *bytes);
        request->overshot = request->sparing = true;
    }
    return result;
}

static bool take(Request *request, uint64_t *bytes, uint64_t *base) {
    Pool *pool = request->arena->pool;
    bool wary = pool->headroom_bytes &&
                (request->origin == ORIGIN_HEAP || request->origin == ORIGIN_DIRECT);
    request->shortage = SHORT_OF_MEMORY;
    DEVICE_CALL(request->result, pool->device,
                wary ? take_leaving_headroom(request, bytes, base)
                     : take_freely(request, bytes, base));
    return !request->result;
}

/* ---- Making a block ---- */

static Block *from_heap(Request *request) {
    Arena *arena = request->arena;
    if (request->origin != ORIGIN_HEAP)
        return NULL;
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
    Growth growth = heap_plan(&arena->heap, request->bytes, request->alignment,
                              store_for(request)->source->frugal);
    lock_drop(&stream->lock);
    List unused = {0};
    if (!request->aside)
        arena_make_room(arena, growth, &unused);
    bool busy = unused.first != NULL;
    settle_free_named(call, &unused);

    uint64_t base = 0;
    if (request->sparing)
        growth.bytes = growth.least_bytes;
    uint64_t bytes = growth.bytes;
    bool taken = take(request, &bytes, &base);
    if (!taken && request->result == CUDA_ERROR_OUT_OF_MEMORY && !request->overshot &&
        growth.least_bytes < growth.bytes) {
        bytes = growth.least_bytes;
        taken = take(request, &bytes, &base);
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

static Block *from_store(Call *call, Request *request) {
    Stream *stream = request->arena->stream;
    uint64_t base = 0;
    uint64_t bytes = request->bytes + request->alignment - HEAP_UNIT;
    /* A heap may come to reuse the range, and counts in whole units. */
    if (store_for(request)->source->mortal)
        bytes = round_up(bytes, HEAP_UNIT);
    bool taken = take(request, &bytes, &base);
    lock_take(&stream->lock);
    Segment *segment =
        taken ? segment_create(call, stream, request->arena, request->origin, base, bytes) : NULL;
    if (segment) {
        segment->capture_id = call->capture ? call->capture->id : 0;
        segment->single.offset = (uint32_t)((-base & (request->alignment - 1)) >> HEAP_UNIT_SHIFT);
        return &segment->single;
    }
    lock_drop(&stream->lock);
    if (taken)
        give_back(request, base, bytes);
    return NULL;
}

/* Uses what is already the pool's where it can, before taking more. */
static Block *without_growing(Call *call, Request *request) {
    Pool *pool = request->arena->pool;
    bool cached = request->origin == ORIGIN_HEAP;
    Block *block = from_heap(request);
    if (!block && cached && request->arena->cools && !request->aside &&
        cooling_poll(call, request->arena, request->bytes))
        block = from_heap(request);
    if (!block && cached) {
        settle_strays(call, VISITS_PER_GROWTH);
        settle_scheduled(call);
        block = from_heap(request);
    }
    while (!block && (cached || request->origin == ORIGIN_DIRECT) &&
           pool->queued_bytes > pool->max_queued_bytes) {
        bool waited = reclaim_oldest(call, pool);
        block = from_heap(request);
        if (!waited)
            break;
    }
    return block;
}

Block *obtain(Call *call, Request *request) {
    Block *block = without_growing(call, request);
    if (block)
        return block;
    return request->origin == ORIGIN_HEAP ? from_new_segment(call, request)
                                          : from_store(call, request);
}
