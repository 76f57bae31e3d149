#include "feature/scope.h"

#include "alloc/alloc.h"
#include "base/text.h"
#include "core/address_map.h"
#include "core/guard.h"
#include "core/pool.h"
#include "core/segment.h"
#include "feature/buffer.h"
#include "free/free.h"
#include "free/stream_use.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Opening and closing ---- */

Scope *scope_create(Call *call, const cupool_scope_options *options) {
    Scope *scope = call_alloc(call, sizeof *scope);
    if (!scope)
        return NULL;
    text_copy(scope->name, sizeof scope->name, options->name ? options->name : "unnamed");
    if (options->workspace && !workspace_take(call, &scope->workspace, options->workspace)) {
        buffer_release_own(call, scope->workspace.buffer);
        os_record_free(scope);
        return NULL;
    }
    scope->overflows = !options->workspace || (options->flags & CUPOOL_SCOPE_OVERFLOW_TO_POOL);
    scope->named = options->name != NULL;
    scope->users = 1;
    /* The scope takes over the users that the call holds on the pool and the stream. */
    scope->pool = call->pool;
    scope->stream = call->stream;
    call->pool = NULL;
    call->stream = NULL;
    return scope;
}

void scope_drop_user(Call *call, Scope *scope) {
    Stream *stream = scope->stream;
    lock_take(&stream->lock);
    bool last = --scope->users == 0;
    while (last && scope->block_count) {
        block_free_and_unlock(call, scope->blocks[--scope->block_count]);
        lock_take(&stream->lock);
    }
    lock_drop(&stream->lock);
    if (!last)
        return;
    buffer_release_own(call, scope->workspace.buffer);
    buffer_release_own(call, scope->cursor.loan);
    stream_drop_user(call, stream);
    pool_drop_user(call, scope->pool);
    free((void *)scope->blocks);
    free(scope->pieces);
    os_record_free(scope);
}

/* ---- Adding members ---- */

/* Grows an array to hold count items, and returns it. On failure it returns null, and the old array
 * is still valid. */
static void *with_room(void *items, size_t *room, uint64_t count, size_t item_bytes) {
    if (items && count <= *room)
        return items;
    size_t more = max_u64(max_u64(count, 2 * *room), 16);
    void *larger = count < UINT32_MAX ? realloc(items, more * item_bytes) : NULL;
    if (larger)
        *room = more;
    return larger;
}

/* These three need the stream's lock. */

/* Makes room for one more block and that many more pieces, or fails the call. */
static bool reserve(Call *call, Scope *scope, uint64_t pieces) {
    Block **blocks = with_room((void *)scope->blocks, &scope->block_room, scope->block_count + 1,
                               sizeof(Block *));
    if (blocks)
        scope->blocks = blocks;
    Piece *larger =
        with_room(scope->pieces, &scope->piece_room, scope->piece_count + pieces, sizeof *larger);
    if (larger)
        scope->pieces = larger;
    return (blocks && larger) || FAIL_NO_RECORD(call);
}

/* Places members one after another from an address, in a block or else in the workspace. Each is
 * recorded as a piece, unless it has the block to itself. */
static void lay_out(Scope *scope, Block *batch, uint64_t address, const uint64_t *sizes,
                    uint64_t count, uint64_t *addresses) {
    for (uint64_t i = 0; i < count; i++) {
        addresses[i] = sizes[i] ? address : 0;
        if (sizes[i] && (!batch || batch->state == BLOCK_BATCH))
            scope->pieces[scope->piece_count++] = (Piece){address, sizes[i], batch};
        address += round_up(sizes[i], MEMBER_ALIGN);
    }
}

static void remove_block(Scope *scope, const Block *block) {
    Block *last = scope->blocks[--scope->block_count];
    last->scope_index = block->scope_index;
    scope->blocks[last->scope_index] = last;
}

/* Under the stream's lock: the end of the workspace's last live member. */
static uint64_t lowest_top(const Scope *scope) {
    const Piece *end = scope->pieces + scope->piece_count;
    while (end > scope->pieces && end[-1].batch)
        end--;
    return end == scope->pieces ? scope->workspace.start
                                : min_u64(round_up(end[-1].address + end[-1].bytes, MEMBER_ALIGN),
                                          scope->workspace.end);
}

/* Moves the workspace's top back over freed members. Other streams may still be using them, so this
 * stream first waits for those. The caller holds the stream's lock, which is dropped meanwhile. */
static void rewind_workspace(Call *call, Scope *scope) {
    uint64_t top = scope->workspace.top;
    uint64_t lowest = lowest_top(scope);
    if (!scope->workspace.rewinds || lowest == top)
        return;
    lock_drop(&scope->stream->lock);
    bool ordered = workspace_follow(call, &scope->workspace);
    lock_take(&scope->stream->lock);
    if (ordered && scope->workspace.top == top)
        scope->workspace.top = lowest;
}

