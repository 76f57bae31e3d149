/* Entry points for pools. */
#include "core/pool.h"
#include "alloc/pressure.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "api/device_open.h"
#include "api/sender.h"
#include "base/text.h"
#include "core/damage.h"
#include "feature/check.h"
#include "feature/pause.h"
#include "free/reclaim.h"

#include <inttypes.h>

#define POOL_FLAGS                                                                                 \
    (CUPOOL_POOL_DIRECT | CUPOOL_POOL_ORDINARY_IN_CAPTURE | CUPOOL_POOL_UNMARKED_STREAMS |         \
     REUSE_FLAGS | (FIXED_FLAGS & ~CUPOOL_POOL_IMPORTED))

static bool read_pool_options(Call *call, const cupool_pool_options *theirs,
                              cupool_pool_options *ours) {
    return read_options(call, theirs, ours, sizeof *ours) &&
           check_flags(call, ours->flags, POOL_FLAGS) &&
           check_name(call, ours->name, "pool's name");
}

cupool_status cupool_pool_create(cupool_device device, const cupool_pool_options *options,
                                 cupool_pool *out) {
    BEGIN_CALL(call, __func__);
    cupool_pool_options settings = {0};
    if (reserve_handle(call, out) && read_pool_options(call, options, &settings) &&
        use_ready_device(call, device))
        UNTIL_IT_FITS (call, call->device)
            issue_handle(call, KIND_POOL, pool_create(call, call->device, &settings), out);
    return call_end(call);
}

cupool_status cupool_pool_wrap(cupool_device device, void *native, uint32_t ownership,
                               const cupool_pool_options *options, cupool_pool *out) {
    BEGIN_CALL(call, __func__);
    cupool_pool_options settings = {0};
    if (reserve_handle(call, out) && check_ownership(call, ownership) &&
        read_pool_options(call, options, &settings) && use_device(call, device) &&
        check_native(call, native, "pool") && device_ready(call, call->device))
        issue_handle(call, KIND_POOL,
                     pool_wrap(call, call->device, native, ownership == CUPOOL_OWNED, &settings,
                               options != NULL),
                     out);
    return call_end(call);
}

cupool_status cupool_pool_configure(cupool_pool pool, const cupool_pool_options *options) {
    BEGIN_CALL(call, __func__);
    if (!use_pool(call, pool))
        return call_end(call);
    /* Start from the present settings, so that a program built against a shorter struct does not
     * reset the fields that it lacks. */
    cupool_pool_info now = {0};
    if (options)
        pool_describe(call->pool, &now);
    cupool_pool_options settings = {.release_threshold = now.release_threshold,
                                    .max_idle_bytes = now.max_idle_bytes,
                                    .max_queued_bytes = now.max_queued_bytes,
                                    .limit_bytes = now.limit_bytes,
                                    .max_reserved_bytes = now.max_reserved_bytes,
                                    .spill_bytes = now.spill_bytes,
                                    .headroom_bytes = now.headroom_bytes,
                                    .headroom_ppm = (uint32_t)now.headroom_ppm};
    Pool *own = call->pool;
    if (read_pool_options(call, options, &settings) && device_ready(call, own->device) &&
        pool_configure(call, own, &settings) && own->max_reserved_bytes < now.max_reserved_bytes &&
        pool_usage(own).reserved > own->max_reserved_bytes)
        driver_ok(call, reclaim(call, own, false, own->max_reserved_bytes), "trim the pool");
    return call_end(call);
}

cupool_status cupool_pool_get_native(cupool_pool pool, void **native) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, native) && use_pool(call, pool)) {
        call->pool->provider.has_had_memory = true;
        *native = call->pool->provider.native;
    }
    return call_end(call);
}

cupool_status cupool_pool_get_info(cupool_pool pool, cupool_pool_info *info) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    cupool_pool_info found = {0};
    if (check_struct(call, info, "info") && use_pool(call, pool)) {
        pool_describe(call->pool, &found);
        write_struct(info, &found, sizeof found);
    }
    return call_end(call);
}

cupool_status cupool_pool_get_stats(cupool_pool pool, cupool_pool_stats *stats) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    cupool_pool_stats found = {0};
    if (check_struct(call, stats, "stats") && use_pool(call, pool) &&
        driver_ok(call, pool_measure(call->pool, &found), "read the pool's statistics"))
        write_struct(stats, &found, sizeof found);
    return call_end(call);
}

cupool_status cupool_pool_reset_peaks(cupool_pool pool) {
    BEGIN_CALL(call, __func__);
    if (use_pool(call, pool))
        driver_ok(call, pool_reset_peaks(call->pool), "reset the pool's peaks");
    return call_end(call);
}

cupool_status cupool_pool_trim(cupool_pool pool, uint64_t keep_bytes) {
    BEGIN_CALL(call, __func__);
    sender_catch_up();
    if (use_pool(call, pool) &&
        driver_ok(call, reclaim(call, call->pool, false, keep_bytes), "trim the pool"))
        damage_check_none(call, call->pool->device, call->pool);
    return call_end(call);
}

cupool_status cupool_pool_check(cupool_pool pool) {
    BEGIN_CALL(call, __func__);
    if (use_pool(call, pool))
        check_pool(call, call->pool);
    return call_end(call);
}

cupool_status cupool_note_source(const char *source) {
    text_copy(noted_source, sizeof noted_source, source);
    return CUPOOL_OK;
}

cupool_status cupool_pool_pause(cupool_pool pool, uint32_t flags) {
    BEGIN_CALL(call, __func__);
    sender_catch_up();
    if (check_flags(call, flags, CUPOOL_PAUSE_DISCARD) && use_pool(call, pool))
        pool_pause(call, call->pool, !(flags & CUPOOL_PAUSE_DISCARD));
    return call_end(call);
}

cupool_status cupool_pool_resume(cupool_pool pool) {
    BEGIN_CALL(call, __func__);
    if (use_pool(call, pool))
        pool_resume(call, call->pool);
    return call_end(call);
}

cupool_status cupool_pool_set_access(cupool_pool pool, int32_t ordinal, uint32_t access) {
    BEGIN_CALL(call, __func__);
    if (access > CUPOOL_ACCESS_READ_WRITE)
        call_fail(call, CUPOOL_ERROR_INVALID_ARGUMENT,
                  "the access is %" PRIu32 "; pass CUPOOL_ACCESS_NONE or CUPOOL_ACCESS_READ_WRITE",
                  access);
    else if (use_pool(call, pool) && device_check_ordinal(call, ordinal))
        UNTIL_IT_FITS (call, call->pool->device)
            peer_set_access(call, call->pool, ordinal, access);
    return call_end(call);
}

cupool_status cupool_pool_get_access(cupool_pool pool, int32_t ordinal, uint32_t *access) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, access) && use_pool(call, pool) && device_check_ordinal(call, ordinal))
        peer_get_access(call, call->pool, ordinal, access);
    return call_end(call);
}

cupool_status cupool_pool_on_pressure(cupool_pool pool, const cupool_pressure_options *options,
                                      cupool_hook *out) {
    BEGIN_CALL(call, __func__);
    cupool_pressure_options settings = {0};
    if (reserve_handle(call, out) && read_options(call, options, &settings, sizeof settings) &&
        check_flags(call, settings.flags, 0) && use_pool(call, pool) &&
        (settings.relieve ||
         FAIL(call, NULL_ARGUMENT, "there is no callback; set relieve in the options")))
        issue_handle(call, KIND_HOOK, hook_create(call, call->pool, &settings), out);
    return call_end(call);
}
