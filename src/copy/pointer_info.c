#include "copy/pointer_info.h"

#include "base/gate.h"
#include "base/process.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/device.h"
#include "core/pool.h"
#include "core/segment.h"
#include "free/stream_use.h"
#include "provider/reservations.h"

#include <inttypes.h>

/* Fails the call if the pool is paused. Otherwise a pause waits for the call. pool may be null. */
static bool keep_from_pausing(Call *call, Pool *pool) {
    if (!pool)
        return true;
    if (pool->provider.ops->can_pause) {
        gate_enter(call, pool->device->info.ordinal);
        if (call->stream && call->stream->device != pool->device)
            pool->used_elsewhere = true;
    }
    return pool_check_running(call, pool);
}

static bool describe_and_unlock(Call *call, Segment *segment, uint64_t bytes,
                                PointerInfo *pointer) {
    const Device *device = segment->stream->device;
    const Block *block = block_in(call, segment, pointer->address);
    bool ok = block && block_check_range(call, block, pointer->address, bytes) &&
              keep_from_pausing(call, segment->pool);
    pointer->memory = segment->memory;
    pointer->ordinal = device->info.ordinal;
    pointer->context = device->lost ? NULL : device->context;
    pointer->owned = true;
    pointer->pooled = segment->pool != NULL;
    pointer->spilled = segment->origin == ORIGIN_SPILLED && device_is_gpu(device);
    pointer->at_home = segment->stream == call->stream && !call->capture;
    pointer->of_host = !device_is_gpu(device);
    lock_drop(&segment->stream->lock);
    return ok;
}

bool pointer_ask_driver(Call *call, uint64_t address, DriverMemory *found) {
    *found = (DriverMemory){.memory = CUPOOL_MEMORY_HOST, .ordinal = CUPOOL_HOST};
    if (!driver_is_usable())
        return true;
    CUresult result = call->stream
                          ? DEVICE_CALL(call->stream->device, driver_describe(address, found))
                          : DRIVER_CALL(NULL, driver_describe(address, found));
    return driver_ok(call, result, "identify the memory");
}

void pointer_locate(Call *call, uint64_t address, int32_t *ordinal, uint32_t *memory) {
    Segment *segment = segment_lock_usable(address);
    DriverMemory found;
    if (segment) {
        *ordinal = segment->stream->device->info.ordinal;
        *memory = segment->memory;
        lock_drop(&segment->stream->lock);
    } else if (pointer_ask_driver(call, address, &found)) {
        *ordinal = found.memory == CUPOOL_MEMORY_HOST ? CUPOOL_HOST : found.ordinal;
        *memory = found.memory;
    }
}

bool pointer_find(Call *call, uint64_t address, uint64_t bytes, PointerInfo *pointer) {
    *pointer = (PointerInfo){.address = address};
    Segment *segment = segment_lock_usable(address);
    if (segment)
        return describe_and_unlock(call, segment, bytes, pointer);
    DriverMemory found;
    if (!block_check_not_idle(call, address) || !pointer_ask_driver(call, address, &found))
        return false;
    pointer->memory = found.memory;
    pointer->ordinal = found.ordinal;
    pointer->context = found.context;
    pointer->overruns = !pointer_is_pageable(pointer) && address + bytes > found.base + found.bytes;
    if (pointer->overruns && address_is_registered(address)) {
        *pointer =
            (PointerInfo){.address = address, .memory = CUPOOL_MEMORY_HOST, .straddles = true};
        return true;
    }
    /* The driver reports a freed block's address as ordinary pageable memory, so check for that. */
    if (pointer_is_pageable(pointer) &&
        (address_is_reserved_by_pool(address) || reservations_hold(address)))
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64
                    " is neither allocated nor host memory; it was probably freed already",
                    address);
    return true;
}

bool pointer_is_remote(const Call *call, const PointerInfo *pointer) {
    return pointer->memory == CUPOOL_MEMORY_DEVICE &&
           pointer->ordinal != call->stream->device->info.ordinal;
}

bool pointer_check_local(Call *call, const PointerInfo *pointer) {
    return !pointer_is_remote(call, pointer) ||
           FAIL(call, WRONG_DEVICE,
                "%#" PRIx64
                " is memory of GPU %d, and the stream is not; pass a stream of that GPU",
                pointer->address, pointer->ordinal);
}

bool pointer_check_cpu_access(Call *call, const PointerInfo *pointer) {
    /* Such a GPU has no managed pools, so this can only be foreign memory. Its device may not be
     * open. */
    if (call->stream->native || pointer->memory != CUPOOL_MEMORY_MANAGED || pointer->pooled ||
        !driver_is_usable())
        return true;
    DriverMemory found;
    int concurrent = 0;
    if (!pointer_ask_driver(call, pointer->address, &found))
        return false;
    return driver_ok(
               call,
               DRIVER_CALL(NULL, driver.cuDeviceGetAttribute(
                                     &concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                                     found.ordinal)),
               "identify the memory") &&
           (concurrent ||
            FAIL(call, NOT_SUPPORTED,
                 "%#" PRIx64
                 " is managed memory, and GPU %d has no concurrent managed access, so the CPU "
                 "would crash on it while any kernel runs; pass a stream of that GPU",
                 pointer->address, found.ordinal));
}

static bool order_and_unlock(Call *call, Segment *segment, uint64_t address) {
    Block *block = segment_find(segment, max_u64(address, segment->layout.base));
    /* A forked child may have new memory at an address that its parent had lent to a GPU stream.
     * That loan means nothing here. */
    if (segment->stream->native && !process_is_running() && segment->origin == ORIGIN_LOAN)
        block = NULL;
    if (!block)
        lock_drop(&segment->stream->lock);
    return !block || stream_use_order_and_unlock(call, block);
}

static bool order_loans(Call *call, uint64_t start, uint64_t bytes) {
    RangeKey position = {0};
    for (Segment *segment; (segment = loan_lock_next(start, start + bytes, &position));)
        if (!order_and_unlock(call, segment, start))
            return false;
    return true;
}

bool range_order(Call *call, uint64_t start, uint64_t bytes) {
    Segment *segment = segment_lock_usable(start);
    return (!segment || order_and_unlock(call, segment, start)) && order_loans(call, start, bytes);
}

bool pointer_order(Call *call, const PointerInfo *pointer, uint64_t bytes, bool waits) {
    if (waits && pointer->of_host)
        return true;
    return pointer->owned && !pointer->at_home ? range_order(call, pointer->address, bytes)
                                               : order_loans(call, pointer->address, bytes);
}
