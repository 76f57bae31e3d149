/* Entry points for scopes. */
#include "feature/scope.h"
#include "alloc/shortage.h"
#include "api/abi.h"
#include "feature/check.h"
#include "feature/scope_upload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

cupool_status cupool_scope_create(cupool_pool pool, cupool_stream stream,
                                  const cupool_scope_options *options, cupool_scope *out) {
    BEGIN_CALL(call, __func__);
    cupool_scope_options settings = {0};
    if (!reserve_handle(call, out) || !read_options(call, options, &settings, sizeof settings) ||
        !check_name(call, settings.name, "scope's name"))
        return call_end(call);
    if (check_flags(call, settings.flags, CUPOOL_SCOPE_OVERFLOW_TO_POOL) && use_pool(call, pool) &&
        use_stream(call, stream) && check_same_device(call) && stream_ready(call))
        issue_handle(call, KIND_SCOPE, scope_create(call, &settings), out);
    if (call->status && settings.name)
        call_add_context(call, "scope \"%s\"", settings.name);
    return call_end(call);
}

cupool_status cupool_scope_alloc(cupool_scope scope, uint64_t bytes, cupool_ptr *out) {
    BEGIN_CALL(call, __func__);
    call->caller = CALLER();
    if (RESULT(call, out) && use_scope(call, scope) && stream_ready(call))
        scope_add(call, &bytes, 1, out);
    return call_end(call);
}

static bool check_source(Call *call, cupool_ptr src, uint64_t bytes) {
    return !src || check_range(call, src, bytes, "src");
}

cupool_status cupool_scope_upload(cupool_scope scope, cupool_ptr src, uint64_t bytes,
                                  cupool_ptr *out) {
    BEGIN_CALL(call, __func__);
    call->caller = CALLER();
    if (RESULT(call, out) && use_scope(call, scope) && check_source(call, src, bytes) &&
        stream_ready(call))
        UNTIL_IT_FITS (call, call->stream->device)
            scope_upload(call, &src, &bytes, 1, out);
    return call_end(call);
}

/* The addresses go into a temporary array first, since out may be the same array as srcs. */
static void upload_batch(Call *call, const cupool_ptr *srcs, const uint64_t *sizes, uint64_t count,
                         cupool_ptr *out) {
    for (uint64_t i = 0; i < count; i++) {
        if (!check_source(call, srcs[i], sizes[i])) {
            call_add_context(call, "range %" PRIu64, i);
            return;
        }
    }
    cupool_ptr *addresses = calloc(count, sizeof *addresses);
    if (!addresses) {
        (void)FAIL_NO_RECORD(call);
        return;
    }
    UNTIL_IT_FITS (call, call->stream->device)
        if (scope_upload(call, srcs, sizes, count, addresses))
            memcpy(out, addresses, count * sizeof *out);
    free(addresses);
}

cupool_status cupool_scope_upload_batch(cupool_scope scope, const cupool_ptr *srcs,
                                        const uint64_t *sizes, uint64_t count, cupool_ptr *out) {
    BEGIN_CALL(call, __func__);
    call->caller = CALLER();
    if (use_scope(call, scope) && check_array(call, out, count, "out") &&
        check_array(call, srcs, count, "srcs") && check_array(call, sizes, count, "sizes") &&
        stream_ready(call) && count)
        upload_batch(call, srcs, sizes, count, out);
    if (call->status && out && count <= MAX_IN_BATCH)
        memset(out, 0, count * sizeof *out);
    return call_end(call);
}

cupool_status cupool_scope_synchronize(cupool_scope scope) {
    BEGIN_CALL(call, __func__);
    if (use_scope(call, scope) && stream_ready(call))
        synchronize_and_check(call);
    return call_end(call);
}

cupool_status cupool_scope_free(cupool_scope scope, cupool_ptr ptr) {
    if (handle_is_cut_off(scope))
        return CUPOOL_OK;
    BEGIN_CALL(call, __func__);
    call->caller = CALLER();
    if (use_scope(call, scope) && ptr && stream_ready_to_free(call))
        scope_free(call, ptr);
    return call_end(call);
}

cupool_status cupool_scope_detach(cupool_scope scope, cupool_ptr ptr) {
    BEGIN_CALL(call, __func__);
    if (use_scope(call, scope) && ptr)
        scope_detach(call, ptr);
    return call_end(call);
}
