# Generated from cupool.h by bindings/generator. Do not edit.
"""cupool's C ABI through ctypes, under the names in cupool.h.

Nothing is checked or converted here: functions return a status, and results go through byref.
"""

import ctypes as _c

from ._library import bind as _bind

cupool_status = _c.c_int32
cupool_ptr = _c.c_uint64
cupool_handle = _c.c_uint64
cupool_device = _c.c_uint64
cupool_pool = _c.c_uint64
cupool_stream = _c.c_uint64
cupool_buffer = _c.c_uint64
cupool_event = _c.c_uint64

CUPOOL_OWNED = 1
CUPOOL_BORROWED = 2
CUPOOL_VERSION_MAJOR = 0
CUPOOL_VERSION_MINOR = 1
CUPOOL_VERSION_PATCH = 0
CUPOOL_OK = 0
CUPOOL_ERROR_INVALID_ARGUMENT = 1
CUPOOL_ERROR_NULL_ARGUMENT = 2
CUPOOL_ERROR_UNKNOWN_FLAG = 3
CUPOOL_ERROR_INVALID_HANDLE = 4
CUPOOL_ERROR_STALE_HANDLE = 5
CUPOOL_ERROR_WRONG_HANDLE_KIND = 6
CUPOOL_ERROR_INVALID_POINTER = 7
CUPOOL_ERROR_OWNERSHIP = 8
CUPOOL_ERROR_OVERFLOW = 9
CUPOOL_ERROR_OUT_OF_BOUNDS = 10
CUPOOL_ERROR_WRONG_DEVICE = 11
CUPOOL_ERROR_OUT_OF_MEMORY = 12
CUPOOL_ERROR_OUT_OF_RESOURCES = 13
CUPOOL_ERROR_CAPTURE = 14
CUPOOL_ERROR_NO_DRIVER = 15
CUPOOL_ERROR_DRIVER_TOO_OLD = 16
CUPOOL_ERROR_NO_DEVICE = 17
CUPOOL_ERROR_NOT_SUPPORTED = 18
CUPOOL_ERROR_DEVICE_LOST = 19
CUPOOL_ERROR_FORKED = 20
CUPOOL_ERROR_EXITING = 21
CUPOOL_ERROR_DRIVER = 22
CUPOOL_HOST = -1
CUPOOL_FEATURE_POOLS = 1
CUPOOL_STREAM_NON_BLOCKING = 1
CUPOOL_STREAM_OUTLIVES_POOL = 2
CUPOOL_POOL_DIRECT = 1
CUPOOL_POOL_ORDINARY_IN_CAPTURE = 2
CUPOOL_POOL_NO_EVENT_REUSE = 4
CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE = 8
CUPOOL_POOL_NO_INTERNAL_REUSE = 16
CUPOOL_KEEP_NONE = 1
CUPOOL_MEMORY_DEVICE = 1
CUPOOL_MEMORY_HOST = 2
CUPOOL_MEMORY_PINNED = 3
CUPOOL_MEMORY_MANAGED = 4
CUPOOL_POINTER_IN_BUFFER = 1
CUPOOL_POINTER_IN_GRAPH = 2
CUPOOL_COPY_WAIT = 1
CUPOOL_COPY_ASYNC_HOST = 2

# Runs once, after the last handle has gone and the GPU has finished with the memory, inside some
# cupool call on any thread. No lock is held: it may call cupool and CUDA.
cupool_release_callback = _c.CFUNCTYPE(
    None,
    _c.c_void_p,
    cupool_ptr,
    _c.c_uint64,
)


class cupool_device_info(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("ordinal", _c.c_int32),
        ("total_bytes", _c.c_uint64),
        ("features", _c.c_uint32),
        ("driver_version", _c.c_int32),
        ("compute_major", _c.c_int32),
        ("compute_minor", _c.c_int32),
        ("multiprocessors", _c.c_int32),
        ("alignment", _c.c_uint32),
        ("name", _c.c_char * 256),
    )


class cupool_pool_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("name", _c.c_char_p),
        ("release_threshold", _c.c_uint64),
        ("max_idle_bytes", _c.c_uint64),
        ("max_queued_bytes", _c.c_uint64),
    )


