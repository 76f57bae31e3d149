/* The state of one public call: its failure, the objects that it holds, and the work that it must
 * do before it returns. */
#pragma once

#include "base/list.h"
#include "cupool.h"
#include "os/os.h"

#include <string.h>

#define MESSAGE_BYTES 1280

/* What may be done with a stream at this moment. */
typedef enum {
    ACCESS_NONE,     /* its device is lost, or stream_ready has not run */
    ACCESS_OPEN,     /* anything */
    ACCESS_CAPTURED, /* it is capturing, so what is enqueued joins the graph */
    ACCESS_BLOCKED,  /* it is the legacy stream, and using it would invalidate a capture */
} Access;

typedef struct Call {
    const char *name;
    const void *caller; /* the code that made it */
    cupool_status status;
    int32_t driver_error;
    bool untraced;    /* its failure is already in the trace, or only answers a query */
    bool has_run_out; /* an allocation in it has failed, after every remedy */
    bool is_release;  /* it must make no driver call that is allowed to wait */
    /* Set by drain_awaited. With drains_fence, the call's drains record fences on streams that it
     * does not name. With drains_enqueue, they enqueue frees on those streams too. */
    bool drains_fence, drains_enqueue;

    /* The objects named by the call's handles, which stay open until it ends. */
    struct Device *device;
    struct Pool *pool;
    struct Event *event;
    struct Scope *scope;
    struct GraphHeap *graph_heap;
    struct Stream *stream;
    Access access;           /* to stream */
    struct Capture *capture; /* under way on stream; holds a ref */
    bool ordered;            /* the caller has ordered stream after the blocks' allocations */
    bool has_synced;         /* it has waited for all of that stream's work */
    bool drain_is_due;       /* the stream has work waiting for a drain */

    /* A bit for each GPU: whether the call is inside that GPU's gate, and which of the gate's two
     * counts it is in. See base/gate.h. */
    uint64_t gates, gate_sides;
    struct Slot *slot;         /* reserved for the handle that the call returns */
    struct Stream *drain_list; /* streams to drain before it returns */
    List retired;              /* segments that no stream has, to be freed before it returns */
    List callbacks;            /* segments whose release callbacks are due */
    char message[MESSAGE_BYTES];
} Call;

static inline Call *call_begin(Call *call, const char *name) {
    memset(call, 0, offsetof(Call, message));
    call->name = name;
    return call;
}

/* Records why the call fails. The message gives the cause, a semicolon and the remedy. */
void call_fail(Call *call, cupool_status status, const char *format, ...) PRINTF_LIKE(3, 4);

/* These fail the call and are false or null, so that a function can return one. */
#define FAIL(call, status, ...)      (call_fail(call, CUPOOL_ERROR_##status, __VA_ARGS__), false)
#define FAIL_NULL(call, status, ...) (call_fail(call, CUPOOL_ERROR_##status, __VA_ARGS__), NULL)
#define FAIL_NO_RECORD(call)                                                                       \
    FAIL(call, OUT_OF_RESOURCES, "there is no host memory for bookkeeping; free some and retry")

/* Puts a prefix, such as "range 3", in front of a failed call's message. */
void call_add_context(Call *call, const char *format, ...) PRINTF_LIKE(2, 3);

/* os_record_alloc, but it fails the call if there is no memory. */
void *call_alloc(Call *call, size_t bytes);

/* Fails the call in a forked child and at exit, where the driver must not be called. */
bool call_may_use_gpu(Call *call);

/* Makes a failed call the thread's last error. */
void call_publish(const Call *call);
