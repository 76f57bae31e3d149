/* A caller's mistakes. Each gets its own status, and the model goes on as if nothing happened. */
#include "model.h"

/* Passes a handle where one of a kind belongs, among good arguments. */
static cupool_status pass_as(Kind kind, cupool_handle bad) {
    const Handle *stream = stream_pick(NULL);
    const Handle *pool = pool_pick(NULL);
    uint64_t result = 1;
    cupool_status status;
    if (kind == DEVICE)
        status = CALL(cupool_stream_create, bad, 0, &result);
    else if (kind == POOL && stream)
        status = CALL(cupool_alloc, bad, 100, stream->value, &result);
    else if (kind == POOL)
        return CALL(cupool_pool_trim, bad, 0);
    else if (kind == STREAM && pool)
        status = CALL(cupool_buffer_alloc, pool->value, 100, bad, &result);
    else if (kind == STREAM)
        return CALL(cupool_stream_flush, bad);
    else if (kind == EVENT)
        return CALL(cupool_event_synchronize, bad);
    else if (kind == BUFFER)
        status = CALL(cupool_buffer_view, bad, 0, 0, &result);
    else
        status = CALL(cupool_scope_alloc, bad, 100, &result);
    EQUAL(result, 0);
    return status;
}

void act_pass_bad_handle(void) {
    Kind kind = below(HOOK);
    const Handle *other = handle_any();
    cupool_handle stale = model.stale[below(KINDS)];
    cupool_handle forged = size_within(30) << below(17);
    if (other && other->kind != kind)
        STATUS(pass_as(kind, other->value), CUPOOL_ERROR_WRONG_HANDLE_KIND);
    if (stale) {
        STATUS(pass_as(kind, stale), CUPOOL_ERROR_STALE_HANDLE);
        REFUSED(STALE_HANDLE, cupool_release, stale);
    }
    /* A generation that its slot has yet to reach. */
    if (other && one_in(2))
        forged = other->value | UINT64_C(1) << 55;
    STATUS(pass_as(kind, forged), CUPOOL_ERROR_INVALID_HANDLE);
    REFUSED(INVALID_HANDLE, cupool_release, forged);

    count_call(EXPORT_cupool_last_error);
    CHECK(strstr(cupool_last_error(), "cupool_release"));
    count_call(EXPORT_cupool_last_driver_error);
    CHECK(cupool_last_driver_error() == 0);
}

static bool is_a_pools(const void *item, const void *unused) {
    const Block *block = item;
    return block_is_usable(block, unused) && block->pool && !block->pins;
}

void act_pass_bad_pointer(void) {
    bool alone = one_in(4) && be_alone();
    Block *block = block_claim(is_a_pools, NULL);
    const Handle *stream = block ? stream_pick(block->device) : NULL;
    cupool_pointer_info info = {.struct_size = sizeof info};
    cupool_buffer buffer;
    if (!stream)
        return;
    cupool_ptr ptr = block->ptr;
    REFUSED(OUT_OF_BOUNDS, cupool_fill, ptr, 1, 1, block->bytes + 1, stream->value, 0);
    if (block->bytes > 2)
        REFUSED(INVALID_ARGUMENT, cupool_copy, ptr, ptr + 1, 2, stream->value, 0);
    if (block->owner != OWNER_RAW) {
        REFUSED(OWNERSHIP, cupool_free, ptr, one_in(2) ? stream->value : 0);
        REFUSED(OWNERSHIP, cupool_buffer_wrap, ptr, 1, stream->value, CUPOOL_OWNED, &buffer);
        return;
    }
    if (block->bytes > 1)
        REFUSED(INVALID_POINTER, cupool_free, ptr + 1 + below((uint32_t)block->bytes - 1), 0);
    if (!alone)
        return;
    block_free(block, NULL);
    REFUSED(INVALID_POINTER, cupool_free, ptr, one_in(2) ? stream->value : 0);
    REFUSED(INVALID_POINTER, cupool_pointer_get_info, ptr, &info);
}

/* Zero bytes, and other calls that change nothing. */
void act_pass_nothing(void) {
    const Handle *pool = pool_pick(NULL);
    const Handle *stream = stream_pick(NULL);
    cupool_buffer buffer;
    cupool_ptr ptr = 1;
    count_call(EXPORT_cupool_version);
    EQUAL(cupool_version(),
          CUPOOL_VERSION_MAJOR * 1000000 + CUPOOL_VERSION_MINOR * 1000 + CUPOOL_VERSION_PATCH);
    count_call(EXPORT_cupool_status_name);
    CHECK(strcmp(cupool_status_name(CUPOOL_OK), "CUPOOL_OK") == 0);
    if (!pool || !stream)
        return;
    if (pool->pool->device != stream->stream->device) {
        REFUSED(WRONG_DEVICE, cupool_alloc, pool->value, 1, stream->value, &ptr);
        return;
    }
    stream->stream->pools |= pool->pool->bit;
    REFUSED(OVERFLOW, cupool_alloc, pool->value, UINT64_MAX, stream->value, &ptr);
    OK(cupool_alloc, pool->value, 0, stream->value, &ptr);
    EQUAL(ptr, 0);
    OK(cupool_copy, ptr, ptr, 0, stream->value, 0);
    OK(cupool_fill, ptr, 0, 1, 0, stream->value, 0);
    OK(cupool_free, ptr, stream->value);
    OK(cupool_buffer_alloc, pool->value, 0, stream->value, &buffer);
    OK(cupool_release, buffer);
}
