#include "copy/fill.h"

#include "copy/pointer_info.h"
#include "core/fence.h"
#include "core/stream.h"
#include "free/drain.h"

#include <string.h>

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
    PointerInfo to;
    if (!pointer_find(call, dst, bytes, &to) || !pointer_check_local(call, &to) ||
        !pointer_check_cpu_access(call, &to))
        return false;
    /* Foreign pinned memory may be registered, and so have another address on some GPUs. */
    bool out_of_reach = to.memory == CUPOOL_MEMORY_PINNED && !to.pooled &&
                        !stream->device->can_use_registered_address;
    bool by_cpu = !stream->native || pointer_is_pageable(&to) || out_of_reach;
    bool waits = by_cpu || (flags & CUPOOL_COPY_WAIT) ||
                 (!(flags & CUPOOL_COPY_ASYNC_HOST) && pointer_is_transient(&to));
    if (!stream_may_enqueue(call, waits, "a fill that waits") ||
        !pointer_order(call, &to, bytes, waits))
        return false;
    if (by_cpu) {
        if (stream->native && !(stream_wait_for_legacy(call) && sync_and_drain(call)))
            return false;
        fill_by_cpu(dst, value, width, bytes);
        return true;
    }
    CUresult result =
        DEVICE_CALL(stream->device, fill_by_gpu(dst, value, width, bytes, stream->native));
    return driver_ok(call, result, "fill") && (!waits || sync_and_drain(call));
}
