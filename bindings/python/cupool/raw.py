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
cupool_scope = _c.c_uint64
cupool_hook = _c.c_uint64
cupool_graph_heap = _c.c_uint64
cupool_announcement = _c.c_uint64

CUPOOL_OWNED = 1
CUPOOL_BORROWED = 2
CUPOOL_MEMORY_DEVICE = 1
CUPOOL_MEMORY_HOST = 2
CUPOOL_MEMORY_PINNED = 3
CUPOOL_MEMORY_MANAGED = 4
CUPOOL_VERSION_MAJOR = 0
CUPOOL_VERSION_MINOR = 4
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
CUPOOL_ERROR_BAD_DESCRIPTOR = 23
CUPOOL_ERROR_PAUSED = 24
CUPOOL_ERROR_CORRUPTED = 25
CUPOOL_HOST = -1
CUPOOL_FEATURE_POOLS = 1
CUPOOL_STREAM_NON_BLOCKING = 1
CUPOOL_STREAM_OUTLIVES_POOL = 2
CUPOOL_STREAM_KEEP_PROMISE = 4
CUPOOL_POOL_DIRECT = 1
CUPOOL_POOL_ORDINARY_IN_CAPTURE = 2
CUPOOL_POOL_NO_EVENT_REUSE = 4
CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE = 8
CUPOOL_POOL_NO_INTERNAL_REUSE = 16
CUPOOL_POOL_SHAREABLE = 32
CUPOOL_POOL_PLAIN = 64
CUPOOL_POOL_LOCKED = 128
CUPOOL_POOL_IMPORTED = 256
CUPOOL_POOL_EXPANDABLE = 512
CUPOOL_POOL_UNMARKED_STREAMS = 1024
CUPOOL_POOL_CHECKED = 2048
CUPOOL_KEEP_NONE = 1
CUPOOL_STATS_PAUSED = 1
CUPOOL_PAUSE_DISCARD = 1
CUPOOL_ACCESS_NONE = 0
CUPOOL_ACCESS_READ_WRITE = 1
CUPOOL_POINTER_IN_BUFFER = 1
CUPOOL_POINTER_IN_GRAPH = 2
CUPOOL_POINTER_IN_SCOPE = 4
CUPOOL_POINTER_SPILLED = 8
CUPOOL_POINTER_PAUSED = 16
CUPOOL_ALLOC_TRY = 1
CUPOOL_MARK_ORDERED = 1
CUPOOL_ADVICE_READ_MOSTLY = 1
CUPOOL_ADVICE_UNSET_READ_MOSTLY = 2
CUPOOL_ADVICE_PREFERRED_LOCATION = 3
CUPOOL_ADVICE_UNSET_PREFERRED_LOCATION = 4
CUPOOL_ADVICE_ACCESSED_BY = 5
CUPOOL_ADVICE_UNSET_ACCESSED_BY = 6
CUPOOL_DESCRIPTOR_BYTES = 128
CUPOOL_SEND_REUSABLE = 1
CUPOOL_SCOPE_OVERFLOW_TO_POOL = 1
CUPOOL_COPY_WAIT = 1
CUPOOL_COPY_ASYNC_HOST = 2
CUPOOL_COPY_NO_WAIT = 4
CUPOOL_COPY_ORDERED = 8
CUPOOL_SEGMENT_SMALL = 1
CUPOOL_SEGMENT_GRAPH = 2
CUPOOL_TYPE_INT8 = 1
CUPOOL_TYPE_UINT8 = 2
CUPOOL_TYPE_INT16 = 3
CUPOOL_TYPE_UINT16 = 4
CUPOOL_TYPE_INT32 = 5
CUPOOL_TYPE_UINT32 = 6
CUPOOL_TYPE_INT64 = 7
CUPOOL_TYPE_UINT64 = 8
CUPOOL_TYPE_FLOAT16 = 9
CUPOOL_TYPE_BFLOAT16 = 10
CUPOOL_TYPE_FLOAT32 = 11
CUPOOL_TYPE_FLOAT64 = 12

# Runs once, after the last handle has gone and the GPU has finished with the memory, inside some
# cupool call on any thread. No lock is held: it may call cupool and CUDA.
cupool_release_callback = _c.CFUNCTYPE(
    None,
    _c.c_void_p,
    cupool_ptr,
    _c.c_uint64,
)