bool scope_add(Call *call, const uint64_t *sizes, uint64_t count, uint64_t *addresses) {
    Scope *scope = call->scope;
    Lock *lock = &scope->stream->lock;
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (sizes[i] > INT64_MAX - bytes)
            return FAIL(call, OVERFLOW,
                        "%" PRIu64 " more bytes would wrap; check for a negative size", sizes[i]);
        if (sizes[i])
            bytes = min_u64(round_up(bytes, MEMBER_ALIGN) + sizes[i], INT64_MAX);
    }

    if (!workspace_check_running(call, &scope->workspace))
        return false;
    lock_take(lock);
    if (scope->workspace.buffer)
        rewind_workspace(call, scope);
    uint64_t left = scope->workspace.end - scope->workspace.top;
    if (!call->status && bytes <= left && reserve(call, scope, count)) {
        lay_out(scope, NULL, scope->workspace.top, sizes, count, addresses);
        scope->workspace.top =
            min_u64(round_up(scope->workspace.top + bytes, MEMBER_ALIGN), scope->workspace.end);
    }
    lock_drop(lock);
    if (call->status || bytes <= left)
        return !call->status;
    if (!scope->overflows)
        return FAIL(call, OUT_OF_MEMORY,
                    "its workspace has no room for %" PRIu64 " bytes, with %" PRIu64 " of %" PRIu64
                    " left; give a larger one, or set CUPOOL_SCOPE_OVERFLOW_TO_POOL",
                    bytes, left, scope->workspace.end - scope->workspace.start);

    /* A pressure callback that frees a block would note another line. */
    char source[NAME_BYTES] = "";
    if (scope->pool->checker)
        memcpy(source, noted_source, sizeof source);
    AllocRequest request = {.bytes = bytes,
                            .state = count > 1 ? BLOCK_BATCH : BLOCK_MEMBER,
                            .label = {scope->named ? scope->name : NULL, *source ? source : NULL}};
    Block *block = alloc_from_pool_and_lock(call, scope->pool, request);
    if (!block)
        return false;
    if (!reserve(call, scope, count)) {
        block_free_and_unlock(call, block);
        return false;
    }
    block->scope_index = (uint32_t)scope->block_count;
    scope->blocks[scope->block_count++] = block;
    lay_out(scope, block, block_address(block), sizes, count, addresses);
    lock_drop(lock);
    return true;
}

/* ---- Removing members ---- */

/* Finds a member that is a whole block, and returns it with the stream locked. Otherwise returns
 * null. */
static Block *find_block_and_lock(const Scope *scope, uint64_t address) {
    Segment *segment = segment_lock(address);
    Block *block =
        segment && segment->stream == scope->stream ? segment_find(segment, address) : NULL;
    if (block && block->state == BLOCK_MEMBER && block_address(block) == address &&
        block->scope_index < scope->block_count && scope->blocks[block->scope_index] == block)
        return block;
    if (segment)
        lock_drop(&segment->stream->lock);
    return NULL;
}

/* Finds a member that is a piece, and returns it with the stream locked. Otherwise fails the
 * call. */
static Piece *find_piece_and_lock(Call *call, const Scope *scope, uint64_t address) {
    lock_take(&scope->stream->lock);
    for (size_t i = scope->piece_count; i-- > 0;)
        if (scope->pieces[i].address == address)
            return &scope->pieces[i];
    lock_drop(&scope->stream->lock);
    return FAIL_NULL(call, INVALID_POINTER,
                     "%#" PRIx64
                     " is not the start of a member; it was already freed or moved out, or is "
                     "another's",
                     address);
}

/* If this was the last piece of a batch, returns the batch's block. A batch's pieces are adjacent
 * in the array, so only the two neighbours need checking. */
static Block *remove_piece(Scope *scope, Piece *piece) {
    Block *batch = piece->batch;
    const Piece *end = scope->pieces + --scope->piece_count;
    memmove(piece, piece + 1, (size_t)(end - piece) * sizeof *piece);
    bool last = !(piece < end && piece->batch == batch) &&
                !(piece > scope->pieces && piece[-1].batch == batch);
    return last ? batch : NULL;
}

void scope_free(Call *call, uint64_t address) {
    Scope *scope = call->scope;
    Block *block = find_block_and_lock(scope, address);
    Piece *piece = block ? NULL : find_piece_and_lock(call, scope, address);
    if (!block && !piece)
        return;
    Block *holder = block ? block : piece->batch;
    bool ok = !holder || stream_use_record(call, holder);
    if (ok && piece)
        block = remove_piece(scope, piece);
    if (ok && block) {
        remove_block(scope, block);
        block_free_and_unlock(call, block);
    } else {
        lock_drop(&scope->stream->lock);
    }
}

void scope_detach(Call *call, uint64_t address) {
    Scope *scope = call->scope;
    Block *block = find_block_and_lock(scope, address);
    if (!block && !find_piece_and_lock(call, scope, address))
        return;
    if (block) {
        remove_block(scope, block);
        block->state = BLOCK_RAW;
    } else {
        call_fail(call, CUPOOL_ERROR_OWNERSHIP,
                  "%#" PRIx64 " is part of a workspace or a batch; copy it into a block of its own",
                  address);
    }
    lock_drop(&scope->stream->lock);
}
