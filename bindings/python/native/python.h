/* The part of Python's stable ABI that this library uses. The package passes the calls' addresses
 * to cupool_python_start, so the library links to no Python, and one build serves every version. */
#ifndef CUPOOL_PYTHON_H
#define CUPOOL_PYTHON_H

#include <cupool.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef struct Object Object;

/* Py_buffer. */
typedef struct View {
    void *address;
    Object *exporter;
    ptrdiff_t bytes, item_bytes;
    int readonly, dimensions;
    const char *format;
    const ptrdiff_t *shape, *strides, *suboffsets;
    void *internal;
} View;

/* PyBUF_FULL_RO, which accepts any layout. */
#define VIEW_ANY 0x11c

/* Py_tp_descr_get: the slot of a descriptor's type that reads the attribute, and its function. */
#define SLOT_GET_ATTRIBUTE 54
typedef Object *(*Getter)(Object *descriptor, Object *object, Object *type);

/* Each call's name here, its name in Python, its result and its parameters. */
#define PYTHON_CALLS(X)                                                                            \
    X(add_reference, Py_IncRef, void, (Object *))                                                  \
    X(drop_reference, Py_DecRef, void, (Object *))                                                 \
    X(is_running, Py_IsInitialized, int, (void))                                                   \
    X(take_lock, PyGILState_Ensure, int, (void))                                                   \
    X(drop_lock, PyGILState_Release, void, (int))                                                  \
    X(thread_state, PyGILState_GetThisThreadState, void *, (void))                                 \
    X(leave, PyEval_SaveThread, void *, (void))                                                    \
    X(reenter, PyEval_RestoreThread, void, (void *))                                               \
    X(start_thread, PyThread_start_new_thread, unsigned long, (void (*)(void *), void *))          \
    X(new_mutex, PyThread_allocate_lock, void *, (void))                                           \
    X(acquire_mutex, PyThread_acquire_lock_timed, int, (void *, long long, int))                   \
    X(release_mutex, PyThread_release_lock, void, (void *))                                        \
    X(no_memory, PyErr_NoMemory, Object *, (void))                                                 \
    X(error, PyErr_Occurred, Object *, (void))                                                     \
    X(error_is, PyErr_ExceptionMatches, int, (Object *))                                           \
    X(clear_error, PyErr_Clear, void, (void))                                                      \
    X(set_error, PyErr_SetObject, void, (Object *, Object *))                                      \
    X(format_error, PyErr_Format, Object *, (Object *, const char *, ...))                         \
    X(fetch_error, PyErr_Fetch, void, (Object **, Object **, Object **))                           \
    X(restore_error, PyErr_Restore, void, (Object *, Object *, Object *))                          \
    X(add_pending_call, Py_AddPendingCall, int, (int (*)(void *), void *))                         \
    X(attribute, PyObject_GetAttrString, Object *, (Object *, const char *))                       \
    X(call, PyObject_CallFunctionObjArgs, Object *, (Object *, ...))                               \
    X(call_with, PyObject_CallFunction, Object *, (Object *, const char *, ...))                   \
    X(call_method, PyObject_CallMethod, Object *, (Object *, const char *, const char *, ...))     \
    X(build, Py_BuildValue, Object *, (const char *, ...))                                         \
    X(is_true, PyObject_IsTrue, int, (Object *))                                                   \
    X(is_index, PyIndex_Check, int, (Object *))                                                    \
    X(to_size, PyLong_AsSize_t, size_t, (Object *))                                                \
    X(to_integer, PyLong_AsUnsignedLongLong, unsigned long long, (Object *))                       \
    X(new_integer, PyLong_FromUnsignedLongLong, Object *, (unsigned long long))                    \
    X(new_bytes, PyBytes_FromStringAndSize, Object *, (const char *, ptrdiff_t))                   \
    X(bytes_of, PyBytes_AsString, char *, (Object *))                                              \
    X(format, PyUnicode_FromFormat, Object *, (const char *, ...))                                 \
    X(format_list, PyUnicode_FromFormatV, Object *, (const char *, va_list))                       \
    X(compare, PyUnicode_Compare, int, (Object *, Object *))                                       \
    X(text_of, PyUnicode_AsUTF8AndSize, const char *, (Object *, ptrdiff_t *))                     \
    X(encode, PyUnicode_AsEncodedString, Object *, (Object *, const char *, const char *))         \
    X(tuple_size, PyTuple_Size, ptrdiff_t, (Object *))                                             \
    X(tuple_item, PyTuple_GetItem, Object *, (Object *, ptrdiff_t))                                \
    X(dict_item, PyDict_GetItemWithError, Object *, (Object *, Object *))                          \
    X(dict_next, PyDict_Next, int, (Object *, ptrdiff_t *, Object **, Object **))                  \
    X(set_contains, PySet_Contains, int, (Object *, Object *))                                     \
    X(get_buffer, PyObject_GetBuffer, int, (Object *, View *, int))                                \
    X(fill_buffer, PyBuffer_FillInfo, int, (View *, Object *, void *, ptrdiff_t, int, int))        \
    X(release_buffer, PyBuffer_Release, void, (View *))                                            \
    X(is_contiguous, PyBuffer_IsContiguous, int, (const View *, char))                             \
    X(new_memoryview, PyMemoryView_FromObject, Object *, (Object *))                               \
    X(capsule_new, PyCapsule_New, Object *, (void *, const char *, void (*)(Object *)))            \
    X(capsule_is_valid, PyCapsule_IsValid, int, (Object *, const char *))                          \
    X(capsule_get_pointer, PyCapsule_GetPointer, void *, (Object *, const char *))                 \
    X(capsule_set_name, PyCapsule_SetName, int, (Object *, const char *))                          \
    X(new_function, PyCFunction_NewEx, Object *, (void *, Object *, Object *))                     \
    X(new_method, PyDescr_NewMethod, Object *, (Object *, void *))                                 \
    X(new_type, PyType_FromSpec, Object *, (void *))                                               \
    X(slot_of, PyType_GetSlot, void *, (Object *, int))                                            \
    X(is_subtype, PyType_IsSubtype, int, (Object *, Object *))                                     \
    X(new_object, PyType_GenericAlloc, Object *, (Object *, ptrdiff_t))                            \
    X(untrack, PyObject_GC_UnTrack, void, (Object *))                                              \
    X(free_object, PyObject_GC_Del, void, (Object *))                                              \
    X(is_finalized, PyObject_GC_IsFinalized, int, (Object *))                                      \
    X(current_frame, PyEval_GetFrame, Object *, (void))                                            \
    X(code_of, PyFrame_GetCode, Object *, (Object *))                                              \
    X(line_of, PyFrame_GetLineNumber, int, (Object *))

