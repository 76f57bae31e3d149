/* Scopes, their batches and their workspaces. */
#include "model.h"

#define MAX_IN_BATCH 4

static bool is_member(const void *item, const void *scope) {
    const Block *block = item;
    return block->owner == OWNER_SCOPE && block->scope == scope;
}

static bool is_busy_member(const void *block, const void *scope) {
    return is_member(block, scope) && ((const Block *)block)->pins;
}

static bool is_idle_member(const void *block, const void *scope) {
    return is_member(block, scope) && !((const Block *)block)->pins;
}

static bool is_part_of(const void *block, const void *parent) {
    return ((const Block *)block)->parent == parent;
}

static void member_end(Block *member) {
    Block *parent = member->parent;
    pool_visit(member->scope->pool);
    contents_last_use(member);
    block_end(member);
    if (!parent)
        return;
    for (unsigned i = 0; i < member->use_count; i++)
        use_add(parent, member->uses[i]);
    if (parent->owner == OWNER_BATCH && !set_pick(&model.blocks, is_part_of, parent))
        block_end(parent);
}

bool scope_may_go(const Scope *scope) {
    return scope->handles > 1 || !set_pick(&model.blocks, is_busy_member, scope);
}

void scope_drop_handle(Scope *scope) {
    Block *workspace = scope->workspace;
    pool_visit(scope->pool);
    if (workspace) {
        pool_visit(workspace->pool);
        hold(&workspace->leaving);
    }
    if (--scope->handles)
        return;
    unsigned kept = holds();
    for (Block *member; (member = set_pick(&model.blocks, is_member, scope)); let_go(kept))
        member_end(member);
    if (workspace) {
        workspace->lent = false;
        buffer_drop_holder(workspace);
    }
    stream_drop_handle(scope->stream);
}

static bool may_be_workspace(const void *item, const void *argument) {
    const Block *block = ((const Handle *)item)->block;
    const Stream *stream = argument;
    return block_is_usable(block, NULL) && !block->pins && !block->loaned &&
           (block->home->device == stream->device || (stream->native && cpu_reaches(block)));
}

/* cupool orders the scope after the block's other users, of which it knows by their marks. */
static void lend(Scope *scope, const Handle *buffer) {
    Block *block = scope->workspace = buffer->block;
    block->lent = true;
    block->holders++;
    block->run_count = 0;
    scope->end = block->ptr + buffer->offset + buffer->bytes;
    scope->start = scope->top = lesser(round_up(block->ptr + buffer->offset, 256), scope->end);
}

void act_make_scope(void) {
    const Handle *pool = has_room(SCOPE) ? pool_pick(NULL) : NULL;
    const Handle *stream = pool ? stream_pick(pool->pool->device) : NULL;
    cupool_scope value;
    if (!stream)
        return;
    const Handle *buffer =
        !model.captures && one_in(2) ? handle_pick(BUFFER, may_be_workspace, stream->stream) : NULL;
    cupool_scope_options options = {.struct_size = sizeof options,
                                    .flags = below(2),
                                    .name = label_pick(),
                                    .workspace = buffer ? buffer->value : 0};
    if (buffer) {
        hold(&buffer->block->pins);
        hold(&buffer->block->claimed);
        if (buffer->block->run_count)
            copy_from(buffer->block);
        for (unsigned i = 0; i < buffer->block->use_count; i++)
            if (buffer->block->uses[i].unmarked)
                order_after(NULL, buffer->block->uses[i].moment);
        SAY("    block %" PRIu32 " is the workspace", buffer->block->serial);
    }
    OK(cupool_scope_create, pool->value, stream->value, &options, &value);
    Scope *scope = record_new(sizeof *scope);
    *scope = (Scope){.pool = pool->pool,
                     .stream = stream->stream,
                     .overflows = !buffer || options.flags,
                     .name = options.name};
    scope->stream->handles++;
    if (buffer)
        lend(scope, buffer);
    handle_add(SCOPE, value, scope);
    if (buffer)
        act_add_members();
}

/* Where a workspace's members lie depends on the order of calls, so it takes one at a time. */
static bool is_ready(const void *item, const void *unused) {
    const Scope *scope = ((const Handle *)item)->scope;
    (void)unused;
    return stream_is_open(scope->stream) &&
           !(scope->workspace && (scope->claimed || model.captures));
}

static const Handle *pick_scope(void) {
    const Handle *handle = handle_pick(SCOPE, is_ready, NULL);
    if (handle) {
        hold(&handle->scope->claimed);
        hold(&handle->scope->stream->pins);
    }
    return handle;
}

static void rewind_workspace(Scope *scope) {
    const Block *workspace = scope->workspace;
    if (!workspace || (cpu_reaches(workspace) && scope->stream->native))
        return;
    scope->top = scope->start;
    EACH (Block, block, model.blocks)
        if (block->parent == workspace && block->ptr >= scope->top)
            scope->top = lesser(round_up(block->ptr + block->bytes, 256), scope->end);
}

