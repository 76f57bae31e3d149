/* The base types of the package's classes, whose fields the built-in functions read directly.
 * _ffi/bases.py declares them to Python.
 *
 * A field that holds an object is set before other threads can see its owner, and never changes
 * afterwards. So it can be read without a lock in a free-threaded Python too. */
#ifndef CUPOOL_TYPES_H
#define CUPOOL_TYPES_H

#include "builtin.h"

#include <stdatomic.h>

/* The base of every class that has a handle, except Buffer. */
typedef struct ResourceBase {
    Object *handle;                /* a Handle, which releases itself */
    Object *default_stream, *kind; /* a pool's */
    _Atomic cupool_handle *value;  /* where that Handle keeps its value */
} ResourceBase;

/* The base of Buffer. It holds its handle itself, since making a Handle takes longer than
 * allocating. */
typedef struct BufferBase {
    Object *stream, *kind;
    Object *items; /* the dtype and the shape, or null or None for plain bytes */
    /* For a CuPy block, the object that keeps the native stream alive and the thread that allocated
     * the block; otherwise null. See release_on_stream. */
    Object *stream_owner;
    void *thread;
    _Atomic cupool_buffer handle;
    uint64_t bytes;
    bool readonly;
} BufferBase;

/* These give 0 for an object that is closed. */
static inline cupool_handle resource_handle(Object *resource) {
    const ResourceBase *base = fields_of(resource);
    return base->value ? atomic_load_explicit(base->value, memory_order_relaxed) : 0;
}

static inline cupool_buffer buffer_handle(Object *buffer) {
    const BufferBase *base = fields_of(buffer);
    return atomic_load_explicit(&base->handle, memory_order_relaxed);
}

static inline void buffer_set_handle(Object *buffer, cupool_buffer handle) {
    BufferBase *base = fields_of(buffer);
    atomic_store_explicit(&base->handle, handle, memory_order_relaxed);
}

/* Buffer.ptr. The closure is not used. */
Object *buffer_get_ptr(Object *self, void *closure);

/* The Stream for a call on a pool or a buffer, whose own stream is used if the caller gave None. */
static inline Object *choose_stream(Object *member, Object *own, Object *given) {
    if (given == package.none)
        return own && resource_handle(own) ? hold(own)
                                           : python.call_method(member, "_reopen_stream", NULL);
    if (is_instance(given, package.stream_type))
        return hold(given);
    return python.call(package.stream_for, given, member, NULL);
}

#endif