# Asked to free memory. It runs on the thread of an allocation that has found no room, and bytes is
# that allocation's size. If the driver has no memory for another kind of call, bytes is 2 MiB. No
# lock is held: it may call cupool and CUDA, and wait for threads that do. round counts from 0;
# there are up to 16, and up to 3 in which none of the pool's blocks is freed. A pool's callbacks
# run on one thread at a time, and another thread waits up to 5 seconds for each round. An
# allocation inside a callback runs no callbacks.
cupool_pressure_callback = _c.CFUNCTYPE(
    None,
    _c.c_void_p,
    _c.c_uint64,
    _c.c_uint32,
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
        ("limit_bytes", _c.c_uint64),
        ("spill_bytes", _c.c_uint64),
        ("headroom_bytes", _c.c_uint64),
        ("headroom_ppm", _c.c_uint32),
        ("memory", _c.c_uint32),
        ("max_reserved_bytes", _c.c_uint64),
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
        ("limit_bytes", _c.c_uint64),
        ("spill_bytes", _c.c_uint64),
        ("headroom_bytes", _c.c_uint64),
        ("headroom_ppm", _c.c_uint64),
        ("max_reserved_bytes", _c.c_uint64),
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
        ("spilled_bytes", _c.c_uint64),
        ("spilled_blocks", _c.c_uint64),
        ("spill_count", _c.c_uint64),
        ("paused_bytes", _c.c_uint64),
        ("backup_bytes", _c.c_uint64),
        ("graph_bytes", _c.c_uint64),
        ("retry_count", _c.c_uint64),
        ("sent_buffers", _c.c_uint64),
    )


class cupool_alloc_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("alignment", _c.c_uint64),
        ("tag", _c.c_char_p),
        ("source", _c.c_char_p),
        ("graph_heap", cupool_graph_heap),
        ("address", cupool_ptr),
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


class cupool_pressure_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("relieve", cupool_pressure_callback),
        ("release", cupool_release_callback),
        ("user_data", _c.c_void_p),
    )


class cupool_scope_options(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("name", _c.c_char_p),
        ("workspace", cupool_buffer),
    )


class cupool_live_block(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("base", cupool_ptr),
        ("bytes", _c.c_uint64),
        ("pool_id", _c.c_uint64),
        ("stream_id", _c.c_uint64),
        ("age_ms", _c.c_uint64),
        ("ordinal", _c.c_int32),
        ("memory", _c.c_uint32),
        ("pool_name", _c.c_char * 128),
        ("tag", _c.c_char * 128),
        ("source", _c.c_char * 128),
    )


