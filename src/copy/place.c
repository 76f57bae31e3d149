#include "copy/place.h"

#include "base/process.h"
#include "core/block.h"
#include "core/device.h"
#include "core/index.h"
#include "core/segment.h"
#include "driver/driver.h"
#include "free/mark.h"

#include <inttypes.h>

/* Takes a locked segment, and drops the lock. */
static bool find_owned(Call *call, Segment *segment, uint64_t bytes, Place *place) {
    const Device *device = segment->stream->device;
    const Block *block = segment_find(segment, place->address);
    bool ok = block ? block_check_range(call, block, place->address, bytes)
                    : block_fail_freed(call, place->address);
    place->memory = segment->memory;
    place->ordinal = device->info.ordinal;
    place->context = device->lost ? NULL : device->context;
    place->owned = true;
    place->spilled = segment->origin == ORIGIN_SPILLED && device_is_gpu(device);
    place->at_home = segment->stream == call->stream && !call->capture;
    place->of_host = !device_is_gpu(device);
    lock_drop(&segment->stream->lock);
    return ok;
}

bool place_find(Call *call, uint64_t address, uint64_t bytes, Place *place) {
    *place = (Place){.address = address, .memory = CUPOOL_MEMORY_HOST, .ordinal = CUPOOL_HOST};
    Segment *segment = segment_lock_usable(address);
    if (segment)
        return find_owned(call, segment, bytes, place);
    if (driver_is_usable()) {
        DriverMemory found = {0};
        CUresult result;
        if (call->stream)
            DEVICE_CALL(result, call->stream->device, driver_describe(address, &found));
        else
            DRIVER_CALL(result, NULL, driver_describe(address, &found));
        if (!driver_ok(call, result, "identify the memory"))
            return false;
        place->memory = found.memory;
        place->ordinal = found.ordinal;
        place->context = found.context;
        place->overruns = !place_is_pageable(place) && address + bytes > found.base + found.bytes;
    }
    /* To the driver, a freed block's address is just pageable memory. */
    if (place_is_pageable(place) && index_may_have_held(address) && !os_memory_is_readable(address))
        return FAIL(call, INVALID_POINTER,
                    "%#" PRIx64
                    " is neither allocated nor host memory; it was probably freed already",
                    address);
    return true;
}

bool place_is_remote(const Call *call, const Place *place) {
    return place->memory == CUPOOL_MEMORY_DEVICE &&
           place->ordinal != call->stream->device->info.ordinal;
}

bool place_check_local(Call *call, const Place *place) {
    return !place_is_remote(call, place) ||
           FAIL(call, WRONG_DEVICE,
                "%#" PRIx64
                " is memory of GPU %d, and the stream is not; pass a stream of that GPU",
                place->address, place->ordinal);
}

/* Takes a locked segment, and drops the lock. */
static bool mark_block(Call *call, Segment *segment, uint64_t address) {
    Block *block = segment_find(segment, greater(address, segment->span.base));
    /* A forked child can have new memory where its parent had lent some to a GPU. */
    if (segment->stream->native && !process_is_running() && segment->origin == ORIGIN_LOAN)
        block = NULL;
    if (!block)
        lock_drop(&segment->stream->lock);
    return !block || mark_use(call, block);
}

static bool mark_loans(Call *call, uint64_t start, uint64_t bytes) {
    RangeKey position = {0};
    for (Segment *segment; (segment = segment_lock_next_loan(start, start + bytes, &position));)
        if (!mark_block(call, segment, start))
            return false;
    return true;
}

bool range_mark_used(Call *call, uint64_t start, uint64_t bytes) {
    Segment *segment = segment_lock_usable(start);
    return (!segment || mark_block(call, segment, start)) && mark_loans(call, start, bytes);
}

bool place_mark(Call *call, const Place *place, uint64_t bytes, bool waits) {
    if (waits && place->of_host)
        return true;
    return place->owned && !place->at_home ? range_mark_used(call, place->address, bytes)
                                           : mark_loans(call, place->address, bytes);
}
