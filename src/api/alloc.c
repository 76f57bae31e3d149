/* Entry points that allocate, and cupool_free. The common ones first try a fast path under one
 * stream's lock. It reports no errors: whenever it declines, the slow path starts again. */
#include "alloc/alloc.h"
#include "api/abi.h"
#include "core/address_map.h"
#include "core/block.h"
#include "core/guard.h"
#include "core/tracer.h"
#include "feature/buffer.h"
#include "feature/buffer_wrap.h"
#include "free/drain.h"
#include "free/free.h"
#include "free/stream_use.h"

#include <inttypes.h>

/* ---- Allocating ---- */

/* Reads the options, and returns whether to go on and allocate. The slow path may wait, so with
 * CUPOOL_ALLOC_TRY this returns false and does not fail the call. */
static bool read_request(Call *call, const cupool_alloc_options *options, AllocRequest *request) {
    cupool_alloc_options settings = {0};
    if (!read_options(call, options, &settings, sizeof settings) ||
        !check_flags(call, settings.flags, CUPOOL_ALLOC_TRY) ||
        !check_name(call, settings.tag, "block's tag") ||
        !check_name(call, settings.source, "block's source"))
        return false;
    if (settings.alignment > HEAP_MAX_ALIGN || (settings.alignment & (settings.alignment - 1)))
        return FAIL(call, INVALID_ARGUMENT,
                    "the alignment is %" PRIu64 "; pass a power of two up to 2 MiB, or 0",
                    settings.alignment);
    if (settings.address && !settings.graph_heap)
        return FAIL(
            call, INVALID_ARGUMENT,
            "only a graph heap can allocate at an address; name one, or leave the address 0");
    if (settings.address & (max_u64(settings.alignment, HEAP_UNIT) - 1))
        return FAIL(call, INVALID_ARGUMENT,
                    "the address %#" PRIx64 " lacks the alignment; pass one that a block has had",
                    settings.address);
    request->address = settings.address;
    request->alignment = settings.alignment;
    request->label = (Label){settings.tag, settings.source};
    return !(settings.flags & CUPOOL_ALLOC_TRY) &&
           (!settings.graph_heap || use_graph_heap(call, settings.graph_heap));
}

/* The pool's arena on the call's stream, with a ref added. An existing arena keeps its pool alive,
 * so the call then needs no user on the pool, and avoids registry_lock. */
static Arena *use_arena(Call *call, cupool_pool pool) {
    Arena *arena = arena_join(call->stream, handle_peek(pool, KIND_POOL));
    if (arena || !use_pool(call, pool))
        return arena;
    return check_same_device(call) ? arena_open(call, call->pool, NULL) : NULL;
}

/* Gives the caller a new block's address or buffer. The block may be null. */
static void hand_out_and_unlock(Call *call, Stream *stream, Block *block, uint64_t *out) {
    if (block && block->state == BLOCK_BUFFER) {
        buffer_begin_and_unlock(call, block, out);
        return;
    }
    if (block)
        *out = block_address(block);
    lock_drop(&stream->lock);
}

static NOINLINE cupool_status alloc_slow(const char *name, cupool_pool pool, uint64_t bytes,
                                         cupool_stream stream, const cupool_alloc_options *options,
                                         BlockState state, uint64_t *out, const void *caller) {
    BEGIN_CALL(call, name);
    call->caller = caller;
    AllocRequest request = {.bytes = bytes, .state = state};
    Arena *arena = NULL;
    if (RESULT(call, out) && (!options || read_request(call, options, &request)) &&
        use_stream(call, stream))
        arena = use_arena(call, pool);
    if (!arena)
        return call_end(call);

    Block *block = NULL;
    if (stream_ready(call) && bytes)
        block = alloc_and_lock(call, arena, request);
    else if (!call->status && state == BLOCK_BUFFER)
        buffer_wrap(call, 0, 0, true, &(cupool_buffer_wrap_options){0}, out);
    if (!block)
        lock_take(&call->stream->lock);
    arena_drop_ref(call, arena);
    hand_out_and_unlock(call, call->stream, block, out);
    return call_end(call);
}