/* The objects that the package hands over by these names, with provide in _ffi/builtin.py. */
#define PACKAGE_OBJECTS(X)                                                                         \
    X(none)                                                                                        \
    X(int_type)                                                                                    \
    X(type_error)                                                                                  \
    X(value_error)                                                                                 \
    X(buffer_type)                                                                                 \
    X(stream_type)                                                                                 \
    X(view_of_array)                                                                               \
    X(bare_address)                                                                                \
    X(encoded)                                                                                     \
    X(failure)                                                                                     \
    X(integer)                                                                                     \
    X(items_of_view)                                                                               \
    X(refusal)                                                                                     \
    X(stream_beside)                                                                               \
    X(torch_pool_for)                                                                              \
    X(stream_for)                                                                                  \
    X(installed_folders)                                                                           \
    X(skipped_packages)                                                                            \
    X(kinds_of_files)                                                                              \
    X(is_checking)                                                                                 \
    X(all_frames)                                                                                  \
    X(back_of_frame)                                                                               \
    X(globals_of_frame)                                                                            \
    X(file_of_code)                                                                                \
    X(name_of_module)

typedef struct Python {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments make a declarator. */
#define X(name, symbol, result, parameters) result(*name) parameters;
    PYTHON_CALLS(X)
#undef X
} Python;

typedef struct Package {
#define X(name) Object *name;
    PACKAGE_OBJECTS(X)
#undef X
} Package;

extern Python python;
extern Package package;

/* The size of an object's header, which is larger in a free-threaded Python. It ends with the
 * object's type, and the object's own fields follow it. */
extern size_t header_bytes;

static inline void *fields_of(Object *object) {
    return (char *)object + header_bytes;
}

static inline Object *type_of(Object *object) {
    return ((Object **)fields_of(object))[-1];
}

static inline bool is_instance(Object *object, Object *type) {
    return type_of(object) == type || python.is_subtype(type_of(object), type);
}

/* Returns a new reference. */
static inline Object *hold(Object *object) {
    python.add_reference(object);
    return object;
}

/* Lets other threads run during the one statement that follows, which must not jump out. The
 * argument names a variable for the thread's state. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define WITHOUT_GIL(state)                                                                         \
    for (void *state = python.leave(); state; python.reenter(state), state = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* While this is set, the thread holds a lock that others may wait for with the GIL; see gil.c. */
extern _Thread_local bool gil_is_forbidden;

/* A release callback that drops a reference to an object. The caller need not hold the GIL. */
void gil_drop_reference(void *object, cupool_ptr ptr, uint64_t bytes);

/* Clears the exception under way, and has the main thread raise it when it next runs Python code,
 * as it would a signal's. The caller holds the GIL. */
void gil_raise_later(void);

#endif
