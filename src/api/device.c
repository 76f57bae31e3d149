/* Entry points for devices. */
#include "alloc/shortage.h"
#include "api/abi.h"
#include "api/device_open.h"
#include "api/fork.h"
#include "core/gpu_timeline.h"
#include "core/pool.h"
#include "feature/leaks.h"

cupool_status cupool_device_count(int32_t *count) {
    BEGIN_CALL(call, __func__);
    fork_watch();
    if (RESULT(call, count) && driver_start(call))
        *count = driver.device_count;
    return call_end(call);
}

cupool_status cupool_device_open(int32_t ordinal, cupool_device *out) {
    BEGIN_CALL(call, __func__);
    fork_watch();
    if (reserve_handle(call, out) && leaks_watch(call))
        issue_handle(call, KIND_DEVICE, device_open(call, ordinal), out);
    return call_end(call);
}

cupool_status cupool_device_wrap(void *context, uint32_t ownership, cupool_device *out) {
    BEGIN_CALL(call, __func__);
    fork_watch();
    if (reserve_handle(call, out) && check_ownership(call, ownership) &&
        check_native(call, context, "context") && leaks_watch(call))
        issue_handle(call, KIND_DEVICE, device_wrap(call, context, ownership == CUPOOL_OWNED), out);
    return call_end(call);
}

cupool_status cupool_device_get_native(cupool_device device, void **context) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, context) && use_ready_device(call, device))
        *context = call->device->context;
    return call_end(call);
}

cupool_status cupool_device_get_info(cupool_device device, cupool_device_info *info) {
    BEGIN_CALL(call, __func__);
    if (check_struct(call, info, "info") && use_device(call, device))
        write_struct(info, &call->device->info, sizeof call->device->info);
    return call_end(call);
}

cupool_status cupool_device_get_memory(cupool_device device, uint64_t *free_bytes,
                                       uint64_t *total_bytes) {
    BEGIN_CALL(call, __func__);
    bool has_total = RESULT(call, total_bytes);
    if (RESULT(call, free_bytes) && has_total && use_ready_device(call, device))
        driver_ok(
            call,
            device_measure(call->device, !device_is_gpu(call->device), free_bytes, total_bytes),
            "read the device's free memory");
    return call_end(call);
}

static cupool_status own_pool(const char *name, cupool_device device, OwnPool role,
                              cupool_pool *out) {
    BEGIN_CALL(call, name);
    if (reserve_handle(call, out) && use_ready_device(call, device))
        UNTIL_IT_FITS (call, call->device)
            issue_handle(call, KIND_POOL, pool_of_device(call, call->device, role), out);
    return call_end(call);
}

cupool_status cupool_device_default_pool(cupool_device device, cupool_pool *out) {
    return own_pool(__func__, device, OWN_DEFAULT, out);
}

cupool_status cupool_prefer_expandable(void) {
    prefers_expandable = true;
    return CUPOOL_OK;
}

cupool_status cupool_device_pinned_pool(cupool_device device, cupool_pool *out) {
    return own_pool(__func__, device, OWN_PINNED, out);
}

cupool_status cupool_device_default_stream(cupool_device device, cupool_stream *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && use_ready_device(call, device))
        issue_handle(call, KIND_STREAM, stream_default(call->device), out);
    return call_end(call);
}

cupool_status cupool_device_announce_capture(cupool_device device, cupool_announcement *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && use_device(call, device))
        issue_handle(call, KIND_ANNOUNCEMENT, announcement_create(call, call->device), out);
    return call_end(call);
}
