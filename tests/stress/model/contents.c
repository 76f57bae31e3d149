/* What blocks hold: writing patterns, and checking them in stream order. */
#include "model.h"

Pattern pattern_new(void) {
    return (Pattern){below(INT32_MAX) * 3, below(INT32_MAX) * 2 + 1, 0};
}

Run run_part(Run run, uint64_t skip, uint64_t bytes) {
    run.offset += skip;
    run.pattern.phase += (uint32_t)skip;
    run.bytes = bytes;
    return run;
}

Run run_pick(const Block *block) {
    Run run = block->runs[below(block->run_count)];
    uint64_t skip = one_in(2) ? 0 : below((uint32_t)run.bytes);
    uint64_t most = run.bytes - skip;
    return run_part(run, skip, one_in(2) ? most : 1 + below((uint32_t)most));
}

/* With too many runs, the model forgets some. */
void run_note(Block *block, Run run) {
    Run kept[RUNS + 2] = {run};
    unsigned count = 1;
    uint64_t end = run.offset + run.bytes;
    for (unsigned i = 0; i < block->run_count; i++) {
        Run old = block->runs[i];
        uint64_t skip = end > old.offset ? end - old.offset : 0;
        if (old.offset < run.offset)
            kept[count++] = run_part(old, 0, lesser(old.bytes, run.offset - old.offset));
        if (skip < old.bytes)
            kept[count++] = run_part(old, skip, old.bytes - skip);
    }
    block->run_count = (unsigned)lesser(count, RUNS);
    memcpy(block->runs, kept, block->run_count * sizeof *kept);
}

bool cpu_reaches(const Block *block) {
    return block->memory != CUPOOL_MEMORY_DEVICE && !(block->spilled && block->device->context);
}

bool kernel_reaches(const Block *block, const Stream *stream) {
    return stream->native && block->memory != CUPOOL_MEMORY_HOST &&
           (block->memory != CUPOOL_MEMORY_DEVICE || block->device == stream->device);
}

bool mark_may_be_refused(const Block *block, const Stream *stream) {
    const Stream *home = block_whole(block)->home;
    return home && home != stream &&
           (home->capturing || (home->kind == STREAM_BORROWED && home->device->captures));
}

static void paint(Block *block, Stream *stream, uint64_t offset, uint64_t bytes) {
    Run run = {offset, bytes, pattern_new()};
    if (stream)
        gpu_launch(stream->device, stream->native, block->ptr, run, 0);
    else
        pattern_paint(bytes_at(block->ptr + offset), bytes, run.pattern);
    run_note(block, run);
}

/* Of a large block, only the ends. */
void contents_paint(Block *block, Stream *stream) {
    uint64_t bytes = lesser(block->bytes, model.window);
    uint64_t rest = lesser(block->bytes - bytes, KIB);
    order_for(stream, block, true);
    paint(block, stream, 0, bytes);
    if (rest)
        paint(block, stream, block->bytes - rest, rest);
    use_note(block, stream, true);
}

void contents_check(Block *block, Stream *stream) {
    if (!block->run_count)
        return;
    order_for(stream, block, false);
    for (const Run *run = block->runs; run < block->runs + block->run_count; run++) {
        if (stream)
            gpu_launch(stream->device, stream->native, block->ptr, *run, block->serial);
        else if (!pattern_holds(bytes_at(block->ptr + run->offset), run->bytes, run->pattern))
            FAIL("the CPU found the wrong bytes in block %" PRIu32, block->serial);
    }
    use_note(block, stream, false);
}

void contents_first_use(Block *block, Stream *stream) {
    bool by_kernel = stream_is_open(stream) && kernel_reaches(block, stream);
    if (one_in(4))
        return;
    if (cpu_reaches(block) && (!by_kernel || one_in(2)))
        contents_paint(block, NULL);
    else if (by_kernel)
        contents_paint(block, stream);
}