class cupool_pool_info(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("id", _c.c_uint64),
        ("release_threshold", _c.c_uint64),
        ("max_idle_bytes", _c.c_uint64),
        ("max_queued_bytes", _c.c_uint64),
        ("ordinal", _c.c_int32),
        ("memory", _c.c_uint32),
        ("name", _c.c_char * 128),
    )


class cupool_pool_stats(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("live_bytes", _c.c_uint64),
        ("peak_live_bytes", _c.c_uint64),
        ("queued_bytes", _c.c_uint64),
        ("idle_bytes", _c.c_uint64),
        ("reserved_bytes", _c.c_uint64),
        ("peak_reserved_bytes", _c.c_uint64),
        ("live_blocks", _c.c_uint64),
        ("alloc_count", _c.c_uint64),
        ("free_count", _c.c_uint64),
    )


class cupool_alloc_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("alignment", _c.c_uint64),
    )


class cupool_pointer_info(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("base", cupool_ptr),
        ("bytes", _c.c_uint64),
        ("given_bytes", _c.c_uint64),
        ("pool_id", _c.c_uint64),
        ("ordinal", _c.c_int32),
        ("memory", _c.c_uint32),
    )


class cupool_buffer_wrap_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("release", cupool_release_callback),
        ("user_data", _c.c_void_p),
    )


# The loaded library's version, as major * 1000000 + minor * 1000 + patch.
cupool_version = _bind(
    "cupool_version",
    _c.c_uint32,
)

# The name of a status, such as "CUPOOL_ERROR_STALE_HANDLE", or "unknown status". The string is
# static.
cupool_status_name = _bind(
    "cupool_status_name",
    _c.c_char_p,
    cupool_status,
)

# This thread's last failure: what, why and the remedy. Empty if there was none. The string is the
# library's, and changes with the thread's next failure; a success leaves it alone.
cupool_last_error = _bind(
    "cupool_last_error",
    _c.c_char_p,
)

# The CUresult behind this thread's last failure, or 0 if the driver had no part in it.
cupool_last_driver_error = _bind(
    "cupool_last_driver_error",
    _c.c_int32,
)

# Releases a handle of any kind; 0 is a no-op. It never waits for the GPU and enqueues nothing on a
# stream that the caller can reach, so it is safe in a finalizer, during a graph capture, after the
# device is lost, in a forked child and at exit. It fails only for a handle that is not live. An
# owned buffer's memory is freed with its last handle, in the order of the buffer's stream.
cupool_release = _bind(
    "cupool_release",
    cupool_status,
    cupool_handle,
)

# Makes a second handle to the same device, pool, stream, event or buffer.
cupool_share = _bind(
    "cupool_share",
    cupool_status,
    cupool_handle,
    _c.POINTER(cupool_handle),
)

# Counts the GPUs. A driver with no GPU gives 0; a missing or old driver is an error.
cupool_device_count = _bind(
    "cupool_device_count",
    cupool_status,
    _c.POINTER(_c.c_int32),
)

# Opens CUPOOL_HOST, or a GPU in its primary context, which the CUDA runtime shares. Opening it
# again gives a handle to the same device, unless that one was lost. There is no silent fallback to
# the host: the error says why there is no GPU. Opening also finishes what releases have left on
# closed devices, and waits if that is adopted pinned or managed memory.
cupool_device_open = _bind(
    "cupool_device_open",
    cupool_status,
    _c.c_int32,
    _c.POINTER(cupool_device),
)

# Opens a GPU in the caller's CUcontext. A borrowed context may be destroyed before the handles are
# released: the device is then lost. A primary context can only be borrowed.
cupool_device_wrap = _bind(
    "cupool_device_wrap",
    cupool_status,
    _c.c_void_p,
    _c.c_uint32,
    _c.POINTER(cupool_device),
)

# The device's CUcontext, valid while the handle is. Null on the host.
cupool_device_get_native = _bind(
    "cupool_device_get_native",
    cupool_status,
    cupool_device,
    _c.POINTER(_c.c_void_p),
)

