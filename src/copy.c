#include "copy.h"

#include "block.h"
#include "mark.h"
#include "segment.h"
#include "settle.h"
#include "stream.h"

#include <inttypes.h>
#include <string.h>

/* One end of a copy. */
typedef struct Side {
    uint64_t address;
    uint32_t memory; /* a CUPOOL_MEMORY_ value */
    bool owned;
    bool of_host; /* a block of the host device, whose work is never outstanding */
} Side;

/* Checks that the call's stream may use a range, and finds out what memory it is. */
static bool resolve(Call *call, uint64_t address, uint64_t bytes, Side *side) {
    Device *device = call->stream->device;
    DriverMemory found = {.memory = CUPOOL_MEMORY_HOST};
    Segment *segment = segment_lock(address);
    bool of_host = segment && !segment->stream->native;
    if (segment) {
        const Block *block = segment_find(segment, address);
        bool ok = block ? block_check_range(call, block, address, bytes)
                        : block_fail_freed(call, address);
        found.memory = segment->memory;
        found.ordinal = segment->stream->device->info.ordinal;
        lock_drop(&segment->stream->lock);
        if (!ok)
            return false;
    } else if (driver_is_started() && process_is_running()) {
        CUresult result;
        DEVICE_CALL(result, device, driver_describe(address, &found));
        if (!driver_ok(call, result, "identify the memory"))
            return false;
    }
    /* To the driver, a freed block's address is just pageable memory. */
    if (!segment && found.memory == CUPOOL_MEMORY_HOST && index_may_have_held(address) &&
        !os_memory_is_readable(address))
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64
                    " is neither allocated nor host memory; it was probably freed already",
                    address);
    *side = (Side){address, found.memory, segment != NULL, of_host};
    if (found.memory == CUPOOL_MEMORY_DEVICE && found.ordinal != device->info.ordinal)
        return FAIL(call, WRONG_DEVICE,
                    "%#" PRIx64
                    " is memory of GPU %d, and the stream is not; pass a stream of that GPU",
                    address, found.ordinal);
    return true;
}

static bool is_pageable(Side side) {
    return side.memory == CUPOOL_MEMORY_HOST;
}

/* Whether the caller may move or change the memory as soon as the call returns. */
static bool is_fleeting(Side side) {
    return is_pageable(side) || (side.memory == CUPOOL_MEMORY_PINNED && !side.owned);
}

bool range_mark_used(Call *call, uint64_t start, uint64_t bytes) {
    Segment *segment = segment_lock(start);
    RangeKey position = {0};
    if (!segment)
        segment = segment_lock_next_loan(start, start + bytes, &position);
    for (; segment; segment = segment_lock_next_loan(start, start + bytes, &position)) {
        Block *block =
            segment_find(segment, start > segment->span.base ? start : segment->span.base);
        if (!block)
            lock_drop(&segment->stream->lock);
        else if (!mark_use(call, block))
            return false;
    }
    return true;
}

/* A host block needs no mark if the copy is over when the call returns. */
static bool mark(Call *call, Side side, uint64_t bytes, bool waits) {
    return (waits && side.of_host) || range_mark_used(call, side.address, bytes);
}

static bool may_enqueue(Call *call, bool waits, const char *what) {
    return (call->access == ACCESS_CAPTURED && !waits) || stream_require_open(call, what);
}

bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags) {
    Stream *stream = call->stream;
    Side to;
    Side from;
    if (!resolve(call, dst, bytes, &to) || !resolve(call, src, bytes, &from))
        return false;
    if (dst != src && dst < src + bytes && src < dst + bytes)
        return FAIL(call, INVALID_ARGUMENT,
                    "the %" PRIu64 " bytes at %#" PRIx64 " and at %#" PRIx64
                    " overlap; copy through a temporary block",
                    bytes, dst, src);

    bool by_cpu = !stream->native || (is_pageable(to) && is_pageable(from));
    bool waits = by_cpu || (flags & CUPOOL_COPY_WAIT) ||
                 (!(flags & CUPOOL_COPY_ASYNC_HOST) && (is_fleeting(to) || is_fleeting(from)));
    if (!may_enqueue(call, waits, "a copy that waits") || !mark(call, to, bytes, waits) ||
        !mark(call, from, bytes, waits))
        return false;
    /* The driver holds a lock throughout a pageable copy, and some releases need that lock. Waiting
     * first keeps them from stalling behind the stream's earlier work. */
    if (waits && stream->native && (is_pageable(to) || is_pageable(from)) && !settle_wait(call))
        return false;
    if (by_cpu) {
        memmove((void *)(uintptr_t)dst, (const void *)(uintptr_t)src, bytes);
        return true;
    }
    CUresult result = CUDA_SUCCESS;
    if (dst != src)
        DEVICE_CALL(result, stream->device, driver.cuMemcpyAsync(dst, src, bytes, stream->native));
    return driver_ok(call, result, "copy") && (!waits || settle_wait(call));
}

static void fill_by_cpu(uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes) {
    void *start = (void *)(uintptr_t)dst;
    if (width == 1) {
        memset(start, (int)value, bytes);
    } else if (width == 2) {
        for (uint64_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)start)[i] = (uint16_t)value;
    } else {
        for (uint64_t i = 0; i < bytes / 4; i++)
            ((uint32_t *)start)[i] = value;
    }
}

static CUresult fill_by_gpu(uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes,
                            CUstream on) {
    if (width == 1)
        return driver.cuMemsetD8Async(dst, (unsigned char)value, bytes, on);
    if (width == 2)
        return driver.cuMemsetD16Async(dst, (unsigned short)value, bytes / 2, on);
    return driver.cuMemsetD32Async(dst, value, bytes / 4, on);
}

bool fill_range(Call *call, uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes,
                uint32_t flags) {
    Stream *stream = call->stream;
    Side to;
    if (!resolve(call, dst, bytes, &to))
        return false;
    bool by_cpu = !stream->native || is_pageable(to);
    bool waits = by_cpu || (flags & CUPOOL_COPY_WAIT) ||
                 (!(flags & CUPOOL_COPY_ASYNC_HOST) && is_fleeting(to));
    if (!may_enqueue(call, waits, "a fill that waits") || !mark(call, to, bytes, waits))
        return false;
    if (by_cpu) {
        if (stream->native && !settle_wait(call))
            return false;
        fill_by_cpu(dst, value, width, bytes);
        return true;
    }
    CUresult result;
    DEVICE_CALL(result, stream->device, fill_by_gpu(dst, value, width, bytes, stream->native));
    return driver_ok(call, result, "fill") && (!waits || settle_wait(call));
}
