#include "api/abi.h"

#include "alloc/pressure.h"
#include "api/device_open.h"
#include "base/gate.h"
#include "core/capture.h"
#include "core/event.h"
#include "core/gpu_timeline.h"
#include "core/graph_heap.h"
#include "core/pool.h"
#include "core/tracer.h"
#include "feature/check.h"
#include "feature/scope.h"
#include "free/drain.h"
#include "free/quarantine.h"
#include "free/waits.h"

#include <inttypes.h>
#include <string.h>

/* A struct_size outside these bounds was probably never set. */
#define MIN_STRUCT 8
#define MAX_STRUCT 4096

cupool_status call_end(Call *call) {
    ASSERT_NO_LOCKS();
    gates_leave(call);
    if (call->has_synced && call->stream && !call->status)
        wait_has_ended(call, call->stream);
    bool is_checking = any_pool_is_checked;
    if (UNLIKELY(is_checking) && call->stream)
        quarantines_tend(call, false);
    bool may_have_resized = call->stream || call->pool;
    if (call->stream)
        stream_drop_user(call, call->stream);
    call->stream = NULL;
    capture_drop(call->capture);
    call->capture = NULL;
    if (call->scope && call->status)
        call_add_context(call, "scope \"%s\"", call->scope->name);
    if (call->scope)
        scope_drop_user(call, call->scope);
    if (call->pool)
        pool_drop_user(call, call->pool);
    if (call->graph_heap)
        graph_heap_drop_user(call, call->graph_heap);
    if (call->event)
        event_drop_user(call->event);
    if (call->device)
        device_drop_user(call, call->device);
    slots_return(call->slot);
    drain_scheduled(call);
    if (UNLIKELY(is_checking) && call->is_release) {
        quarantines_tend(call, false);
        drain_scheduled(call);
    }
    forget_noted_source();
    if (tracer_is_on() && may_have_resized)
        pools_trace_reserved();
    if (tracer_is_on() && call->status && !call->untraced)
        tracer_failure(call, NULL, 0, (Label){0});
    if (call->status)
        call_publish(call);
    return call->status;
}

/* ---- Arguments ---- */

bool check_result(Call *call, void *result, size_t bytes, const char *name) {
    if (!result)
        return FAIL(call, NULL_ARGUMENT,
                    "%s is null; pass the address of a variable for the result", name);
    memset(result, 0, bytes);
    return true;
}

bool reserve_handle(Call *call, cupool_handle *out) {
    call->slot = RESULT(call, out) ? slot_take(call) : NULL;
    return call->slot != NULL;
}

bool check_flags(Call *call, uint32_t flags, uint32_t known) {
    return !(flags & ~known) ||
           FAIL(call, UNKNOWN_FLAG,
                "flag bits %#" PRIx32
                " mean nothing to this call; clear them, or use a newer cupool",
                flags & ~known);
}

bool check_ownership(Call *call, uint32_t ownership) {
    return ownership == CUPOOL_OWNED || ownership == CUPOOL_BORROWED ||
           FAIL(call, INVALID_ARGUMENT,
                "ownership is %" PRIu32 "; pass CUPOOL_OWNED or CUPOOL_BORROWED", ownership);
}

bool check_range(Call *call, cupool_ptr ptr, uint64_t bytes, const char *name) {
    if (looks_like_handle(ptr))
        return FAIL(
            call, INVALID_POINTER,
            "%s is a handle, not an address; get a buffer's address from cupool_buffer_get_range",
            name);
    if (!ptr && bytes)
        return FAIL(call, NULL_ARGUMENT, "%s is null, with %" PRIu64 " bytes; pass a valid address",
                    name, bytes);
    /* No memory lies in the upper half of the address space. */
    if (ptr > INT64_MAX || bytes > INT64_MAX - ptr)
        return FAIL(call, OVERFLOW,
                    "%" PRIu64 " bytes from %s %#" PRIx64
                    " run off the end of the address space; check for a negative size",
                    bytes, name, ptr);
    return true;
}

