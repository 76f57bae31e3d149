/* What the entry points share: checking arguments, and turning handles into objects and back.
 * Each check fails the call and returns false, so an entry point chains them. */
#pragma once

#include "base/process.h"
#include "core/stream.h"
#include "free/drain.h"

/* Declares and begins an entry point's Call. The message buffer is large, so it is not zeroed. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define BEGIN_CALL(call, name)                                                                     \
    Call call##_state, *call = call_begin(&call##_state, name);                                    \
    call->caller = CALLER()
/* NOLINTEND(bugprone-macro-parentheses) */

/* Ends the call: drops its objects, drains the streams that it scheduled, and makes any failure the
 * thread's last error. */
cupool_status call_end(Call *call);

/* Checks a result pointer, and zeroes the result. */
bool check_result(Call *call, void *result, size_t bytes, const char *name);
#define RESULT(call, result) check_result(call, (void *)(result), sizeof *(result), #result)

bool check_flags(Call *call, uint32_t flags, uint32_t known);
bool check_ownership(Call *call, uint32_t ownership);
bool check_range(Call *call, cupool_ptr ptr, uint64_t bytes, const char *name);

#define MAX_IN_BATCH (UINT64_C(1) << 24)
bool check_array(Call *call, const void *array, uint64_t count, const char *name);

/* Checks a name's length. It may be null. what describes it for the message, as in "pool's
 * name". */
bool check_name(Call *call, const char *name, const char *what);

/* Checks that the pool and the stream that the call names belong together. */
bool check_same_device(Call *call);

/* Checks a CUDA handle that the caller passed. If the call names a device, that must be a GPU. */
bool check_native(Call *call, const void *native, const char *name);

/* Copies the caller's options over the defaults in ours. Theirs may be null, or a shorter or longer
 * struct from another version. Fields that this version lacks must be zero. */
bool read_options(Call *call, const void *theirs, void *ours, size_t bytes);

/* Checks the struct_size of a struct to be filled in. write_struct then fills that many bytes. */
bool check_struct(Call *call, const void *theirs, const char *name);
void write_struct(void *theirs, const void *ours, size_t bytes);

/* Returns a handle's object with a user added, or fails the call. It is not for buffers. */
void *use_object(Call *call, cupool_handle handle, Kind kind);

/* These keep the object open, as call->device and so on, until the call ends. */
static inline bool use_device(Call *call, cupool_device handle) {
    return (call->device = use_object(call, handle, KIND_DEVICE)) != NULL;
}

static inline bool use_pool(Call *call, cupool_pool handle) {
    return (call->pool = use_object(call, handle, KIND_POOL)) != NULL;
}

/* A handle to the per-thread default stream stands for the calling thread's. */
bool use_stream(Call *call, cupool_stream handle);

static inline bool use_event(Call *call, cupool_event handle) {
    return (call->event = use_object(call, handle, KIND_EVENT)) != NULL;
}

static inline bool use_graph_heap(Call *call, cupool_graph_heap handle) {
    return (call->graph_heap = use_object(call, handle, KIND_GRAPH_HEAP)) != NULL;
}

/* This also sets call->stream to the scope's stream. */
bool use_scope(Call *call, cupool_scope handle);

static inline bool use_ready_device(Call *call, cupool_device handle) {
    return use_device(call, handle) && device_ready(call, call->device);
}

static inline bool use_ready_stream(Call *call, cupool_stream handle) {
    return use_stream(call, handle) && stream_ready(call);
}

static inline bool use_stream_to_mark(Call *call, cupool_stream handle, uint32_t flags) {
    call->ordered = flags & CUPOOL_MARK_ORDERED;
    return check_flags(call, flags, CUPOOL_MARK_ORDERED) && use_ready_stream(call, handle);
}

static inline bool use_stream_to_free(Call *call, cupool_stream handle) {
    return use_stream(call, handle) && stream_ready_to_free(call);
}

/* Whether freeing through a handle must do nothing. That holds for a GPU's handle in a forked child
 * or at exit, and for any handle while Windows ends the process. */
static inline bool handle_is_cut_off(cupool_handle handle) {
    return looks_like_handle(handle) &&
           (os_is_ending() || ((handle & HANDLE_GPU) && !process_is_running()));
}

/* Under the lock of home, which is a block's own stream: whether the fast path may free on the
 * stream that a handle names. That needs the handle to name home, and home to need no drain and not
 * to be capturing. The legacy stream never captures. */
static inline bool names_plain_home(cupool_stream handle, Stream *home) {
    const Stream *named = handle_peek(handle, KIND_STREAM);
    return named && named == home && stream_may_skip_drain(home) &&
           (stream_is_legacy(home) || stream_is_open_fast(home));
}

/* Does RESULT, and reserves a slot for the handle that the call will return. This comes before the
 * call has any effect, so that issue_handle cannot fail. */
bool reserve_handle(Call *call, cupool_handle *out);

/* Issues a handle in the reserved slot. The handle takes over one of the object's users. If the
 * object is null, the call has already failed and this does nothing. */
void issue_handle(Call *call, Kind kind, void *object, cupool_handle *out);

/* An object's device, or null for a hook or a graph heap. */
Device *device_of(Kind kind, void *object);

void drop_user(Call *call, Kind kind, void *object);
