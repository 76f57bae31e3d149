#include "copy/managed.h"

#include "copy/place.h"
#include "core/device.h"
#include "core/stream.h"
#include "core/teardown.h"
#include "driver/driver.h"

#include <inttypes.h>

_Static_assert(CUPOOL_HOST == CU_DEVICE_CPU &&
                   CUPOOL_ADVICE_READ_MOSTLY == CU_MEM_ADVISE_SET_READ_MOSTLY &&
                   CUPOOL_ADVICE_UNSET_READ_MOSTLY == CU_MEM_ADVISE_UNSET_READ_MOSTLY &&
                   CUPOOL_ADVICE_PREFERRED_LOCATION == CU_MEM_ADVISE_SET_PREFERRED_LOCATION &&
                   CUPOOL_ADVICE_UNSET_PREFERRED_LOCATION ==
                       CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION &&
                   CUPOOL_ADVICE_ACCESSED_BY == CU_MEM_ADVISE_SET_ACCESSED_BY &&
                   CUPOOL_ADVICE_UNSET_ACCESSED_BY == CU_MEM_ADVISE_UNSET_ACCESSED_BY,
               "these pass to the driver as they are");

static bool check_managed(Call *call, const Place *place) {
    return place->memory == CUPOOL_MEMORY_MANAGED ||
           FAIL(call, INVALID_POINTER,
                "%#" PRIx64 " is not managed memory; take it from a pool of CUPOOL_MEMORY_MANAGED",
                place->address);
}

static bool check_outcome(Call *call, CUresult result, int32_t ordinal, const char *action) {
    if (result != CUDA_ERROR_INVALID_DEVICE)
        return driver_ok(call, result, action);
    call_fail(call, CUPOOL_ERROR_NOT_SUPPORTED,
              "could not %s, since this system does not page it on demand for device %d; use it "
              "without",
              action, ordinal);
    call->driver_error = result;
    return false;
}

bool managed_prefetch(Call *call, uint64_t ptr, uint64_t bytes, int32_t ordinal) {
    Stream *stream = call->stream;
    Place place;
    if (!place_find(call, ptr, bytes, &place))
        return false;
    if (!stream->native)
        return place_check_local(call, &place) && place_mark(call, &place, bytes, true);
    if (!check_managed(call, &place) || !stream_require_open(call, "a prefetch") ||
        !place_mark(call, &place, bytes, false))
        return false;
    CUresult result;
    DEVICE_CALL(result, stream->device,
                driver.cuMemPrefetchAsync(ptr, bytes, ordinal, stream->native));
    return check_outcome(call, result, ordinal, "prefetch the memory");
}

bool managed_advise(Call *call, uint64_t ptr, uint64_t bytes, uint32_t advice, int32_t ordinal) {
    Place place;
    if (!place_find(call, ptr, bytes, &place))
        return false;
    if (place.of_host && place_is_pageable(&place))
        return true;
    if (!call_may_use_gpu(call) || !check_managed(call, &place))
        return false;
    /* Any context will do, and memory from a driver pool has none of its own. */
    Device *device = place.context ? NULL : device_find(place.ordinal);
    CUresult result;
    DRIVER_CALL(result, device ? device->context : place.context,
                driver.cuMemAdvise(ptr, bytes, (CUmem_advise)advice, ordinal));
    if (device)
        device_drop_ref(device);
    return check_outcome(call, result, ordinal, "advise on the memory");
}