# Describes the device.
cupool_device_get_info = _bind(
    "cupool_device_get_info",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_device_info),
)

# The memory that no process has taken, and the memory in all.
cupool_device_get_memory = _bind(
    "cupool_device_get_memory",
    cupool_status,
    cupool_device,
    _c.POINTER(_c.c_uint64),
    _c.POINTER(_c.c_uint64),
)

# The device's own cached pool, named "default" and made on first use. It is not the driver's
# default pool.
cupool_device_default_pool = _bind(
    "cupool_device_default_pool",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_pool),
)

# The device's default stream: on a GPU, its context's legacy stream.
cupool_device_default_stream = _bind(
    "cupool_device_default_stream",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_stream),
)

# Creates a stream that cupool owns.
cupool_stream_create = _bind(
    "cupool_stream_create",
    cupool_status,
    cupool_device,
    _c.c_uint32,
    _c.POINTER(cupool_stream),
)

# Wraps a CUstream of the device's context. A borrowed stream is touched only by calls that are
# passed its handle, so it may be destroyed before that handle or its blocks are released. Wrapping
# a live stream again finds its cached memory again. 0 and CU_STREAM_LEGACY give the default stream;
# CU_STREAM_PER_THREAD is refused, being another stream on each thread.
cupool_stream_wrap = _bind(
    "cupool_stream_wrap",
    cupool_status,
    cupool_device,
    _c.c_void_p,
    _c.c_uint32,
    _c.c_uint32,
    _c.POINTER(cupool_stream),
)

# The CUstream, valid while the handle is. CU_STREAM_LEGACY for a GPU's default stream; null on the
# host.
cupool_stream_get_native = _bind(
    "cupool_stream_get_native",
    cupool_status,
    cupool_stream,
    _c.POINTER(_c.c_void_p),
)

# Waits for the stream's work, and finishes what is queued on it. Its wholly free segments are then
# on offer to the pool's other streams. Refused during a capture.
cupool_stream_synchronize = _bind(
    "cupool_stream_synchronize",
    cupool_status,
    cupool_stream,
)

# Enqueues what is queued on the stream, and gives its wholly free segments back to their pools, in
# stream order. During a capture it enqueues only the frees of the graph's own blocks.
cupool_stream_flush = _bind(
    "cupool_stream_flush",
    cupool_status,
    cupool_stream,
)

# Sets done to 1 if all of the stream's work has finished, else to 0. Refused during a capture.
cupool_stream_query = _bind(
    "cupool_stream_query",
    cupool_status,
    cupool_stream,
    _c.POINTER(_c.c_uint32),
)

# Makes the stream's later work wait for the event, which may be another GPU's. The host goes on,
# except that a host stream waits here.
cupool_stream_wait_event = _bind(
    "cupool_stream_wait_event",
    cupool_status,
    cupool_stream,
    cupool_event,
)

# Creates an event, without timing. flags must be 0.
cupool_event_create = _bind(
    "cupool_event_create",
    cupool_status,
    cupool_device,
    _c.c_uint32,
    _c.POINTER(cupool_event),
)

# Wraps a CUevent of the device's context.
cupool_event_wrap = _bind(
    "cupool_event_wrap",
    cupool_status,
    cupool_device,
    _c.c_void_p,
    _c.c_uint32,
    _c.POINTER(cupool_event),
)

# The CUevent, valid while the handle is. Null on the host.
cupool_event_get_native = _bind(
    "cupool_event_get_native",
    cupool_status,
    cupool_event,
    _c.POINTER(_c.c_void_p),
)

# Records the work enqueued so far on a stream of the event's device.
cupool_event_record = _bind(
    "cupool_event_record",
    cupool_status,
    cupool_event,
    cupool_stream,
)

# Sets done to 1 if the recorded work has finished, or none was recorded, else to 0. Refused if
# cupool_event_record last recorded it during a capture.
cupool_event_query = _bind(
    "cupool_event_query",
    cupool_status,
    cupool_event,
    _c.POINTER(_c.c_uint32),
)

# Waits for the recorded work. Refused as cupool_event_query is.
cupool_event_synchronize = _bind(
    "cupool_event_synchronize",
    cupool_status,
    cupool_event,
)

