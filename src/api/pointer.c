/* Entry points that work on addresses. */
#include "alloc/shortage.h"
#include "api/abi.h"
#include "api/device_open.h"
#include "copy/managed.h"
#include "copy/pointer_info.h"
#include "core/block.h"
#include "core/pool.h"
#include "feature/format.h"
#include "feature/live.h"
#include "free/stream_use.h"

#include <inttypes.h>

static cupool_status mark(const char *name, cupool_ptr ptr, cupool_stream stream, uint32_t flags) {
    BEGIN_CALL(call, name);
    if (use_stream_to_mark(call, stream, flags) && ptr) {
        UNTIL_IT_FITS (call, call->stream->device) {
            Block *block = block_lock(call, ptr);
            if (block)
                stream_use_order_and_unlock(call, block);
        }
    }
    return call_end(call);
}

cupool_status cupool_pointer_mark_used(cupool_ptr ptr, cupool_stream stream) {
    return mark(__func__, ptr, stream, 0);
}

cupool_status cupool_pointer_mark_used_ex(cupool_ptr ptr, cupool_stream stream, uint32_t flags) {
    return mark(__func__, ptr, stream, flags);
}

cupool_status cupool_pointer_mark_exported(cupool_ptr ptr) {
    BEGIN_CALL(call, __func__);
    Block *block = ptr ? block_lock(call, ptr) : NULL;
    if (block)
        block_export_and_unlock(block);
    return call_end(call);
}

cupool_status cupool_pointer_get_info(cupool_ptr ptr, cupool_pointer_info *info) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    Block *block = check_struct(call, info, "info") ? block_lock(call, ptr) : NULL;
    if (block) {
        const Segment *segment = block_segment(block);
        cupool_pointer_info found = {.flags = live_flags(block),
                                     .base = block_address(block),
                                     .bytes = block->bytes,
                                     .given_bytes = segment->origin == ORIGIN_HEAP &&
                                                            !segment_is_checked(segment)
                                                        ? block->units * HEAP_UNIT
                                                        : block->bytes,
                                     .pool_id = segment->arena ? segment->pool->id : 0,
                                     .ordinal = segment->stream->device->info.ordinal,
                                     .memory = segment->memory};
        lock_drop(&segment->stream->lock);
        write_struct(info, &found, sizeof found);
    }
    return call_end(call);
}

cupool_status cupool_pointer_get_pool(cupool_ptr ptr, cupool_pool *out) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    if (!reserve_handle(call, out))
        return call_end(call);
    lock_take(&registry_lock);
    Block *block = block_lock(call, ptr);
    Pool *pool = block ? block_segment(block)->pool : NULL;
    if (pool)
        pool_add_user(pool);
    if (block)
        lock_drop(&block_stream(block)->lock);
    lock_drop(&registry_lock);
    issue_handle(call, KIND_POOL, pool, out);
    return call_end(call);
}

cupool_status cupool_pointer_locate(cupool_ptr ptr, int32_t *ordinal, uint32_t *memory) {
    BEGIN_CALL(call, __func__);
    call->untraced = true;
    bool has_memory = RESULT(call, memory);
    if (RESULT(call, ordinal) && has_memory && check_range(call, ptr, 1, "ptr"))
        pointer_locate(call, ptr, ordinal, memory);
    return call_end(call);
}

cupool_status cupool_managed_prefetch(cupool_ptr ptr, uint64_t bytes, int32_t ordinal,
                                      cupool_stream stream) {
    BEGIN_CALL(call, __func__);
    if (check_range(call, ptr, bytes, "ptr") && use_stream(call, stream) &&
        device_check_ordinal(call, ordinal) && stream_ready(call) && bytes)
        UNTIL_IT_FITS (call, call->stream->device)
            managed_prefetch(call, ptr, bytes, ordinal);
    return call_end(call);
}

cupool_status cupool_managed_advise(cupool_ptr ptr, uint64_t bytes, uint32_t advice,
                                    int32_t ordinal) {
    BEGIN_CALL(call, __func__);
    if (advice < CUPOOL_ADVICE_READ_MOSTLY || advice > CUPOOL_ADVICE_UNSET_ACCESSED_BY)
        call_fail(call, CUPOOL_ERROR_INVALID_ARGUMENT,
                  "the advice is %" PRIu32 "; pass a CUPOOL_ADVICE_ value", advice);
    else if (check_range(call, ptr, bytes, "ptr") && device_check_ordinal(call, ordinal) && bytes)
        managed_advise(call, ptr, bytes, advice, ordinal);
    return call_end(call);
}

static bool check_elements(Call *call, cupool_ptr src, uint64_t count, uint32_t type) {
    uint64_t width = format_width(type);
    if (!width)
        return FAIL(call, INVALID_ARGUMENT, "the type is %" PRIu32 "; pass a CUPOOL_TYPE_ value",
                    type);
    return check_range(call, src, count <= UINT64_MAX / width ? count * width : UINT64_MAX, "src");
}

static bool check_text(Call *call, char *text, uint64_t capacity) {
    if (!text)
        return FAIL(call, NULL_ARGUMENT, "text is null; pass the address of some bytes for it");
    if (capacity)
        *text = 0;
    return capacity >= FORMAT_MIN_CAPACITY ||
           FAIL(call, INVALID_ARGUMENT, "the capacity is %" PRIu64 " bytes; pass at least %d",
                capacity, FORMAT_MIN_CAPACITY);
}

cupool_status cupool_format(cupool_ptr src, uint64_t count, uint32_t type, cupool_stream stream,
                            char *text, uint64_t capacity, uint64_t *shown) {
    BEGIN_CALL(call, __func__);
    if (RESULT(call, shown) && check_text(call, text, capacity) &&
        check_elements(call, src, count, type) && use_ready_stream(call, stream) && count)
        UNTIL_IT_FITS (call, call->stream->device)
            format_range(call, src, count, type, text, capacity, shown);
    return call_end(call);
}
