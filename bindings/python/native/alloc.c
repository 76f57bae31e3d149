/* Built-ins that allocate and free.
 *
 * Giving up the GIL costs as much as a warm allocation, and beside a busy thread it takes
 * milliseconds to get it back. So the GIL is kept for the calls that cupool promises will not wait:
 * a release, a free on no stream, and an allocation with CUPOOL_ALLOC_TRY. Every other call is made
 * without it. */
#include "alloc.h"

#include "label.h"

/* ---- Allocating ---- */

/* The functions that give a raw block, or those that give a buffer. */
typedef struct Allocator {
    cupool_status (*plain)(cupool_pool, uint64_t, cupool_stream, uint64_t *);
    cupool_status (*with_options)(cupool_pool, uint64_t, cupool_stream,
                                  const cupool_alloc_options *, uint64_t *);
} Allocator;

typedef struct Request {
    Object *pool, *stream, *tag;
    uint64_t bytes, alignment;
} Request;

static bool allocate_with_options(Allocator allocator, const Request *request, uint64_t *out) {
    char source[LABEL_BYTES];
    cupool_alloc_options options = {
        .struct_size = sizeof options, .alignment = request->alignment, .tag = label_tag()};
    Object *tag = NULL;
    if (request->tag != package.none) {
        tag = python.call_with(package.encoded, "Os", request->tag, "tag");
        if (!tag)
            return false;
        options.tag = python.bytes_of(tag);
    }
    options.source = label_source(source);
    cupool_status status = CUPOOL_OK;
    WITHOUT_GIL (thread)
        status = allocator.with_options(resource_handle(request->pool), request->bytes,
                                        resource_handle(request->stream), &options, out);
    python.drop_reference(tag);
    return check(status, request->pool, request->stream);
}

static inline bool allocate(Allocator allocator, const Request *request, uint64_t *out) {
    static const cupool_alloc_options try = {.struct_size = sizeof try, .flags = CUPOOL_ALLOC_TRY};
    if (request->alignment || request->tag != package.none || label_is_wanted())
        return allocate_with_options(allocator, request, out);
    cupool_pool pool = resource_handle(request->pool);
    cupool_stream stream = resource_handle(request->stream);
    cupool_status status = allocator.with_options(pool, request->bytes, stream, &try, out);
    if (!status && !*out) {
        WITHOUT_GIL (thread)
            status = allocator.plain(pool, request->bytes, stream, out);
    }
    return check(status, request->pool, request->stream);
}

Object *buffer_new(Object *pool, uint64_t bytes, Object *stream, uint64_t alignment, Object *tag) {
    Request request = {pool, stream, tag, bytes, alignment};
    cupool_buffer handle = 0;
    if (!allocate((Allocator){cupool_buffer_alloc, cupool_buffer_alloc_ex}, &request, &handle))
        return NULL;
    Object *buffer = python.new_object(package.buffer_type, 0);
    if (!buffer) {
        cupool_release(handle);
        return NULL;
    }
    const ResourceBase *from = fields_of(pool);
    BufferBase *base = fields_of(buffer);
    base->stream = hold(stream);
    base->kind = hold(from->kind);
    base->bytes = bytes;
    buffer_set_handle(buffer, handle);
    return buffer;
}

/* Reads nbytes, stream, alignment and tag. The request then holds a reference to its stream. */
static inline bool read_request(Object *pool, Object **arguments, Request *request) {
    const ResourceBase *base = fields_of(pool);
    request->pool = pool;
    request->tag = arguments[3];
    return read_integer(arguments[0], "nbytes", &request->bytes) &&
           read_integer(arguments[2], "alignment", &request->alignment) &&
           (request->stream = choose_stream(pool, base->default_stream, arguments[1])) != NULL;
}

static Object *pool_alloc(Object *self, Object **arguments) {
    Request request;
    cupool_ptr ptr = 0;
    if (!read_request(self, arguments, &request))
        return NULL;
    bool ok = allocate((Allocator){cupool_alloc, cupool_alloc_ex}, &request, &ptr);
    Object *result = ok ? python.new_integer(ptr) : NULL;
    if (!result)
        cupool_free(ptr, 0);
    python.drop_reference(request.stream);
    return result;
}
BUILTIN(pool_alloc)

static Object *pool_buffer(Object *self, Object **arguments) {
    Request request;
    if (!read_request(self, arguments, &request))
        return NULL;
    Object *buffer =
        buffer_new(self, request.bytes, request.stream, request.alignment, request.tag);
    python.drop_reference(request.stream);
    return buffer;
}
BUILTIN(pool_buffer)

/* ---- Freeing ---- */

/* Calls cupool_free or cupool_buffer_release_on, and drops the reference to the Stream. A null
 * stream means that the caller's lookup has raised an exception, and gives false. */
static bool free_on(cupool_status (*function)(uint64_t, cupool_stream), uint64_t what,
                    Object *stream) {
    if (!stream)
        return false;
    cupool_status status = CUPOOL_OK;
    label_note_call();
    WITHOUT_GIL (thread)
        status = function(what, resource_handle(stream));
    bool ok = check(status, stream, NULL);
    python.drop_reference(stream);
    return ok;
}

/* The arguments are ptr and stream. */
static Object *blocks_free(Object *self, Object **arguments) {
    (void)self;
    Object *stream = arguments[1];
    cupool_ptr ptr;
    if (!read_integer(arguments[0], "ptr", &ptr))
        return NULL;
    if (!ptr)
        return hold(package.none);
    if (stream == package.none) {
        label_note_call();
        return none_if(check(cupool_free(ptr, 0), NULL, NULL));
    }
    return none_if(free_on(
        cupool_free, ptr,
        is_instance(stream, package.stream_type)
            ? hold(stream)
            : python.call_with(package.stream_beside, "KO", (unsigned long long)ptr, stream)));
}
BUILTIN(blocks_free)

/* The argument is stream. If two threads close a buffer at once, cupool refuses the second. */
static Object *buffer_close(Object *self, Object **arguments) {
    cupool_buffer handle = buffer_handle(self);
    if (handle && arguments[0] != package.none) {
        if (!free_on(cupool_buffer_release_on, handle, choose_stream(self, NULL, arguments[0])))
            return NULL;
        handle = 0;
    }
    buffer_set_handle(self, 0);
    if (handle)
        label_note_call();
    cupool_release(handle);
    return hold(package.none);
}
BUILTIN(buffer_close)