# Creates a pool of the device's own memory, which it keeps across syncs unless told otherwise.
cupool_pool_create = _bind(
    "cupool_pool_create",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_pool_options),
    _c.POINTER(cupool_pool),
)

# Wraps a CUmemoryPool of the device, in direct mode. Null options leave the driver pool's settings
# as they are.
cupool_pool_wrap = _bind(
    "cupool_pool_wrap",
    cupool_status,
    cupool_device,
    _c.c_void_p,
    _c.c_uint32,
    _c.POINTER(cupool_pool_options),
    _c.POINTER(cupool_pool),
)

# Replaces all of the pool's settings but its name and mode, which options may repeat or leave out,
# and cannot change. Settings beyond the end of a shorter struct keep their values.
cupool_pool_configure = _bind(
    "cupool_pool_configure",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_pool_options),
)

# The CUmemoryPool, valid while the handle is. Null on the host.
cupool_pool_get_native = _bind(
    "cupool_pool_get_native",
    cupool_status,
    cupool_pool,
    _c.POINTER(_c.c_void_p),
)

# Describes the pool.
cupool_pool_get_info = _bind(
    "cupool_pool_get_info",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_pool_info),
)

# Sums the pool's statistics over its streams. It works on a lost device too.
cupool_pool_get_stats = _bind(
    "cupool_pool_get_stats",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_pool_stats),
)

# Starts both peaks again from the present values.
cupool_pool_reset_peaks = _bind(
    "cupool_pool_reset_peaks",
    cupool_status,
    cupool_pool,
)

# Finishes the device's queued frees, and gives the pool's unused memory back to the system until
# about keep_bytes are reserved. It waits for the streams that hold such memory, and skips those
# that are capturing. For a borrowed stream with no promise it waits for the whole context. That
# spoils a capture on a non-blocking stream of that kind, which cupool cannot see; so does waiting
# for a stream just as another thread begins to capture on it.
cupool_pool_trim = _bind(
    "cupool_pool_trim",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
)

# Allocates a block that is the caller's until cupool_free, and usable in the stream's order. Zero
# bytes give pointer 0. On a capturing stream the block is the graph's. It waits only when the
# pool's queued bytes are past their cap, or when memory runs out: it then does what
# cupool_pool_trim does, for every pool of the device, and tries again. Ordinary memory during a
# capture is also waited for, on a stream of its own.
cupool_alloc = _bind(
    "cupool_alloc",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_ptr),
)

# cupool_alloc with options.
cupool_alloc_ex = _bind(
    "cupool_alloc_ex",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_alloc_options),
    _c.POINTER(cupool_ptr),
)

# Frees a raw block after the work enqueued so far on the stream, and on every stream that it is
# marked for. Stream 0 means the one it was allocated on, and makes the call as safe as
# cupool_release. An older block freed on a capturing stream is held until the graph dies, and a
# graph's own block is freed by a node. Name the stream for both: with stream 0, the hold needs an
# earlier call on the stream in that capture, and the node a later one. Pointer 0 is a no-op. An
# unknown, interior or buffer-owned pointer is an error, and so is a second free, until the address
# is reused.
cupool_free = _bind(
    "cupool_free",
    cupool_status,
    cupool_ptr,
    cupool_stream,
)

# Marks the block around ptr as used on another stream. That stream first waits for the allocation,
# and the block's free follows it. If the block's own stream is borrowed with no promise, the stream
# waits for the whole context; before CUDA 12.5 the host does. On a capturing stream it holds the
# block until the graph dies. Pointer 0 is a no-op.
cupool_pointer_mark_used = _bind(
    "cupool_pointer_mark_used",
    cupool_status,
    cupool_ptr,
    cupool_stream,
)

# Describes the live block around ptr. Memory that cupool does not own is an error.
cupool_pointer_get_info = _bind(
    "cupool_pointer_get_info",
    cupool_status,
    cupool_ptr,
    _c.POINTER(cupool_pointer_info),
)

