/* Buffers: views, adopting a raw block, and detaching. */
#include "model.h"

Handle *buffer_add(cupool_buffer value, Block *block, uint64_t offset, uint64_t bytes) {
    Handle *handle = handle_add(BUFFER, value, block);
    handle->offset = offset;
    handle->bytes = bytes;
    return handle;
}

/* Of two releases at once, either may be the one that frees. */
void buffer_drop_holder(Block *block) {
    pool_visit(block->pool);
    hold(&block->leaving);
    if (--block->holders)
        return;
    contents_last_use(block);
    block_end(block);
    if (block->promise)
        block->promise->due = true;
}

void act_release_buffer(void) {
    Handle *handle = set_pick(&model.handles[BUFFER], handle_may_go, NULL);
    if (!handle)
        return;
    const Handle *stream = one_in(4) ? stream_pick_for(handle->block) : NULL;
    if (!stream) {
        handle_release(handle);
        return;
    }
    handle_forget(handle);
    OK(cupool_buffer_release_on, handle->value, stream->value);
}

void act_view(void) {
    const Handle *handle = has_room(BUFFER) ? handle_to(BUFFER, NULL) : NULL;
    cupool_buffer view;
    if (!handle)
        return;
    uint64_t offset = one_in(2) ? 0 : below((uint32_t)handle->bytes + 1);
    uint64_t most = handle->bytes - offset;
    uint64_t bytes = one_in(2) ? most : below((uint32_t)most + 1);
    if (one_in(8))
        REFUSED(OUT_OF_BOUNDS, cupool_buffer_view, handle->value, offset, most + 1, &view);
    OK(cupool_buffer_view, handle->value, offset, bytes, &view);
    buffer_add(view, handle->block, handle->offset + offset, bytes);
}

void act_adopt_block(void) {
    Block *block = has_room(BUFFER) ? block_claim(block_is_raw, NULL) : NULL;
    const Handle *stream = block ? stream_pick_for(block) : NULL;
    cupool_buffer buffer;
    if (!stream)
        return;
    uint64_t bytes = one_in(4) ? below((uint32_t)block->bytes + 1) : block->bytes;
    cupool_status status =
        CALL(cupool_buffer_wrap, block->ptr, bytes, stream->value, CUPOOL_OWNED, &buffer);
    STATUS(status,
           status && mark_may_be_refused(block, stream->stream) ? CUPOOL_ERROR_CAPTURE : CUPOOL_OK);
    if (status)
        return;
    block->owner = OWNER_BUFFER;
    buffer_add(buffer, block, 0, bytes);
}

/* A step that holds another handle to the block might be about to add one. */
static bool may_be_judged(const void *item, const void *unused) {
    const Handle *handle = item;
    const Block *block = handle->block;
    (void)unused;
    return !handle->pins && !block->pins && !block->leaving && (block->pool || !block->graph);
}

void act_detach(void) {
    Handle *handle = set_pick(&model.handles[BUFFER], may_be_judged, NULL);
    cupool_ptr ptr;
    if (!handle)
        return;
    Block *block = handle->block;
    hold(&block->pins);
    hold(&block->claimed);
    if (block->promise || handle->offset || block->holders > 1) {
        hold(&handle->pins);
        if (block->promise || handle->offset || model.threads == 1)
            REFUSED(OWNERSHIP, cupool_buffer_detach, handle->value, &ptr);
        return;
    }
    set_remove(&model.handles[BUFFER], handle);
    OK(cupool_buffer_detach, handle->value, &ptr);
    EQUAL(ptr, block->ptr);
    model.stale[BUFFER] = handle->value;
    block->holders = 0;
    block->owner = block->pool ? OWNER_RAW : OWNER_CALLER;
    if (!block->pool)
        block->home = NULL;
}

void act_ask_buffer(void) {
    bool alone = has_room(STREAM) && one_in(2) && be_alone();
    const Handle *handle = handle_to(BUFFER, NULL);
    cupool_ptr ptr;
    uint64_t bytes;
    cupool_stream stream;
    void *native;
    if (!handle)
        return;
    OK(cupool_buffer_get_range, handle->value, &ptr, &bytes);
    EQUAL(ptr, handle->block->ptr + handle->offset);
    EQUAL(bytes, handle->bytes);
    if (!alone)
        return;
    Stream *home = handle->block->home;
    bool exists = home->handles || home->kind != STREAM_BORROWED;
    WANT(exists ? CUPOOL_OK : CUPOOL_ERROR_OWNERSHIP, cupool_buffer_get_stream, handle->value,
         &stream);
    if (!exists)
        return;
    handle_add(STREAM, stream, home);
    OK(cupool_stream_get_native, stream, &native);
    CHECK(native == home->native);
}
