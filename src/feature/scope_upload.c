#include "feature/scope_upload.h"

#include "base/gate.h"
#include "copy/copy.h"
#include "copy/slabs.h"
#include "core/address_map.h"
#include "core/stream.h"
#include "feature/buffer.h"
#include "feature/buffer_wrap.h"
#include "feature/scope.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REGIONS 64

/* pointer_find costs more than packing a small source. The driver reserves GPU addresses in whole
 * regions of 1 << REGION_SHIFT bytes. So an upload remembers the regions that hold only host memory
 * that is not cupool's, and skips pointer_find there. Each entry is a region's number plus 1. */
typedef uint64_t HostRegions[REGIONS];

/* Checks a source. It sets packed if the CPU should copy the source into staging memory now. */
static bool check_source(Call *call, HostRegions host, uint64_t src, uint64_t bytes, bool *packed) {
    uint64_t region = src >> REGION_SHIFT;
    uint64_t *known = &host[region % REGIONS];
    *packed = bytes <= BURST_BYTES;
    if (*known == region + 1)
        return true;
    PointerInfo pointer;
    if (!pointer_find(call, src, bytes, &pointer) ||
        (pointer_is_transient(&pointer) && !stream_require_open(call, "an upload of host memory")))
        return false;
    if (pointer.owned || pointer.overruns || !pointer_is_in_host_memory(&pointer)) {
        *packed = false;
        return true;
    }
    WITH_LOCK (&table_lock)
        if (!address_map_overlaps(region << REGION_SHIFT, (region + 1) << REGION_SHIFT))
            *known = region + 1;
    return true;
}

typedef struct Upload {
    const uint64_t *srcs, *sizes, *addresses;
    const bool *packed;
} Upload;

static void pack(const Upload *upload, uint64_t first, uint64_t end, char *memory) {
    for (uint64_t i = first; i < end; i++)
        if (upload->packed[i])
            memcpy(memory + (upload->addresses[i] - upload->addresses[first]),
                   (const void *)(uintptr_t)upload->srcs[i], upload->sizes[i]);
}

static void release_part(void *unused, cupool_ptr ptr, uint64_t bytes) {
    (void)unused;
    staging_release_part(ptr, bytes);
}

static StagingCursor swap_cursor(Scope *scope, StagingCursor cursor) {
    lock_take(&scope->stream->lock);
    StagingCursor old = scope->cursor;
    scope->cursor = cursor;
    lock_drop(&scope->stream->lock);
    return old;
}

/* Takes the scope's cursor, or a new one if that has too little room. The result's loan is 0 if
 * there is no staging memory. */
static StagingCursor take_cursor(Call *call, uint64_t bytes) {
    StagingCursor cursor = swap_cursor(call->scope, (StagingCursor){0});
    if (cursor.left >= bytes)
        return cursor;
    buffer_release_own(call, cursor.loan);
    cursor = (StagingCursor){.left = round_up(bytes, PART_BYTES)};
    cursor.next = staging_acquire_part(call->stream->device, cursor.left);
    if (cursor.next &&
        !buffer_wrap(call, (uintptr_t)cursor.next, cursor.left, false,
                     &(cupool_buffer_wrap_options){.release = release_part}, &cursor.loan))
        staging_release_part((uintptr_t)cursor.next, cursor.left);
    return cursor;
}

static bool send_from_cursor(Call *call, const PointerInfo *to, StagingCursor cursor,
                             uint64_t bytes) {
    Copy copy = copy_of_range(0, (uintptr_t)cursor.next, bytes);
    copy.to = *to;
    copy.from.memory = CUPOOL_MEMORY_PINNED;
    bool ok = pointer_order(call, to, bytes, false) && transfer_enqueue(call, &copy);
    cursor.next += round_up(bytes, CACHE_LINE);
    cursor.left -= round_up(bytes, CACHE_LINE);
    /* A scope may live long, so it keeps the cursor only if that is the smallest size of part. */
    buffer_release_own(call,
                       bytes < PART_BYTES ? swap_cursor(call->scope, cursor).loan : cursor.loan);
    return ok;
}

/* Uploads the packed members from first up to end in one transfer, which also overwrites whatever
 * lies between them. */
static bool send(Call *call, const Upload *upload, uint64_t first, uint64_t end) {
    uint64_t dst = upload->addresses[first];
    uint64_t bytes = upload->addresses[end - 1] + upload->sizes[end - 1] - dst;
    PointerInfo to;
    if (!pointer_find(call, dst, bytes, &to))
        return false;
    StagingCursor cursor = call->stream->native && !pointer_is_pageable(&to)
                               ? take_cursor(call, bytes)
                               : (StagingCursor){0};
    if (cursor.loan) {
        pack(upload, first, end, cursor.next);
        return send_from_cursor(call, &to, cursor, bytes);
    }
    if (call->status)
        return false;
    char *memory = calloc(1, bytes);
    if (!memory)
        return FAIL_NO_RECORD(call);
    pack(upload, first, end, memory);
    bool ok = copy_range(call, dst, (uintptr_t)memory, bytes, 0);
    free(memory);
    return ok;
}

/* Uploads the packed members, and then the others. The order matters, since a packed transfer
 * overwrites any other member that lies within it. */
static bool send_all(Call *call, const Upload *upload, uint64_t count) {
    /* If the CPU can touch the members, a transfer must not cover one that is not packed: the CPU
     * might write that member before the transfer lands on it. */
    const Scope *scope = call->scope;
    bool may_cover = !scope->pool->provider.host_visible &&
                     (!scope->workspace.buffer || scope->workspace.rewinds);
    for (uint64_t first = 0, end; first < count; first = end) {
        end = first + 1;
        if (!upload->packed[first])
            continue;
        uint64_t limit = upload->addresses[first] + BURST_BYTES;
        for (uint64_t i = end; i < count && upload->addresses[i] + upload->sizes[i] <= limit; i++) {
            if (upload->packed[i])
                end = i + 1;
            else if (upload->sizes[i] && !may_cover)
                break;
        }
        if (!send(call, upload, first, end))
            return false;
    }
    for (uint64_t i = 0; i < count; i++)
        if (!upload->packed[i] && upload->srcs[i] && upload->sizes[i] &&
            !copy_range(call, upload->addresses[i], upload->srcs[i], upload->sizes[i], 0))
            return false;
    return true;
}

bool scope_upload(Call *call, const uint64_t *srcs, const uint64_t *sizes, uint64_t count,
                  uint64_t *addresses) {
    bool *packed = calloc(count, sizeof *packed);
    if (!packed)
        return FAIL_NO_RECORD(call);
    HostRegions host = {0};
    for (uint64_t i = 0; i < count && !call->status; i++)
        if (srcs[i] && sizes[i] && !check_source(call, host, srcs[i], sizes[i], &packed[i]) &&
            count > 1)
            call_add_context(call, "range %" PRIu64, i);
    /* Allocating may run a callback that pauses a pool. Each copy checks its source again. */
    gates_leave(call);
    if (!call->status && scope_add(call, sizes, count, addresses) &&
        !send_all(call, &(Upload){srcs, sizes, addresses, packed}, count)) {
        for (uint64_t i = count; i-- > 0;) {
            if (addresses[i])
                scope_free(call, addresses[i]);
            addresses[i] = 0;
        }
    }
    free(packed);
    return !call->status;
}