bool check_array(Call *call, const void *array, uint64_t count, const char *name) {
    if (count > MAX_IN_BATCH)
        return FAIL(call, OVERFLOW,
                    "a batch has at most %" PRIu64 " ranges, not %" PRIu64
                    "; check for a negative count, or split it",
                    MAX_IN_BATCH, count);
    return array || !count ||
           FAIL(call, NULL_ARGUMENT, "%s is null; pass an array of %" PRIu64 " items", name, count);
}

bool check_name(Call *call, const char *name, const char *what) {
    return !name || strnlen(name, NAME_BYTES) < NAME_BYTES ||
           FAIL(call, INVALID_ARGUMENT, "the %s is longer than %zu bytes; shorten it", what,
                NAME_BYTES - 1);
}

bool check_native(Call *call, const void *native, const char *name) {
    if (call->device && !device_is_gpu(call->device))
        return FAIL(call, WRONG_DEVICE,
                    "the host device has no native %s; pass a GPU, or create one", name);
    if (!native)
        return FAIL(call, NULL_ARGUMENT, "the native %s is null; pass one that the driver returned",
                    name);
    if (looks_like_handle((uintptr_t)native))
        return FAIL(call, INVALID_ARGUMENT,
                    "the native %s is a cupool handle; use it as it is, or with cupool_share",
                    name);
    return true;
}

static uint32_t size_of(const void *theirs) {
    uint32_t size;
    memcpy(&size, theirs, sizeof size);
    return size;
}

bool check_struct(Call *call, const void *theirs, const char *name) {
    if (!theirs)
        return FAIL(call, NULL_ARGUMENT,
                    "%s is null; pass the address of a struct with struct_size set", name);
    uint32_t size = size_of(theirs);
    if (size < MIN_STRUCT || size > MAX_STRUCT || size % 4)
        return FAIL(call, INVALID_ARGUMENT,
                    "%s has a struct_size of %" PRIu32 "; set it to the struct's sizeof", name,
                    size);
    return true;
}

bool read_options(Call *call, const void *theirs, void *ours, size_t bytes) {
    if (!theirs)
        return true;
    if (!check_struct(call, theirs, "options"))
        return false;
    size_t size = size_of(theirs);
    if (size % 8)
        return FAIL(
            call, INVALID_ARGUMENT,
            "options end within a field, at a struct_size of %zu; set it to the struct's sizeof",
            size);
    for (size_t i = bytes; i < size; i++)
        if (((const unsigned char *)theirs)[i])
            return FAIL(call, UNKNOWN_FLAG,
                        "options set a field at offset %zu, which this version lacks; zero it, or "
                        "use a newer cupool",
                        i);
    memcpy(ours, theirs, min_u64(size, bytes));
    return true;
}

void write_struct(void *theirs, const void *ours, size_t bytes) {
    size_t size = size_of(theirs);
    size_t skip = sizeof(uint32_t);
    memset((char *)theirs + skip, 0, size - skip);
    memcpy((char *)theirs + skip, (const char *)ours + skip, min_u64(size, bytes) - skip);
}

/* ---- Handles ---- */

/* The slot's guard is held. */
static void add_user(Kind kind, void *object) {
    if (kind == KIND_STREAM)
        ((Stream *)object)->users++;
    else if (kind == KIND_POOL)
        ((Pool *)object)->users++;
    else if (kind == KIND_EVENT)
        ((Event *)object)->users++;
    else if (kind == KIND_SCOPE)
        ((Scope *)object)->users++;
    else if (kind == KIND_HOOK)
        ((Hook *)object)->users++;
    else if (kind == KIND_GRAPH_HEAP)
        ((GraphHeap *)object)->users++;
    else if (kind == KIND_ANNOUNCEMENT)
        ((Announcement *)object)->users++;
    else
        ((Device *)object)->users++;
}

