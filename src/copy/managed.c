#include "copy/managed.h"

#include "copy/pointer_info.h"
#include "core/device.h"
#include "core/stream.h"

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

static bool check_managed(Call *call, const PointerInfo *pointer) {
    return pointer->memory == CUPOOL_MEMORY_MANAGED ||
           FAIL(call, INVALID_POINTER,
                "%#" PRIx64 " is not managed memory; take it from a pool of CUPOOL_MEMORY_MANAGED",
                pointer->address);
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
    PointerInfo pointer;
    if (!pointer_find(call, ptr, bytes, &pointer))
        return false;
    if (!stream->native)
        return pointer_check_local(call, &pointer) && pointer_order(call, &pointer, bytes, true);
    if (!check_managed(call, &pointer) || !stream_require_open(call, "a prefetch") ||
        !pointer_order(call, &pointer, bytes, false))
        return false;
    CUresult result =
        DEVICE_CALL(stream->device, driver.cuMemPrefetchAsync(ptr, bytes, ordinal, stream->native));
    return check_outcome(call, result, ordinal, "prefetch the memory");
}

bool managed_advise(Call *call, uint64_t ptr, uint64_t bytes, uint32_t advice, int32_t ordinal) {
    PointerInfo pointer;
    if (!pointer_find(call, ptr, bytes, &pointer))
        return false;
    if (pointer.of_host && pointer_is_pageable(&pointer))
        return true;
    if (!call_may_use_gpu(call) || !check_managed(call, &pointer))
        return false;
    /* cuMemAdvise needs a context, and any will do. Memory from a driver pool has none of its own,
     * so use that of an open device. */
    Device *device = pointer.context ? NULL : device_find(pointer.ordinal);
    CUresult result = DRIVER_CALL(device ? device->context : pointer.context,
                                  driver.cuMemAdvise(ptr, bytes, (CUmem_advise)advice, ordinal));
    if (device)
        device_drop_ref(device);
    return check_outcome(call, result, ordinal, "advise on the memory");
}