/* The members that one call asks for. */
typedef struct Request {
    uint32_t count;
    uint64_t bytes; /* in all, with the padding */
    cupool_ptr srcs[MAX_IN_BATCH], ptrs[MAX_IN_BATCH];
    uint64_t sizes[MAX_IN_BATCH];
    Run runs[MAX_IN_BATCH];
    Block *sources[MAX_IN_BATCH]; /* null for an array */
} Request;

static bool may_be_source(const void *item, const void *device) {
    const Block *block = item;
    return block_is_usable(block, NULL) && block->run_count && block->pool &&
           block->device == device && !model.captures;
}

static void plan_member(Request *request, Scope *scope, bool uploads) {
    uint32_t i = request->count++;
    Run run = {0, block_size_for(scope->pool, scope->stream), pattern_new()};
    Block *source = uploads && one_in(4) ? block_claim(may_be_source, scope->pool->device) : NULL;
    if (scope->workspace && !one_in(8))
        run.bytes = 1 + run.bytes % ((scope->end - scope->start) / 4 + 1);
    if (source) {
        run = run_pick(source);
        request->srcs[i] = source->ptr + run.offset;
        order_for(scope->stream, source, false);
        run.offset = 0;
    } else if (uploads && !one_in(8)) {
        run.bytes = lesser(run.bytes, model.window);
        request->srcs[i] = (uintptr_t)array_new(run);
    }
    request->sources[i] = source;
    request->runs[i] = run;
    request->sizes[i] = run.bytes;
    request->bytes = round_up(request->bytes, 256) + run.bytes;
}

static void add_members(const Request *request, Scope *scope, Block *whole) {
    Stream *stream = scope->stream;
    cupool_ptr next = *request->ptrs;
    for (uint32_t i = 0; i < request->count; i++) {
        EQUAL(request->ptrs[i], next);
        next += round_up(request->sizes[i], 256);
        Block *member = whole->owner == OWNER_SCOPE ? whole
                                                    : block_add((Block){.ptr = request->ptrs[i],
                                                                        .bytes = request->sizes[i],
                                                                        .owner = OWNER_SCOPE,
                                                                        .memory = whole->memory,
                                                                        .spilled = whole->spilled,
                                                                        .device = whole->device,
                                                                        .home = stream,
                                                                        .scope = scope,
                                                                        .parent = whole});
        if (request->sources[i])
            use_note(request->sources[i], stream, false);
        /* A mark waits only for the whole block's allocation, and not for its earlier members. */
        if (request->srcs[i] || (member != whole && !cpu_reaches(member)))
            use_note(member, stream, true);
        if (request->srcs[i])
            run_note(member, request->runs[i]);
        else
            contents_first_use(member, stream);
    }
}

void act_add_members(void) {
    const Handle *handle = model.blocks.count < model.block_room ? pick_scope() : NULL;
    Request request = {0};
    cupool_status status;
    if (!handle)
        return;
    Scope *scope = handle->scope;
    uint32_t form = below(3);
    for (uint32_t count = form == 2 ? 1 + below(MAX_IN_BATCH) : 1; count; count--)
        plan_member(&request, scope, form > 0);
    rewind_workspace(scope);
    Visit visit = pool_visit_to_allocate(scope->pool);
    if (form == 0)
        status = CALL(cupool_scope_alloc, handle->value, request.bytes, request.ptrs);
    else if (form == 1)
        status =
            CALL(cupool_scope_upload, handle->value, *request.srcs, request.bytes, request.ptrs);
    else
        status = CALL(cupool_scope_upload_batch, handle->value, request.srcs, request.sizes,
                      request.count, request.ptrs);
    for (uint32_t i = 0; i < request.count; i++)
        if (request.srcs[i] && !request.sources[i])
            array_free(bytes_at(request.srcs[i]), request.sizes[i]);

    Block *whole = NULL;
    if (request.bytes <= scope->end - scope->top) {
        STATUS(status, CUPOOL_OK);
        EQUAL(*request.ptrs, scope->top);
        scope->top = lesser(round_up(scope->top + request.bytes, 256), scope->end);
        whole = scope->workspace;
    } else if (scope->overflows) {
        whole = block_allocated(visit, status,
                                (Block){.ptr = *request.ptrs,
                                        .bytes = request.bytes,
                                        .owner = request.count > 1 ? OWNER_BATCH : OWNER_SCOPE,
                                        .home = scope->stream,
                                        .tag = scope->name,
                                        .scope = scope});
    } else {
        STATUS(status, CUPOOL_ERROR_OUT_OF_MEMORY);
    }
    if (whole)
        add_members(&request, scope, whole);
}

void act_drop_member(void) {
    const Handle *handle = pick_scope();
    if (!handle)
        return;
    Block *member = block_claim(is_idle_member, handle->scope);
    if (!member || one_in(8)) {
        Moment moment = moment_now(handle->scope->stream);
        OK(cupool_scope_synchronize, handle->value);
        moment_passed(moment);
    } else if (!one_in(4)) {
        member_end(member);
        OK(cupool_scope_free, handle->value, member->ptr);
    } else if (member->parent) {
        REFUSED(OWNERSHIP, cupool_scope_detach, handle->value, member->ptr);
    } else {
        OK(cupool_scope_detach, handle->value, member->ptr);
        member->owner = OWNER_RAW;
    }
}