void drop_user(Call *call, Kind kind, void *object) {
    if (kind == KIND_STREAM)
        stream_drop_user(call, object);
    else if (kind == KIND_POOL)
        pool_drop_holder(call, object);
    else if (kind == KIND_EVENT)
        event_drop_user(object);
    else if (kind == KIND_SCOPE)
        scope_drop_user(call, object);
    else if (kind == KIND_HOOK)
        hook_drop_user(object);
    else if (kind == KIND_GRAPH_HEAP)
        graph_heap_drop_user(call, object);
    else if (kind == KIND_ANNOUNCEMENT)
        announcement_drop_user(object);
    else
        device_drop_user(call, object);
}

/* Under the stream's lock. */
static void name_stream(Call *call, Stream *stream) {
    stream->thread = thread_serial();
    call->drain_is_due = !stream_may_skip_drain(stream);
}

void *use_object(Call *call, cupool_handle handle, Kind kind) {
    Slot *slot = handle_lock(call, handle, kind);
    if (!slot)
        return NULL;
    void *object = slot_object(slot);
    add_user(kind, object);
    if (kind == KIND_STREAM)
        name_stream(call, object);
    lock_drop(slot_guard(slot));
    return object;
}

static bool is_another_threads(Stream *stream) {
    if (!stream_is_per_thread(stream))
        return false;
    lock_take(&stream->lock);
    bool another = stream->id != thread_serial();
    lock_drop(&stream->lock);
    return another;
}

bool use_stream(Call *call, cupool_stream handle) {
    Stream *stream = call->stream = use_object(call, handle, KIND_STREAM);
    if (!stream || !is_another_threads(stream))
        return stream != NULL;
    call->stream = stream_of_this_thread(call, stream->device);
    call->drain_is_due = true;
    stream_drop_user(call, stream);
    return call->stream != NULL;
}

bool use_scope(Call *call, cupool_scope handle) {
    Slot *slot = handle_lock(call, handle, KIND_SCOPE);
    if (!slot)
        return false;
    call->scope = slot_object(slot);
    call->scope->users++;
    call->stream = call->scope->stream;
    stream_add_user(call->stream);
    name_stream(call, call->stream);
    lock_drop(slot_guard(slot));
    return !is_another_threads(call->stream) ||
           FAIL(call, INVALID_ARGUMENT,
                "it is on another thread's default stream; use it on the thread that created it");
}

bool check_same_device(Call *call) {
    Device *device = call->pool->device;
    return device == call->stream->device ||
           (device_ready(call, device) && device_ready(call, call->stream->device) &&
            FAIL(call, WRONG_DEVICE,
                 "pool \"%s\" and the stream belong to different devices or contexts; take both "
                 "from one device",
                 call->pool->name));
}

static Stream *stream_of(Kind kind, void *object) {
    return kind == KIND_STREAM ? object : kind == KIND_SCOPE ? ((Scope *)object)->stream : NULL;
}

Device *device_of(Kind kind, void *object) {
    const Stream *stream = kind == KIND_BUFFER ? block_stream(object) : stream_of(kind, object);
    if (stream)
        return stream->device;
    if (kind == KIND_POOL)
        return ((Pool *)object)->device;
    if (kind == KIND_EVENT)
        return ((Event *)object)->device;
    if (kind == KIND_ANNOUNCEMENT)
        return ((Announcement *)object)->device;
    return kind == KIND_DEVICE ? object : NULL;
}

void issue_handle(Call *call, Kind kind, void *object, cupool_handle *out) {
    if (kind == KIND_POOL && object && ((Pool *)object)->checker)
        check_watch_exit();
    if (!object)
        return;
    Stream *stream = stream_of(kind, object);
    const Device *device = device_of(kind, object);
    Lock *guard = stream ? &stream->lock : &registry_lock;
    if (kind == KIND_POOL)
        ((Pool *)object)->holders++;
    WITH_LOCK (guard)
        *out = slot_issue(call->slot, kind, device && device_is_gpu(device), guard, object);
    call->slot = NULL;
}