class cupool_segment_info(_c.Structure):
    _fields_ = (
        ("struct_size", _c.c_uint32),
        ("flags", _c.c_uint32),
        ("base", cupool_ptr),
        ("bytes", _c.c_uint64),
        ("stream_id", _c.c_uint64),
        ("live_bytes", _c.c_uint64),
        ("live_blocks", _c.c_uint64),
        ("queued_bytes", _c.c_uint64),
        ("queued_blocks", _c.c_uint64),
        ("idle_bytes", _c.c_uint64),
        ("idle_blocks", _c.c_uint64),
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
# owned buffer's memory is freed with its last handle, as by cupool_free with stream 0.
cupool_release = _bind(
    "cupool_release",
    cupool_status,
    cupool_handle,
)

# Makes a second handle to the same object.
cupool_share = _bind(
    "cupool_share",
    cupool_status,
    cupool_handle,
    _c.POINTER(cupool_handle),
)

# The device of any handle but a hook or a graph heap. It is opened again if need be.
cupool_get_device = _bind(
    "cupool_get_device",
    cupool_status,
    cupool_handle,
    _c.POINTER(cupool_device),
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
# closed devices, slow frees included.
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

# Makes every default pool that does not exist yet an expandable one, where its GPU allows that and
# CUPOOL_EXPANDABLE is not 0. It does not start CUDA, and cannot fail.
cupool_prefer_expandable = _bind(
    "cupool_prefer_expandable",
    cupool_status,
)

# The device's own pool of pinned memory, named "pinned".
cupool_device_pinned_pool = _bind(
    "cupool_device_pinned_pool",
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

# Says that the calling thread is about to begin a capture in the device's context, on any stream.
# No call spoils it until the announcement is released. Any thread may release it, once all of this
# thread's captures have ended.
cupool_device_announce_capture = _bind(
    "cupool_device_announce_capture",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_announcement),
)

# Creates a stream that cupool owns.
cupool_stream_create = _bind(
    "cupool_stream_create",
    cupool_status,
    cupool_device,
    _c.c_uint32,
    _c.POINTER(cupool_stream),
)

# Wraps a CUstream of the device's context, or from CUDA 12.5 of a green context made from it. A
# borrowed stream is touched only by calls that are passed its handle, so it may be destroyed before
# that handle or its blocks are released. Wrapping a live stream again finds its cached memory
# again. 0 and CU_STREAM_LEGACY give the default stream. The handle for CU_STREAM_PER_THREAD stands
# in each call for the calling thread's stream, which is borrowed with no promise.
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

# The stream's number in lists of blocks and in traces: unique in the process, and never 0.
cupool_stream_get_id = _bind(
    "cupool_stream_get_id",
    cupool_status,
    cupool_stream,
    _c.POINTER(_c.c_uint64),
)

# Waits for the stream's work, and finishes what is queued on it and the device's slow frees.
# Refused during a capture.
cupool_stream_synchronize = _bind(
    "cupool_stream_synchronize",
    cupool_status,
    cupool_stream,
)

# Enqueues what is queued on the stream, and gives its wholly free chunks and pages back, in stream
# order. During a capture it enqueues only the frees of the graph's own blocks.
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

# Creates a pool, which keeps its memory across syncs unless told otherwise. Memory that the CPU can
# touch is handed out only once the GPU has finished with it. Pinned, managed and plain device
# memory dies with the device's context, and is always ordinary memory in a capture. On the host
# device, host memory stands in for every kind. If 32 released pools still hold memory, or they have
# left the driver no room for another, it waits for the whole GPU. Managed memory is refused on a
# GPU with no concurrent managed access.
cupool_pool_create = _bind(
    "cupool_pool_create",
    cupool_status,
    cupool_device,
    _c.POINTER(cupool_pool_options),
    _c.POINTER(cupool_pool),
)

# Wraps a CUmemoryPool of the device, in direct mode. Null options leave the driver pool's settings
# as they are. Synchronize the context before destroying a borrowed one.
cupool_pool_wrap = _bind(
    "cupool_pool_wrap",
    cupool_status,
    cupool_device,
    _c.c_void_p,
    _c.c_uint32,
    _c.POINTER(cupool_pool_options),
    _c.POINTER(cupool_pool),
)

# Replaces all of the pool's settings but its name and those that are fixed, which options may
# repeat or leave out. Settings beyond the end of a shorter struct keep their values. A limit below
# the live bytes frees nothing, and refuses allocations until they are under it. Lowering
# max_reserved_bytes below the reserved bytes trims the pool, which may wait.
cupool_pool_configure = _bind(
    "cupool_pool_configure",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_pool_options),
)

# The CUmemoryPool, valid while the handle is. Null where no driver pool stands behind it.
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
# about keep_bytes are reserved. It waits for the streams that hold such memory. It waits for the
# whole GPU if one of those is capturing or is borrowed with no promise, or if the memory comes back
# only after the GPU. It spoils no capture.
cupool_pool_trim = _bind(
    "cupool_pool_trim",
    cupool_status,
    cupool_pool,
    _c.c_uint64,
)

# Waits for the whole GPU, and examines all of a checked pool. A stray write is printed on standard
# error when it is found, here or in other calls, and again at exit if no call has reported it. One
# later call then fails with CUPOOL_ERROR_CORRUPTED: this one, a trim or an allocation of that pool,
# or a synchronize on its device. The pool goes on working. A freed block is watched from the next
# call that names its stream, or with CUPOOL_POOL_UNMARKED_STREAMS the next allocation there, until
# it leaves the quarantine. A process that has checked pools waits for the GPU at exit.
cupool_pool_check = _bind(
    "cupool_pool_check",
    cupool_status,
    cupool_pool,
)

# Names the source line of this thread's next call, for a checked pool's reports. That call should
# free or release a block, or add one to a scope. The line is UTF-8, and is copied and cut to 127
# bytes. It cannot fail.
cupool_note_source = _bind(
    "cupool_note_source",
    cupool_status,
    _c.c_char_p,
)

# Gives all of an expandable pool's device memory back, and keeps its contents in host memory. It
# first waits for all work in the GPU's contexts. It spoils no capture, but is refused while it can
# tell that one is under way. Until the pool is resumed, its blocks can be freed but no work may
# touch them, and allocations, copies and fills fail with CUPOOL_ERROR_PAUSED. Pausing a paused pool
# changes nothing. A direct pool, and one on the host device, follow these rules but leave their
# live blocks where they are.
cupool_pool_pause = _bind(
    "cupool_pool_pause",
    cupool_status,
    cupool_pool,
    _c.c_uint32,
)

# Brings a paused pool's live blocks back at the same addresses, and waits until they are there.
# When memory runs out it trims and calls the pressure callbacks as an allocation does. If it still
# fails, the pool stays paused with nothing lost. Resuming a running pool changes nothing.
cupool_pool_resume = _bind(
    "cupool_pool_resume",
    cupool_status,
    cupool_pool,
)

# Grants or withdraws another GPU's access to all blocks of a driver pool or an expandable one,
# present and future. Kernels need it; copies do not. A GPU that is no peer is refused. The access
# to any other pool's memory cannot change.
cupool_pool_set_access = _bind(
    "cupool_pool_set_access",
    cupool_status,
    cupool_pool,
    _c.c_int32,
    _c.c_uint32,
)

# Sets access to what a GPU, or with CUPOOL_HOST the CPU, may do with the pool's blocks.
cupool_pool_get_access = _bind(
    "cupool_pool_get_access",
    cupool_status,
    cupool_pool,
    _c.c_int32,
    _c.POINTER(_c.c_uint32),
)

# Allocates a block that is the caller's until cupool_free, and usable in the stream's order. Zero
# bytes give pointer 0. On a capturing stream the block is a node of the graph, which no statistic
# or limit counts; ordinary memory there is waited for, on a stream of its own. When more than
# max_queued_bytes are freed but behind other streams, the stream is made to wait for the oldest;
# for memory that the CPU can touch, the host waits. It does slow frees before it would add to many
# that are due. When memory runs out it waits for freed memory and trims the device's pools if that
# can help, calls the pool's pressure callbacks and starts again, spills if the pool may, and only
# then fails.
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
# cupool_release. Pointer 0 is a no-op. An unknown, interior or buffer-owned pointer is an error,
# and so is a second free, until the address is reused. If one of those streams is capturing, a
# block from before the capture is held until the graph dies, and a graph's own block is freed by a
# node. With stream 0, cupool sees the capture on a borrowed stream with no promise only if some
# call has named the stream during it. And if another thread was the last to name the stream, the
# node is added only by the next call that names it.
cupool_free = _bind(
    "cupool_free",
    cupool_status,
    cupool_ptr,
    cupool_stream,
)

# Marks the block around ptr as used on another stream. That stream first waits for the allocation,
# and the block's free follows it. If the block's own stream is borrowed with no promise, the stream
# waits for the whole context; before CUDA 12.5, or beside a capture that cupool knows of, the host
# does. On a capturing stream it holds the block until the graph dies. Pointer 0 is a no-op.
cupool_pointer_mark_used = _bind(
    "cupool_pointer_mark_used",
    cupool_status,
    cupool_ptr,
    cupool_stream,
)

# cupool_pointer_mark_used with CUPOOL_MARK_ flags.
cupool_pointer_mark_used_ex = _bind(
    "cupool_pointer_mark_used_ex",
    cupool_status,
    cupool_ptr,
    cupool_stream,
    _c.c_uint32,
)

# Says that any stream may use the block around ptr, as after it is handed to another library. Once
# it is freed, nobody gets it until after the GPU. Nothing waits. Pointer 0 is a no-op.
cupool_pointer_mark_exported = _bind(
    "cupool_pointer_mark_exported",
    cupool_status,
    cupool_ptr,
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

# Says where any memory is: its device's ordinal and its CUPOOL_MEMORY_ value. For memory that
# cupool does not own it asks the driver, but does not start it. So until GPUs have been counted or
# opened, such memory is the host's, as is an address that the driver does not know.
cupool_pointer_locate = _bind(
    "cupool_pointer_locate",
    cupool_status,
    cupool_ptr,
    _c.POINTER(_c.c_int32),
    _c.POINTER(_c.c_uint32),
)

# Moves managed memory to a GPU or to CUPOOL_HOST, in the stream's order. It checks and marks the
# range as cupool_copy does, and is refused during a capture. Any other memory is an error, except
# on a host stream, where there is nothing to do.
cupool_managed_prefetch = _bind(
    "cupool_managed_prefetch",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    _c.c_int32,
    cupool_stream,
)

# Tells the driver how managed memory will be used, by a GPU or CUPOOL_HOST. Advice covers whole
# pages, and stays with them when the block is freed. It does nothing to the host device's blocks.
cupool_managed_advise = _bind(
    "cupool_managed_advise",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    _c.c_uint32,
    _c.c_int32,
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
# cuMemAllocManaged. CUPOOL_BORROWED takes any range.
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
# fails, the callback is not run. Before it adopts memory or takes a callback, it does the slow
# frees if many are due.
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

# Registers the caller's host memory as pinned, for as long as the buffer lives. Copies then treat
# it as cupool's own. After the last handle, unregistering is a slow free, and the release callback
# says when the range is the caller's again; it must stay allocated until then. If the call fails,
# the callback is not run. It first does the slow frees, if many are due. Refused on a GPU that
# cannot use registered memory's host address.
cupool_buffer_register = _bind(
    "cupool_buffer_register",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_buffer_wrap_options),
    _c.POINTER(cupool_buffer),
)

# Releases the only handle to an owned buffer, and makes its memory raw again. A cupool block is
# then the caller's until cupool_free, and foreign memory is the caller's to free with the allocator
# that made it. Refused while it is shared or viewed, and if it is registered, imported or has a
# callback.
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

# The stream that the buffer's memory is ordered on. Refused for a borrowed stream with no promise
# and no handle left, which may have been destroyed.
cupool_buffer_get_stream = _bind(
    "cupool_buffer_get_stream",
    cupool_status,
    cupool_buffer,
    _c.POINTER(cupool_stream),
)

# cupool_pointer_mark_used for a buffer, which may be borrowed.
cupool_buffer_mark_used = _bind(
    "cupool_buffer_mark_used",
    cupool_status,
    cupool_buffer,
    cupool_stream,
)

# cupool_buffer_mark_used with CUPOOL_MARK_ flags.
cupool_buffer_mark_used_ex = _bind(
    "cupool_buffer_mark_used_ex",
    cupool_status,
    cupool_buffer,
    cupool_stream,
    _c.c_uint32,
)

# cupool_pointer_mark_exported for a buffer, which may be borrowed.
cupool_buffer_mark_exported = _bind(
    "cupool_buffer_mark_exported",
    cupool_status,
    cupool_buffer,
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
# runtime calls this as the process begins to exit, before it frees its own objects. So the first
# call also prints the list that CUPOOL_LEAKS asks for, and writes the trace's exit row.
cupool_callbacks_disable = _bind(
    "cupool_callbacks_disable",
    cupool_status,
)

# Creates a heap for graphs to share; flags must be 0. It keeps its memory until its last handle is
# released and its graphs have died. Like any heap, it reuses a block only for the same pool and
# stream, so capture its graphs on one stream. An allocation that names the heap in its options
# comes from it even outside a capture, and in one it joins the capture to the heap. Such an
# allocation may ask for the address of a freed block, to make that block live again as a graph left
# it; it waits for the block's uses if it has to.
cupool_graph_heap_create = _bind(
    "cupool_graph_heap_create",
    cupool_status,
    _c.c_uint32,
    _c.POINTER(cupool_graph_heap),
)

# Makes the capture under way on the stream take ordinary memory from the heap, whatever its pools'
# flags, while the heap has a handle and until another capture joins it. This promises that the
# heap's graphs never run at the same time. A block that was freed, or was not yet allocated, when
# one of them was captured may be overwritten by each launch of that one.
cupool_graph_heap_join = _bind(
    "cupool_graph_heap_join",
    cupool_status,
    cupool_graph_heap,
    cupool_stream,
)

# Adds a callback after the pool's others, until the hook is released. A hook keeps nothing alive.
# If the call fails, neither callback is run.
cupool_pool_on_pressure = _bind(
    "cupool_pool_on_pressure",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_pressure_options),
    _c.POINTER(cupool_hook),
)

# Waits for the buffer's stream, or for the whole GPU if that is borrowed with no promise, and
# writes a descriptor for one receiver into capacity bytes. The memory must be from a shareable or
# an expandable pool. The caller may release the buffer at once: its block lasts until the receiver
# has finished with it or has died, unless it is only borrowed. This process must live until the
# descriptor is received. It listens on a local socket, and serves only its own user.
cupool_buffer_send = _bind(
    "cupool_buffer_send",
    cupool_status,
    cupool_buffer,
    _c.c_uint32,
    _c.c_void_p,
    _c.c_uint64,
)

# Sends as cupool_buffer_send does, and ties the descriptor to a channel: the file descriptor of the
# pipe or socket that you will write it to. When the other end closes, as when the receiver dies, a
# descriptor that has not been received is withdrawn. So until it has been, the receiver must keep
# its end open, and neither side may call shutdown. Over TCP, only a close that leaves bytes unread
# is seen. writer is 0, or the stream that writes the buffer. With a stream this call does not wait,
# and the receive waits instead, for the work that the stream has now. That is refused during a
# capture. The file stays yours, and you may close it once you have written. The other end sees that
# when it has received every descriptor. If it reads one and does not receive it, or goes on writing
# to you, it sees the close 5 seconds late, and the descriptors are then no longer tied.
cupool_buffer_send_tied = _bind(
    "cupool_buffer_send_tied",
    cupool_status,
    cupool_buffer,
    cupool_stream,
    _c.c_uint64,
    _c.c_void_p,
    _c.c_uint64,
)

# Opens a sent buffer on a stream of the same GPU, with no copy. After its release, the first call
# to find that the GPU has finished with it gives it back to the sender. It stays good if the sender
# dies. A process may receive its own descriptor, which withdraws it. Refused during a capture.
cupool_buffer_receive = _bind(
    "cupool_buffer_receive",
    cupool_status,
    _c.c_void_p,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_buffer),
)

# Writes the descriptor of a CUPOOL_POOL_SHAREABLE pool into capacity bytes, and opens a file
# descriptor for it, with close-on-exec set. The caller hands that to the importer, by inheritance
# or over a Unix socket, and closes it.
cupool_pool_export = _bind(
    "cupool_pool_export",
    cupool_status,
    cupool_pool,
    _c.c_void_p,
    _c.c_uint64,
    _c.POINTER(_c.c_uint64),
)

# Opens an exported pool on the same GPU. It allocates nothing, and serves cupool_buffer_import. The
# file descriptor stays the caller's. Importing it again gives a handle to the same pool.
cupool_pool_import = _bind(
    "cupool_pool_import",
    cupool_status,
    cupool_device,
    _c.c_void_p,
    _c.c_uint64,
    _c.c_uint64,
    _c.POINTER(cupool_pool),
)

# Writes the descriptor of the block that starts at ptr, whose pool has been exported. Streams do
# not order two processes: synchronize before the importer uses the block, and free it only after
# the importer has released it and synchronized.
cupool_pointer_export = _bind(
    "cupool_pointer_export",
    cupool_status,
    cupool_ptr,
    _c.c_void_p,
    _c.c_uint64,
)

# Opens an exported block of an imported pool, as a buffer on the stream. Importing it again gives a
# handle to the same memory. Refused during a capture.
cupool_buffer_import = _bind(
    "cupool_buffer_import",
    cupool_status,
    cupool_pool,
    _c.c_void_p,
    _c.c_uint64,
    cupool_stream,
    _c.POINTER(cupool_buffer),
)

# Creates a scope, which owns the temporaries of one operation. Its last release frees them all, as
# cupool_free with stream 0 does. A call on the scope counts as naming its stream. The stream waits
# for the others that have used a workspace; if the CPU can touch that, so does this call.
cupool_scope_create = _bind(
    "cupool_scope_create",
    cupool_status,
    cupool_pool,
    cupool_stream,
    _c.POINTER(cupool_scope_options),
    _c.POINTER(cupool_scope),
)

# Allocates a member, as cupool_alloc does. In a capture it is ordinary memory, from any pool.
cupool_scope_alloc = _bind(
    "cupool_scope_alloc",
    cupool_status,
    cupool_scope,
    _c.c_uint64,
    _c.POINTER(cupool_ptr),
)

# Allocates a member and copies src into it; with src 0 it only allocates. Host memory that cupool
# does not own is read during the call, and not in the stream's order. Up to 2 MiB of it goes
# without waiting for the GPU, while there is staging memory and the member is not pageable; it is
# refused during a capture. Any other source is copied as by cupool_copy.
cupool_scope_upload = _bind(
    "cupool_scope_upload",
    cupool_status,
    cupool_scope,
    cupool_ptr,
    _c.c_uint64,
    _c.POINTER(cupool_ptr),
)

# cupool_scope_upload for each of count ranges, packed into one block and one transfer for every 2
# MiB. It fills out with count addresses. On failure, there are no new members.
cupool_scope_upload_batch = _bind(
    "cupool_scope_upload_batch",
    cupool_status,
    cupool_scope,
    _c.POINTER(cupool_ptr),
    _c.POINTER(_c.c_uint64),
    _c.c_uint64,
    _c.POINTER(cupool_ptr),
)

# cupool_stream_synchronize for the scope's stream.
cupool_scope_synchronize = _bind(
    "cupool_scope_synchronize",
    cupool_status,
    cupool_scope,
)

# Frees a member early, in the stream's order; 0 is a no-op. A batch's block goes with its last
# member. A workspace of device memory is reused from the end of its last live member.
cupool_scope_free = _bind(
    "cupool_scope_free",
    cupool_status,
    cupool_scope,
    cupool_ptr,
)

# Moves a member out, as a raw block that is the caller's until cupool_free; 0 is a no-op. Refused
# for part of a workspace or of a batch, which is no block of its own.
cupool_scope_detach = _bind(
    "cupool_scope_detach",
    cupool_status,
    cupool_scope,
    cupool_ptr,
)

# Copies in the stream's order, in whichever direction the addresses imply. Ranges in cupool's
# blocks are checked against their bounds and marked as used on the stream. The call waits if either
# side is host memory, other than pinned memory that cupool owns, so a collector may move that
# memory straight after. A copy that waits is refused during a capture. The ranges must not overlap,
# and a host stream copies only memory that the CPU can touch and no GPU stream orders. A copy
# between two GPUs takes a stream of either, and needs no peer access.
cupool_copy = _bind(
    "cupool_copy",
    cupool_status,
    cupool_ptr,
    cupool_ptr,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
)

# cupool_copy for rows of width bytes, whose starts lie a pitch of bytes apart. A pitch is at least
# the width. The rows of the two sides may interleave.
cupool_copy_2d = _bind(
    "cupool_copy_2d",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    cupool_ptr,
    _c.c_uint64,
    _c.c_uint64,
    _c.c_uint64,
    cupool_stream,
    _c.c_uint32,
)

# cupool_copy for each of count ranges, in order. All are checked before any is copied, and the call
# waits if any of them would.
cupool_copy_batch = _bind(
    "cupool_copy_batch",
    cupool_status,
    _c.POINTER(cupool_ptr),
    _c.POINTER(cupool_ptr),
    _c.POINTER(_c.c_uint64),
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

# Caps the threads that help with large pageable copies. They start on first need, and end when
# idle. With 0, such copies are left to the driver; UINT32_MAX is the default.
cupool_workers_set_limit = _bind(
    "cupool_workers_set_limit",
    cupool_status,
    _c.c_uint32,
)

# The most workers that a copy may now use: the cap, within 11 and this thread's other cores.
cupool_workers_get_limit = _bind(
    "cupool_workers_get_limit",
    cupool_status,
    _c.POINTER(_c.c_uint32),
)

# Lists the live blocks of a pool, or with pool 0 all that cupool owns, in order of address. Sets
# count to how many there are, and describes the first capacity of them. Set struct_size in the
# array's first item; with capacity 0 the array may be null. A block that another thread allocates
# or frees meanwhile may be left out. It works on a lost device too.
cupool_pool_list_blocks = _bind(
    "cupool_pool_list_blocks",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_live_block),
    _c.c_uint64,
    _c.POINTER(_c.c_uint64),
)

# Lists a pool's segments, as cupool_pool_list_blocks lists blocks. Each is a run of memory that one
# stream has, or that is idle. What a driver pool has reserved and not handed out is in none.
cupool_pool_list_segments = _bind(
    "cupool_pool_list_segments",
    cupool_status,
    cupool_pool,
    _c.POINTER(cupool_segment_info),
    _c.c_uint64,
    _c.POINTER(_c.c_uint64),
)

# Writes count elements of any memory as terminated text, such as "1, 2.5, nan", in every locale
# alike. It checks the range and waits as a download does. shown is how many fitted; if not all, the
# text ends in "...". capacity is at least 4, and 26 bytes for each element are enough.
cupool_format = _bind(
    "cupool_format",
    cupool_status,
    cupool_ptr,
    _c.c_uint64,
    _c.c_uint32,
    cupool_stream,
    _c.c_char_p,
    _c.c_uint64,
    _c.POINTER(_c.c_uint64),
)
