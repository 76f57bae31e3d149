/* CuPy's allocator. */
#include "alloc.h"

/* The items of _Hooks in cupy.py. */
enum { GET_DEVICE, GET_STREAM, MEMORY_TYPE, LANES, OPEN_LANE, RAISE_AS_CUPYS };

/* The items of _Lane there, which says how to allocate on one of CuPy's streams on one GPU. */
enum { POOL, STREAM, STREAM_IS_CUPYS, POINTER_TYPE };

/* Lanes are keyed by the address of CuPy's stream object, shifted to make room for the ordinal. */
#define ORDINAL_BITS 8

static Object *find_lane(Object *hooks, Object *device, Object *stream) {
    uint64_t ordinal;
    if (!read_unsigned(device, "the GPU's ordinal", ORDINAL_BITS, &ordinal))
        return NULL;
    Object *key = python.new_integer((uint64_t)(uintptr_t)stream << ORDINAL_BITS | ordinal);
    if (!key)
        return NULL;
    /* A lane stays in the dictionary for as long as its stream lives. */
    Object *lane = python.dict_item(python.tuple_item(hooks, LANES), key);
    lane = lane ? hold(lane)
                : python.call(python.tuple_item(hooks, OPEN_LANE), key, device, stream, NULL);
    python.drop_reference(key);
    return lane;
}

/* Replaces cupool's OutOfMemoryError with CuPy's. Any other exception under way stays as it is. */
static void raise_as_cupys(Object *hooks, Object *pool, Object *nbytes) {
    Object *error[3];
    python.fetch_error(&error[0], &error[1], &error[2]);
    Object *result = python.call(python.tuple_item(hooks, RAISE_AS_CUPYS),
                                 error[1] ? error[1] : package.none, pool, nbytes, NULL);
    if (result) {
        python.drop_reference(result);
        python.restore_error(error[0], error[1], error[2]);
        return;
    }
    for (int i = 0; i < 3; i++)
        python.drop_reference(error[i]);
}

static Object *allocate_in(Object *hooks, Object *lane, Object *stream, Object *nbytes) {
    Object *pool = python.tuple_item(lane, POOL);
    uint64_t bytes;
    if (!read_integer(nbytes, "nbytes", &bytes))
        return NULL;
    Object *buffer = buffer_new(pool, bytes, python.tuple_item(lane, STREAM), 0, package.none);
    if (!buffer) {
        raise_as_cupys(hooks, pool, nbytes);
    } else if (python.is_true(python.tuple_item(lane, STREAM_IS_CUPYS))) {
        BufferBase *base = fields_of(buffer);
        base->stream_owner = hold(stream);
        base->thread = python.thread_state();
    }
    return buffer;
}

/* Makes a cupy.cuda.MemoryPointer, which owns the buffer. */
static Object *point_at(Object *hooks, Object *lane, Object *buffer, Object *nbytes,
                        Object *device) {
    Object *ptr = buffer_get_ptr(buffer, NULL);
    Object *memory =
        ptr ? python.call(python.tuple_item(hooks, MEMORY_TYPE), ptr, nbytes, buffer, device, NULL)
            : NULL;
    Object *offset = memory ? python.new_integer(0) : NULL;
    Object *pointer =
        offset ? python.call(python.tuple_item(lane, POINTER_TYPE), memory, offset, NULL) : NULL;
    python.drop_reference(offset);
    python.drop_reference(memory);
    python.drop_reference(ptr);
    return pointer;
}

/* The arguments are hooks and nbytes. */
static Object *cupy_allocate(Object *self, Object **arguments) {
    (void)self;
    Object *hooks = arguments[0];
    Object *device = python.call(python.tuple_item(hooks, GET_DEVICE), NULL);
    Object *stream = device ? python.call(python.tuple_item(hooks, GET_STREAM), NULL) : NULL;
    Object *lane = stream ? find_lane(hooks, device, stream) : NULL;
    Object *buffer = lane ? allocate_in(hooks, lane, stream, arguments[1]) : NULL;
    Object *pointer = buffer ? point_at(hooks, lane, buffer, arguments[1], device) : NULL;
    python.drop_reference(buffer);
    python.drop_reference(lane);
    python.drop_reference(stream);
    python.drop_reference(device);
    return pointer;
}
BUILTIN(cupy_allocate)