# The pool of the live block around ptr, or 0 for adopted foreign memory.
cupool_pointer_get_pool = _bind(
    "cupool_pointer_get_pool",
    cupool_status,
    cupool_ptr,
    _c.POINTER(cupool_pool),
)

# Allocates as cupool_alloc does, into a buffer that owns the block. Refused on a capturing stream,
# unless the pool serves ordinary memory there.
cupool_buffer_alloc = _bind(
    "cupool_buffer_alloc",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_buffer),
)

# cupool_buffer_alloc with options.
cupool_buffer_alloc_ex = _bind(
    "cupool_buffer_alloc_ex",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_alloc_options),
    _c.POINTER(cupool_buffer),
)

# Makes a buffer of memory that is usable in the stream's order. CUPOOL_OWNED adopts, once, the
# start of a raw cupool block or of an allocation by cuMemAlloc, a driver pool, cuMemHostAlloc or
# cuMemAllocManaged. The driver frees the last two only after waiting for the whole GPU, so their
# free is left to synchronize, trim, running out or the next open. CUPOOL_BORROWED takes any range.
cupool_buffer_wrap = _bind(
    "cupool_buffer_wrap",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
    _c.POINTER(cupool_buffer),
)

# cupool_buffer_wrap with options. With a release callback, CUPOOL_OWNED adopts foreign memory of
# any origin, and CUPOOL_BORROWED tells its owner when cupool has finished with it. If the call
# fails, the callback is not run.
cupool_buffer_wrap_ex = _bind(
    "cupool_buffer_wrap_ex",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
    _c.POINTER(cupool_buffer_wrap_options),
    _c.POINTER(cupool_buffer),
)

# Spends the only handle to an owned buffer, and makes its memory raw again: a cupool block is the
# caller's until cupool_free, and foreign memory goes back to the allocator that made it. Refused
# while it is shared or viewed, and for a buffer with a release callback.
cupool_buffer_detach = _bind(
    "cupool_buffer_detach",
    cupool_status,
    cupool_buffer,
    _c.POINTER(cupool_ptr),
)

# Makes a buffer of part of another, which keeps all of that memory alive.
cupool_buffer_view = _bind(
    "cupool_buffer_view",
    cupool_status,
    cupool_buffer,
    _c.c_uint64,
    _c.c_uint64,
    _c.POINTER(cupool_buffer),
)

# The buffer's address and size.
cupool_buffer_get_range = _bind(
    "cupool_buffer_get_range",
    cupool_status,
    cupool_buffer,
    _c.POINTER(cupool_ptr),
    _c.POINTER(_c.c_uint64),
)

# cupool_pointer_mark_used for a buffer, which may be borrowed.
cupool_buffer_mark_used = _bind(
    "cupool_buffer_mark_used",
    cupool_status,
    cupool_buffer,
    cupool_stream,
)

# Releases the handle, and makes the memory's free follow the stream, as cupool_free does. Buffer 0
# is a no-op.
cupool_buffer_release_on = _bind(
    "cupool_buffer_release_on",
    cupool_status,
    cupool_buffer,
    cupool_stream,
)

# Stops cupool from running callbacks, for good, and waits for any that are running. A managed
# runtime calls this as the process ends.
cupool_callbacks_disable = _bind(
    "cupool_callbacks_disable",
    cupool_status,
)

# Copies in the stream's order, in whichever direction the addresses imply. Ranges in cupool's
# blocks are checked against their bounds and marked as used on the stream. The call waits if either
# side is host memory, other than pinned memory that cupool owns, so a collector may move that
# memory straight after. A copy that waits is refused during a capture. The ranges must not overlap,
# and a host stream copies only memory that the CPU can touch and no GPU stream orders.
cupool_copy = _bind(
    "cupool_copy",
    cupool_status,
    cupool_ptr,
    cupool_ptr,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
)

# Fills a range with a value that is width (1, 2 or 4) bytes wide; dst and bytes are multiples of
# width. It checks, marks, waits and takes flags as cupool_copy does, and always waits for pageable
# memory.
cupool_fill = _bind(
    "cupool_fill",
    cupool_status,
    cupool_ptr,
    _c.c_uint32,
    _c.c_uint32,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
)
