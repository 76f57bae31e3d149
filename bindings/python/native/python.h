/* The few calls of Python's stable ABI that this library makes. The package passes their
 * addresses to cupool_python_start, so the library links to no Python. */
#ifndef CUPOOL_PYTHON_H
#define CUPOOL_PYTHON_H

#include <cupool.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef struct Object Object;

/* Py_buffer, of which only the first field is read. */
typedef struct View {
    void *address;
    void *rest[15];
} View;

/* In the order of _PYTHON_CALLS in _ffi/native.py. */
typedef struct Python {
    Object *(*capsule_new)(void *pointer, const char *name, void (*destructor)(Object *));
    int (*capsule_is_valid)(Object *capsule, const char *name);
    void *(*capsule_get_pointer)(Object *capsule, const char *name);
    int (*get_buffer)(Object *object, View *view, int flags);
    void (*release_buffer)(View *view);
    void (*add_reference)(Object *object);
    void (*drop_reference)(Object *object);
    int (*take_lock)(void);
    void (*drop_lock)(int state);
    Object *(*no_memory)(void);
    unsigned long (*start_thread)(void (*function)(void *), void *argument);
    void *(*new_mutex)(void);
    int (*acquire_mutex)(void *mutex, long long microseconds, int interruptible);
    void (*release_mutex)(void *mutex);
} Python;

extern Python python;

/* While this is set, the thread holds a lock that others may wait for with the GIL; see gil.c. */
extern _Thread_local bool gil_is_forbidden;

/* A release callback that drops a reference to an object. The caller need not hold the GIL. */
void gil_drop_reference(void *object, cupool_ptr ptr, uint64_t bytes);

/* Allocates a raw block for a framework, on any thread and with or without the GIL. */
EXPORT cupool_status cupool_python_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                         cupool_ptr *out);

#endif