void contents_last_use(Block *block) {
    Stream *home = block->home;
    if (!block_is_usable(block, NULL) || one_in(4) || block->device->lost ||
        block_whole(block)->home->device->lost || home->device->lost)
        return;
    if (home->handles && stream_is_open(home) && kernel_reaches(block, home))
        contents_check(block, home);
    else if (cpu_reaches(block) && (!block->use_count || one_in(4)))
        contents_check(block, NULL);
}

/* ---- Actions ---- */

static cupool_status mark_buffer(cupool_buffer buffer, cupool_stream stream, uint32_t flags) {
    return flags || one_in(4) ? CALL(cupool_buffer_mark_used_ex, buffer, stream, flags)
                              : CALL(cupool_buffer_mark_used, buffer, stream);
}

static cupool_status mark_pointer(cupool_ptr ptr, cupool_stream stream, uint32_t flags) {
    return flags || one_in(4) ? CALL(cupool_pointer_mark_used_ex, ptr, stream, flags)
                              : CALL(cupool_pointer_mark_used, ptr, stream);
}

static cupool_status mark_through_a_loan(const Block *block, const Handle *stream, uint32_t flags) {
    cupool_buffer_wrap_options options = {.struct_size = sizeof options};
    Promise *promise = one_in(2) ? promise_new(NULL, block->ptr, block->bytes) : NULL;
    cupool_buffer loan;
    options.release = promise ? promise_keep : NULL;
    options.user_data = promise;
    OK(cupool_buffer_wrap_ex, block->ptr, block->bytes, stream->value, CUPOOL_BORROWED, &options,
       &loan);
    cupool_status status = mark_buffer(loan, stream->value, flags);
    if (promise)
        promise->due = true;
    OK(cupool_release, loan);
    return status;
}

/* False if a capture stood in the way, which none can of an ordered mark. */
static bool mark(const Block *block, const Handle *stream, bool claimed) {
    const Handle *buffer = block->owner == OWNER_BUFFER ? handle_to(BUFFER, block) : NULL;
    cupool_status status;
    if (!block->home)
        return true;
    bool ordered = one_in(4) && order_after_allocation(stream->stream, block);
    uint32_t flags = ordered ? CUPOOL_MARK_ORDERED : 0;
    if (buffer && (block->loaned || one_in(2)))
        status = mark_buffer(buffer->value, stream->value, flags);
    else if (claimed && one_in(8))
        status = mark_through_a_loan(block, stream, flags);
    else
        status = mark_pointer(block->ptr + below((uint32_t)block->bytes), stream->value, flags);
    STATUS(status, status && !ordered && mark_may_be_refused(block, stream->stream)
                       ? CUPOOL_ERROR_CAPTURE
                       : CUPOOL_OK);
    return !status;
}

static bool may_be_marked(const void *item, const void *unused) {
    const Block *block = item;
    return block_is_usable(item, unused) && block->home && !block->claimed;
}

/* It claims nothing, so other threads may be using the block. */
void act_mark(void) {
    Block *block = set_pick(&model.blocks, may_be_marked, NULL);
    const Handle *stream = block ? stream_pick_for(block) : NULL;
    if (!stream)
        return;
    hold(&block->pins);
    mark(block, stream, false);
}

void act_run_kernel(void) {
    Block *block = block_claim(block_is_usable, NULL);
    const Handle *handle = block ? stream_pick_for(block) : NULL;
    if (!handle || !kernel_reaches(block, handle->stream))
        return;
    Stream *stream = handle->stream;
    if (stream != block->home && !mark(block, handle, true))
        return;
    contents_check(block, stream);
    if (!block->run_count || one_in(2))
        contents_paint(block, stream);
}

void act_touch(void) {
    Block *block = block_claim(block_is_usable, NULL);
    if (!block || !cpu_reaches(block))
        return;
    contents_check(block, NULL);
    if (one_in(2))
        contents_paint(block, NULL);
}