static inline bool alloc_fast(cupool_pool pool, uint64_t bytes, cupool_stream handle,
                              BlockState state, uint64_t *out) {
    Slot *slot = process_is_running() && !tracer_is_on() && out
                     ? handle_try_lock(handle, KIND_STREAM)
                     : NULL;
    if (UNLIKELY(!slot))
        return false;
    Stream *stream = slot_object(slot);
    Arena *arena = arena_find(stream, handle_peek(pool, KIND_POOL));
    if (UNLIKELY(arena && (arena->pool->has_no_fast_path ||
                           atomic_load_explicit(&arena->pool->paused, memory_order_relaxed))))
        arena = NULL;
    Block *block = NULL;
    if (LIKELY(arena && (state == BLOCK_RAW || stream->unused_slots)))
        block = alloc_try(stream, arena, bytes, state);
    if (LIKELY(block))
        *out = state == BLOCK_RAW ? block_address(block)
                                  : buffer_issue(stream, block, block_address(block), bytes);
    lock_drop(&stream->lock);
    return block != NULL;
}

FLATTEN cupool_status cupool_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                   cupool_ptr *out) {
    if (LIKELY(alloc_fast(pool, bytes, stream, BLOCK_RAW, out)))
        return CUPOOL_OK;
    return alloc_slow(__func__, pool, bytes, stream, NULL, BLOCK_RAW, out, CALLER());
}

FLATTEN cupool_status cupool_buffer_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                          cupool_buffer *out) {
    if (LIKELY(alloc_fast(pool, bytes, stream, BLOCK_BUFFER, out)))
        return CUPOOL_OK;
    return alloc_slow(__func__, pool, bytes, stream, NULL, BLOCK_BUFFER, out, CALLER());
}

static inline bool is_plain_try(const cupool_alloc_options *options) {
    return options && options->struct_size == sizeof *options &&
           options->flags == CUPOOL_ALLOC_TRY && !options->alignment && !options->tag &&
           !options->source && !options->graph_heap && !options->address;
}

FLATTEN cupool_status cupool_alloc_ex(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                      const cupool_alloc_options *options, cupool_ptr *out) {
    if (is_plain_try(options) && alloc_fast(pool, bytes, stream, BLOCK_RAW, out))
        return CUPOOL_OK;
    return alloc_slow(__func__, pool, bytes, stream, options, BLOCK_RAW, out, CALLER());
}

FLATTEN cupool_status cupool_buffer_alloc_ex(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                             const cupool_alloc_options *options,
                                             cupool_buffer *out) {
    if (is_plain_try(options) && alloc_fast(pool, bytes, stream, BLOCK_BUFFER, out))
        return CUPOOL_OK;
    return alloc_slow(__func__, pool, bytes, stream, options, BLOCK_BUFFER, out, CALLER());
}

/* ---- Freeing ---- */

static bool may_free(Call *call, const Block *block, cupool_ptr ptr) {
    if (block->state == BLOCK_BUFFER)
        return FAIL(call, OWNERSHIP,
                    "a buffer owns %#" PRIx64 "; release the buffer, or detach it first", ptr);
    return block_check_unscoped(call, block, ptr) &&
           block_check_start(call, block, ptr, "free its start");
}

static NOINLINE cupool_status free_slow(cupool_ptr ptr, cupool_stream stream, const void *caller) {
    if (!ptr || process_state == PROCESS_EXITING || os_is_ending() || handle_is_cut_off(stream)) {
        forget_noted_source();
        return CUPOOL_OK;
    }
    BEGIN_CALL(call, "cupool_free");
    call->caller = caller;
    call->is_release = !stream;
    Block *block = !stream || use_stream_to_free(call, stream) ? block_lock(call, ptr) : NULL;
    if (block) {
        Stream *home = block_stream(block);
        bool cut_off = home->native && !process_is_running();
        if (!cut_off && may_free(call, block, ptr) && (!stream || stream_use_record(call, block)))
            block_free_and_unlock(call, block);
        else
            lock_drop(&home->lock);
    }
    return call_end(call);
}

static NOINLINE Segment *segment_lock_slowly(cupool_ptr ptr) {
    return segment_lock(ptr);
}

FLATTEN cupool_status cupool_free(cupool_ptr ptr, cupool_stream stream) {
    Segment *segment = process_is_running() ? segment_lock_by_hint(ptr) : NULL;
    if (UNLIKELY(!segment) && ptr && process_is_running())
        segment = segment_lock_slowly(ptr);
    if (LIKELY(segment)) {
        Stream *home = segment->stream;
        Block *block = layout_block_at(&segment->layout, ptr);
        bool done = block && block->state == BLOCK_RAW &&
                    (!stream || names_plain_home(stream, home)) &&
                    block_try_free(block, stream != 0);
        lock_drop(&home->lock);
        if (LIKELY(done)) {
            forget_noted_source();
            return CUPOOL_OK;
        }
    }
    return free_slow(ptr, stream, CALLER());
}
