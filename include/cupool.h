/* cupool: stream-ordered GPU memory that is safe to release from anywhere.
 *
 * These rules hold for every function, and are not repeated below.
 *
 * Results   A function returns CUPOOL_OK or an error, and puts its results last. A failed call
 *           zeroes its scalar results, leaves its structs alone and changes nothing else;
 *           cupool_last_error says why it failed.
 * Handles   Every handle that a call returns is new, and is given to cupool_release exactly once.
 *           Objects keep what they need alive, so any order of release is right.
 * Threads   Any thread may call any function at any time. No call depends on the thread's current
 *           CUDA context or leaves it changed.
 * Waiting   A function waits for the GPU only where its comment says so.
 * Finished  Once a call has waited for a stream or found it finished, memory past its pools'
 *           release thresholds goes back. If more than half of the GPU's memory is taken, the
 *           stream's cache also goes back to the driver, where that would help other libraries.
 * No room   If the driver has no memory for a call on an open device, the call trims the GPU's
 *           pools, which waits, and runs their pressure callbacks before it fails.
 * Structs   Zero the struct, then set struct_size to its sizeof. Zero means the default in every
 *           field, and a null options pointer means all defaults. Structs only grow at the end.
 * Queues    Releasing is bookkeeping. The driver work that it leaves is queued on a stream, and is
 *           done by the next call that names the stream, by trim, or when memory runs out.
 * Slow      The driver frees pinned, managed and plain device memory, and unregisters a range, only
 * frees     after waiting for the whole GPU. A released shareable pool needs that wait too. Those
 *           are left to cupool_stream_synchronize, trim, running out and the next open, which then
 *           wait likewise.
 * The GPU   Some memory may be in use on streams that cupool was not told of. It comes back only
 *           "after the GPU", which means once all the work that its context had at the time of the
 *           free has finished. See "Captures".
 *
 * SPDX-License-Identifier: MIT */
#ifndef CUPOOL_H
#define CUPOOL_H

#include <stdint.h>

#ifndef CUPOOL_API
#define CUPOOL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

typedef int32_t cupool_status;

/* A CUdeviceptr, or a host address. */
typedef uint64_t cupool_ptr;

/* Never equal to an address or a native stream value. 0 is no handle. */
typedef uint64_t cupool_handle;
typedef cupool_handle cupool_device;
typedef cupool_handle cupool_pool;
typedef cupool_handle cupool_stream;
typedef cupool_handle cupool_buffer;
typedef cupool_handle cupool_event;
typedef cupool_handle cupool_scope;
typedef cupool_handle cupool_hook;
typedef cupool_handle cupool_graph_heap;
typedef cupool_handle cupool_announcement;

/* Ownership is always stated: 0 is neither, and is refused. */
#define CUPOOL_OWNED    1u /* cupool destroys or frees it when nothing needs it any more */
#define CUPOOL_BORROWED 2u /* cupool never does */

#define CUPOOL_MEMORY_DEVICE  1u
#define CUPOOL_MEMORY_HOST    2u /* pageable */
#define CUPOOL_MEMORY_PINNED  3u
#define CUPOOL_MEMORY_MANAGED 4u

/* ---- Version and errors ---- */

#define CUPOOL_VERSION_MAJOR 0
#define CUPOOL_VERSION_MINOR 4
#define CUPOOL_VERSION_PATCH 0

#define CUPOOL_OK                      0
#define CUPOOL_ERROR_INVALID_ARGUMENT  1  /* a value that the call does not accept */
#define CUPOOL_ERROR_NULL_ARGUMENT     2  /* a null pointer where one is needed */
#define CUPOOL_ERROR_UNKNOWN_FLAG      3  /* a flag or option that this version lacks */
#define CUPOOL_ERROR_INVALID_HANDLE    4  /* a value that was never a handle */
#define CUPOOL_ERROR_STALE_HANDLE      5  /* a handle that was released */
#define CUPOOL_ERROR_WRONG_HANDLE_KIND 6  /* a pool where a stream belongs, and the like */
#define CUPOOL_ERROR_INVALID_POINTER   7  /* unknown, interior or already freed */
#define CUPOOL_ERROR_OWNERSHIP         8  /* not the caller's to free, adopt or detach */
#define CUPOOL_ERROR_OVERFLOW          9  /* a size or range that would wrap */
#define CUPOOL_ERROR_OUT_OF_BOUNDS     10 /* a range past the end of its block or buffer */
#define CUPOOL_ERROR_WRONG_DEVICE      11 /* arguments that belong to different devices */
#define CUPOOL_ERROR_OUT_OF_MEMORY     12 /* no room on the device, or within a limit */
#define CUPOOL_ERROR_OUT_OF_RESOURCES  13 /* no host memory or handle left for bookkeeping */
#define CUPOOL_ERROR_CAPTURE           14 /* would spoil a graph capture, which stays valid */
#define CUPOOL_ERROR_NO_DRIVER         15 /* the CUDA driver could not be loaded or started */
#define CUPOOL_ERROR_DRIVER_TOO_OLD    16 /* the driver is older than CUDA 12.0 */
#define CUPOOL_ERROR_NO_DEVICE         17 /* no GPU has that ordinal */
#define CUPOOL_ERROR_NOT_SUPPORTED     18 /* the device cannot do this */
#define CUPOOL_ERROR_DEVICE_LOST       19 /* its context is gone, or has a sticky error */
#define CUPOOL_ERROR_FORKED            20 /* a GPU call in a child forked after CUDA started */
#define CUPOOL_ERROR_EXITING           21 /* a GPU call while the process exits */
#define CUPOOL_ERROR_DRIVER            22 /* any other failure of a driver call */
#define CUPOOL_ERROR_BAD_DESCRIPTOR    23 /* short, damaged, or for something else */
#define CUPOOL_ERROR_PAUSED            24 /* the pool is paused, and has no memory on the device */
#define CUPOOL_ERROR_CORRUPTED         25 /* a checked pool has found a stray write */

/* The loaded library's version, as major * 1000000 + minor * 1000 + patch. */
CUPOOL_API uint32_t cupool_version(void);

/* The name of a status, such as "CUPOOL_ERROR_STALE_HANDLE", or "unknown status". The string is
 * static. */
CUPOOL_API const char *cupool_status_name(cupool_status status);

/* This thread's last failure: what, why and the remedy. Empty if there was none. The string is
 * the library's, and changes with the thread's next failure; a success leaves it alone. */
CUPOOL_API const char *cupool_last_error(void);

/* The CUresult behind this thread's last failure, or 0 if the driver had no part in it. */
CUPOOL_API int32_t cupool_last_driver_error(void);

/* ---- Handles ----
 *
 * At most 67,108,864 handles are live at once. A release leaves the destruction of a stream or
 * an event, which can block, to the next call that makes a stream, an event or a pool,
 * synchronizes or trims. On Windows, a release or a free does nothing once the process is
 * closing its DLLs.
 *
 * The driver itself can hold up a release in two cases. In the first, another thread is blocked
 * in the driver's own copy of pageable memory, and the release ends a device or gives plain or
 * spilled memory back. In the second, the release ends a context in which a borrowed
 * non-blocking stream is still running. That needs cupool to hold the last reference to a
 * primary context, or to own a context before CUDA 12.5. */

/* Releases a handle of any kind; 0 is a no-op. It never waits for the GPU and enqueues nothing on
 * a stream that the caller can reach, so it is safe in a finalizer, during a graph capture, after
 * the device is lost, in a forked child and at exit. It fails only for a handle that is not live.
 * An owned buffer's memory is freed with its last handle, as by cupool_free with stream 0. */
CUPOOL_API cupool_status cupool_release(cupool_handle handle);

/* Makes a second handle to the same object. */
CUPOOL_API cupool_status cupool_share(cupool_handle handle, cupool_handle *out);

/* The device of any handle but a hook or a graph heap. It is opened again if need be. */
CUPOOL_API cupool_status cupool_get_device(cupool_handle handle, cupool_device *out);

/* ---- Devices ---- */

/* The ordinal of the host device, which needs no driver and finishes all work at once. */
#define CUPOOL_HOST (-1)

#define CUPOOL_FEATURE_POOLS 1u /* stream-ordered memory pools */

typedef struct cupool_device_info {
    uint32_t struct_size;
    int32_t ordinal;         /* CUPOOL_HOST, or the GPU's */
    uint64_t total_bytes;    /* memory in all */
    uint32_t features;       /* CUPOOL_FEATURE_ bits */
    int32_t driver_version;  /* 13000 for CUDA 13.0; 0 on the host */
    int32_t compute_major;   /* compute capability; 0 on the host */
    int32_t compute_minor;   /* likewise */
    int32_t multiprocessors; /* on the host, processors online */
    uint32_t alignment;      /* every block is aligned to at least this */
    char name[256];          /* UTF-8, terminated */
} cupool_device_info;

/* Counts the GPUs. A driver with no GPU gives 0; a missing or old driver is an error. */
CUPOOL_API cupool_status cupool_device_count(int32_t *count);

/* Opens CUPOOL_HOST, or a GPU in its primary context, which the CUDA runtime shares. Opening it
 * again gives a handle to the same device, unless that one was lost. There is no silent fallback
 * to the host: the error says why there is no GPU. Opening also finishes what releases have left
 * on closed devices, slow frees included. */
CUPOOL_API cupool_status cupool_device_open(int32_t ordinal, cupool_device *out);

/* Opens a GPU in the caller's CUcontext. A borrowed context may be destroyed before the handles
 * are released: the device is then lost. A primary context can only be borrowed. */
CUPOOL_API cupool_status cupool_device_wrap(void *context, uint32_t ownership, cupool_device *out);

/* The device's CUcontext, valid while the handle is. Null on the host. */
CUPOOL_API cupool_status cupool_device_get_native(cupool_device device, void **context);

/* Describes the device. */
CUPOOL_API cupool_status cupool_device_get_info(cupool_device device, cupool_device_info *info);

/* The memory that no process has taken, and the memory in all. */
CUPOOL_API cupool_status cupool_device_get_memory(cupool_device device, uint64_t *free_bytes,
                                                  uint64_t *total_bytes);

/* The device's own cached pool, named "default" and made on first use. It is not the driver's
 * default pool. */
CUPOOL_API cupool_status cupool_device_default_pool(cupool_device device, cupool_pool *out);

/* Makes every default pool that does not exist yet an expandable one, where its GPU allows that and
 * CUPOOL_EXPANDABLE is not 0. It does not start CUDA, and cannot fail. */
CUPOOL_API cupool_status cupool_prefer_expandable(void);

/* The device's own pool of pinned memory, named "pinned". */
CUPOOL_API cupool_status cupool_device_pinned_pool(cupool_device device, cupool_pool *out);

/* The device's default stream: on a GPU, its context's legacy stream. */
CUPOOL_API cupool_status cupool_device_default_stream(cupool_device device, cupool_stream *out);

/* ---- Captures ----
 *
 * To learn when the whole GPU has passed some memory, cupool records an event after its context's
 * work, which would spoil any graph capture there. It does so only in an allocation that has room
 * to grow, a synchronize or a wrap of memory, only while memory waits for the GPU, and never while
 * it knows of a capture. It sees a capture on its own streams, on blocking ones, on promised ones
 * that a live pool has allocated on, and on any that a call has named during the capture. Once it
 * has seen a capture that nobody announced, it records no more such events. When much memory is
 * then waiting for the GPU, an allocation or a wrap waits for the GPU instead. */

/* Says that the calling thread is about to begin a capture in the device's context, on any stream.
 * No call spoils it until the announcement is released. Any thread may release it, once all of
 * this thread's captures have ended. */
CUPOOL_API cupool_status cupool_device_announce_capture(cupool_device device,
                                                        cupool_announcement *out);

/* ---- Streams ----
 *
 * A call names a stream when it is passed that stream's handle. The promise of
 * CUPOOL_STREAM_OUTLIVES_POOL covers every pool that has been asked for a block on the stream,
 * even if it refused, and has no effect while there is no such pool. The driver does not say
 * which stream is which during a capture, so wrap a stream before the first of the captures that
 * share a heap, and keep that handle. A scope on the per-thread default stream serves only the
 * thread that made it. */

/* For create: the stream does not synchronize with the legacy stream. */
#define CUPOOL_STREAM_NON_BLOCKING 1u
/* For wrap: a promise that the borrowed stream outlives every pool that allocates on it, and every
 * block and buffer on it. cupool may then wait for this stream where it would wait for the whole
 * context. The latest wrap of a stream decides, unless it has CUPOOL_STREAM_KEEP_PROMISE. */
#define CUPOOL_STREAM_OUTLIVES_POOL 2u
/* For wrap: if an earlier wrap made that promise, it stands. This is for code that wraps a stream
 * on its caller's behalf, and knows nothing of how long the stream lives. */
#define CUPOOL_STREAM_KEEP_PROMISE 4u

/* Creates a stream that cupool owns. */
CUPOOL_API cupool_status cupool_stream_create(cupool_device device, uint32_t flags,
                                              cupool_stream *out);

/* Wraps a CUstream of the device's context, or from CUDA 12.5 of a green context made from it. A
 * borrowed stream is touched only by calls that are passed its handle, so it may be destroyed
 * before that handle or its blocks are released. Wrapping a live stream again finds its cached
 * memory again. 0 and CU_STREAM_LEGACY give the default stream. The handle for CU_STREAM_PER_THREAD
 * stands in each call for the calling thread's stream, which is borrowed with no promise. */
CUPOOL_API cupool_status cupool_stream_wrap(cupool_device device, void *native, uint32_t ownership,
                                            uint32_t flags, cupool_stream *out);

/* The CUstream, valid while the handle is. CU_STREAM_LEGACY for a GPU's default stream; null on
 * the host. */
CUPOOL_API cupool_status cupool_stream_get_native(cupool_stream stream, void **native);

/* The stream's number in lists of blocks and in traces: unique in the process, and never 0. */
CUPOOL_API cupool_status cupool_stream_get_id(cupool_stream stream, uint64_t *id);

/* Waits for the stream's work, and finishes what is queued on it and the device's slow frees.
 * Refused during a capture. */
CUPOOL_API cupool_status cupool_stream_synchronize(cupool_stream stream);

/* Enqueues what is queued on the stream, and gives its wholly free chunks and pages back, in stream
 * order. During a capture it enqueues only the frees of the graph's own blocks. */
CUPOOL_API cupool_status cupool_stream_flush(cupool_stream stream);

/* Sets done to 1 if all of the stream's work has finished, else to 0. Refused during a capture. */
CUPOOL_API cupool_status cupool_stream_query(cupool_stream stream, uint32_t *done);

/* Makes the stream's later work wait for the event, which may be another GPU's. The host goes on,
 * except that a host stream waits here. */
CUPOOL_API cupool_status cupool_stream_wait_event(cupool_stream stream, cupool_event event);

/* ---- Events ---- */

/* Creates an event, without timing. flags must be 0. */
CUPOOL_API cupool_status cupool_event_create(cupool_device device, uint32_t flags,
                                             cupool_event *out);

/* Wraps a CUevent of the device's context. */
CUPOOL_API cupool_status cupool_event_wrap(cupool_device device, void *native, uint32_t ownership,
                                           cupool_event *out);

/* The CUevent, valid while the handle is. Null on the host. */
CUPOOL_API cupool_status cupool_event_get_native(cupool_event event, void **native);

/* Records the work enqueued so far on a stream of the event's device. */
CUPOOL_API cupool_status cupool_event_record(cupool_event event, cupool_stream stream);

/* Sets done to 1 if the recorded work has finished, or none was recorded, else to 0. Refused if
 * cupool_event_record last recorded it during a capture. */
CUPOOL_API cupool_status cupool_event_query(cupool_event event, uint32_t *done);

/* Waits for the recorded work. Refused as cupool_event_query is. */
CUPOOL_API cupool_status cupool_event_synchronize(cupool_event event);

/* ---- Pools ----
 *
 * A block has at most 512 GiB. Each setting counts all of a pool's streams together. Limits and
 * caps leave out spilled blocks and a graph's own. A driver pool decides for itself when to
 * grow, so it can pass max_reserved_bytes or enter the headroom for a moment; that memory goes
 * back before the allocation returns. Host and pinned pools measure their headroom in the host's
 * memory, and managed pools refuse one. Only device memory that is not shareable can spill, and
 * a freed spilled block stays pinned, and counts towards spill_bytes, until a trim.
 *
 * A pool ends with its last handle and block. Its memory goes back once its streams have
 * finished its frees, and at the latest in a trim of any pool of the device. To get it back at a
 * known moment, trim the pool before releasing it, and for a shareable one synchronize a stream
 * afterwards.
 *
 * A pause counts the host's available memory within every cgroup limit on the process. It leaves
 * spilled blocks where they are, and also pages that another process holds. If the driver
 * refuses to unmap a page, the pool is paused all the same, and another pause tries that page
 * again. A resume leaves the pool's headroom, and never spills. */

/* One driver call for each allocation and free, with no cache. CUPOOL_DIRECT=1 in the environment
 * makes every pool so. Fixed when the pool is made. */
#define CUPOOL_POOL_DIRECT 1u
/* On a capturing stream, serve ordinary memory from a graph heap, in place of the graph's
 * allocation nodes. See "Graph heaps" below. */
#define CUPOOL_POOL_ORDINARY_IN_CAPTURE 2u
/* Each turns off one way in which the driver's pool reuses memory freed on another stream. */
#define CUPOOL_POOL_NO_EVENT_REUSE         4u  /* when an event already orders the two */
#define CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE 8u  /* when the free has finished */
#define CUPOOL_POOL_NO_INTERNAL_REUSE      16u /* by making one stream wait for the other */
/* Device memory that other processes can open. Unless it is expandable too, such a pool is direct,
 * and the driver ignores its trims. Only Linux has them. This flag and the next two are fixed when
 * the pool is made. */
#define CUPOOL_POOL_SHAREABLE 32u
/* Device memory from cuMemAlloc in place of a driver pool, for a GPU that lacks
 * CUPOOL_FEATURE_POOLS. It works on any other too. */
#define CUPOOL_POOL_PLAIN 64u
/* Host memory locked in RAM. An allocation that the system will not lock runs out of memory. */
#define CUPOOL_POOL_LOCKED 128u
/* Only ever reported: the pool came from cupool_pool_import. */
#define CUPOOL_POOL_IMPORTED 256u
/* Device memory in pages that the pool maps and unmaps itself, in place of a driver pool. It packs
 * blocks more tightly, and can be paused. It is fixed when the pool is made, and cannot go with
 * another kind of memory. CUPOOL_EXPANDABLE=1 in the environment makes each device's default pool
 * so. During a graph capture it acts as CUPOOL_POOL_ORDINARY_IN_CAPTURE says. */
#define CUPOOL_POOL_EXPANDABLE 512u
/* Blocks may be used on streams that they are not marked for, as under PyTorch. A freed block's own
 * stream may still reuse it at once, but any other stream, and the system, gets it only after the
 * GPU. Once it is set, it stays set. */
#define CUPOOL_POOL_UNMARKED_STREAMS 1024u
/* The pool finds writes just outside its blocks and to freed ones, and fills new and freed blocks
 * with NaNs; see cupool_pool_check. CUPOOL_CHECK=1 in the environment makes every pool so that is
 * not wrapped or imported. Fixed when the pool is made. */
#define CUPOOL_POOL_CHECKED 2048u

/* For release_threshold and the two caps after it, where 0 is the default and so cannot mean no
 * bytes. */
#define CUPOOL_KEEP_NONE 1u

typedef struct cupool_pool_options {
    uint32_t struct_size;
    uint32_t flags;              /* CUPOOL_POOL_ bits */
    const char *name;            /* for messages: UTF-8, at most 127 bytes, copied */
    uint64_t release_threshold;  /* reserved bytes kept across a sync; default all */
    uint64_t max_idle_bytes;     /* unused bytes kept in the cache; default all */
    uint64_t max_queued_bytes;   /* past this, streams wait; default an eighth of the device */
    uint64_t limit_bytes;        /* the most that may be live, exactly; default no limit */
    uint64_t spill_bytes;        /* the most that may spill to pinned memory; default none */
    uint64_t headroom_bytes;     /* the pool does not grow into this much free memory */
    uint32_t headroom_ppm;       /* the same in millionths of all memory; the larger applies */
    uint32_t memory;             /* a CUPOOL_MEMORY_ value, fixed; default the device's own */
    uint64_t max_reserved_bytes; /* the pool does not grow past this; default no cap */
} cupool_pool_options;

typedef struct cupool_pool_info {
    uint32_t struct_size;
    uint32_t flags;              /* CUPOOL_POOL_ bits in force */
    uint64_t id;                 /* unique in the process, never 0 */
    uint64_t release_threshold;  /* in force; UINT64_MAX for all */
    uint64_t max_idle_bytes;     /* likewise */
    uint64_t max_queued_bytes;   /* likewise */
    int32_t ordinal;             /* of its device */
    uint32_t memory;             /* a CUPOOL_MEMORY_ value */
    char name[128];              /* UTF-8, terminated */
    uint64_t limit_bytes;        /* UINT64_MAX for no limit */
    uint64_t spill_bytes;        /* 0 if the pool does not spill */
    uint64_t headroom_bytes;     /* as it was set */
    uint64_t headroom_ppm;       /* likewise */
    uint64_t max_reserved_bytes; /* UINT64_MAX for no cap */
} cupool_pool_info;

#define CUPOOL_STATS_PAUSED 1u

typedef struct cupool_pool_stats {
    uint32_t struct_size;
    uint32_t flags;               /* CUPOOL_STATS_ bits */
    uint64_t live_bytes;          /* asked for and not yet freed */
    uint64_t peak_live_bytes;     /* exact with one stream; with more, an upper bound */
    uint64_t queued_bytes;        /* freed, but waiting for a stream or a graph */
    uint64_t idle_bytes;          /* reserved, and neither live nor queued */
    uint64_t reserved_bytes;      /* taken from the device, as the driver counts it */
    uint64_t peak_reserved_bytes; /* likewise */
    uint64_t live_blocks;         /* alloc_count less free_count */
    uint64_t alloc_count;         /* blocks ever allocated; zero bytes make no block */
    uint64_t free_count;          /* blocks ever freed */
    uint64_t spilled_bytes;       /* live in spilled blocks, which no field above counts */
    uint64_t spilled_blocks;      /* live likewise */
    uint64_t spill_count;         /* blocks ever spilled */
    uint64_t paused_bytes;        /* live in a paused pool; live_bytes counts them too */
    uint64_t backup_bytes;        /* the host memory that holds a paused pool's contents */
    uint64_t graph_bytes;         /* reserved, and held by graph heaps; live blocks there too */
    uint64_t retry_count;         /* how often an allocation found no room at first */
    uint64_t sent_buffers;        /* sent to other processes, and not yet given back */
} cupool_pool_stats;

/* Creates a pool, which keeps its memory across syncs unless told otherwise. Memory that the CPU
 * can touch is handed out only once the GPU has finished with it. Pinned, managed and plain device
 * memory dies with the device's context, and is always ordinary memory in a capture. On the host
 * device, host memory stands in for every kind. If 32 released pools still hold memory, or they
 * have left the driver no room for another, it waits for the whole GPU. Managed memory is refused
 * on a GPU with no concurrent managed access. */
CUPOOL_API cupool_status cupool_pool_create(cupool_device device,
                                            const cupool_pool_options *options, cupool_pool *out);

/* Wraps a CUmemoryPool of the device, in direct mode. Null options leave the driver pool's
 * settings as they are. Synchronize the context before destroying a borrowed one. */
CUPOOL_API cupool_status cupool_pool_wrap(cupool_device device, void *native, uint32_t ownership,
                                          const cupool_pool_options *options, cupool_pool *out);

/* Replaces all of the pool's settings but its name and those that are fixed, which options may
 * repeat or leave out. Settings beyond the end of a shorter struct keep their values. A limit below
 * the live bytes frees nothing, and refuses allocations until they are under it. Lowering
 * max_reserved_bytes below the reserved bytes trims the pool, which may wait. */
CUPOOL_API cupool_status cupool_pool_configure(cupool_pool pool,
                                               const cupool_pool_options *options);

/* The CUmemoryPool, valid while the handle is. Null where no driver pool stands behind it. */
CUPOOL_API cupool_status cupool_pool_get_native(cupool_pool pool, void **native);

/* Describes the pool. */
CUPOOL_API cupool_status cupool_pool_get_info(cupool_pool pool, cupool_pool_info *info);

/* Sums the pool's statistics over its streams. It works on a lost device too. */
CUPOOL_API cupool_status cupool_pool_get_stats(cupool_pool pool, cupool_pool_stats *stats);

/* Starts both peaks again from the present values. */
CUPOOL_API cupool_status cupool_pool_reset_peaks(cupool_pool pool);

/* Finishes the device's queued frees, and gives the pool's unused memory back to the system until
 * about keep_bytes are reserved. It waits for the streams that hold such memory. It waits for
 * the whole GPU if one of those is capturing or is borrowed with no promise, or if the memory comes
 * back only after the GPU. It spoils no capture. */
CUPOOL_API cupool_status cupool_pool_trim(cupool_pool pool, uint64_t keep_bytes);

/* Waits for the whole GPU, and examines all of a checked pool. A stray write is printed on standard
 * error when it is found, here or in other calls, and again at exit if no call has reported it. One
 * later call then fails with CUPOOL_ERROR_CORRUPTED: this one, a trim or an allocation of that
 * pool, or a synchronize on its device. The pool goes on working. A freed block is watched from the
 * next call that names its stream, or with CUPOOL_POOL_UNMARKED_STREAMS the next allocation there,
 * until it leaves the quarantine. A process that has checked pools waits for the GPU at exit. */
CUPOOL_API cupool_status cupool_pool_check(cupool_pool pool);

/* Names the source line of this thread's next call, for a checked pool's reports. That call should
 * free or release a block, or add one to a scope. The line is UTF-8, and is copied and cut to 127
 * bytes. It cannot fail. */
CUPOOL_API cupool_status cupool_note_source(const char *source);

/* For pause: the blocks' contents are dropped, and are undefined after the resume. */
#define CUPOOL_PAUSE_DISCARD 1u

/* Gives all of an expandable pool's device memory back, and keeps its contents in host memory. It
 * first waits for all work in the GPU's contexts. It spoils no capture, but is refused while it can
 * tell that one is under way. Until the pool is resumed, its blocks can be freed but no work may
 * touch them, and allocations, copies and fills fail with CUPOOL_ERROR_PAUSED. Pausing a paused
 * pool changes nothing. A direct pool, and one on the host device, follow these rules but leave
 * their live blocks where they are. */
CUPOOL_API cupool_status cupool_pool_pause(cupool_pool pool, uint32_t flags);

/* Brings a paused pool's live blocks back at the same addresses, and waits until they are there.
 * When memory runs out it trims and calls the pressure callbacks as an allocation does. If it still
 * fails, the pool stays paused with nothing lost. Resuming a running pool changes nothing. */
CUPOOL_API cupool_status cupool_pool_resume(cupool_pool pool);

#define CUPOOL_ACCESS_NONE       0u
#define CUPOOL_ACCESS_READ_WRITE 1u

/* Grants or withdraws another GPU's access to all blocks of a driver pool or an expandable one,
 * present and future. Kernels need it; copies do not. A GPU that is no peer is refused. The access
 * to any other pool's memory cannot change. */
CUPOOL_API cupool_status cupool_pool_set_access(cupool_pool pool, int32_t ordinal, uint32_t access);

/* Sets access to what a GPU, or with CUPOOL_HOST the CPU, may do with the pool's blocks. */
CUPOOL_API cupool_status cupool_pool_get_access(cupool_pool pool, int32_t ordinal,
                                                uint32_t *access);

/* ---- Raw pointers ---- */

#define CUPOOL_POINTER_IN_BUFFER 1u  /* a buffer owns it, so cupool_free refuses it */
#define CUPOOL_POINTER_IN_GRAPH  2u  /* allocated during a capture, as the graph's memory */
#define CUPOOL_POINTER_IN_SCOPE  4u  /* a scope owns it, so cupool_free refuses it */
#define CUPOOL_POINTER_SPILLED   8u  /* pinned host memory, but reused in stream order */
#define CUPOOL_POINTER_PAUSED    16u /* its pool is paused, so nothing may touch it */

/* The call never waits, and runs no callback. It gives a block only if its stream's heap has one at
 * hand, and otherwise succeeds with a result of 0, as it always does with any other option
 * set. It is for a caller that holds a lock, and would drop it to allocate without the flag. */
#define CUPOOL_ALLOC_TRY 1u

typedef struct cupool_alloc_options {
    uint32_t struct_size;
    uint32_t flags;               /* CUPOOL_ALLOC_ bits */
    uint64_t alignment;           /* a power of two up to 2 MiB; default and least 512 */
    const char *tag;              /* what the block is for: UTF-8, at most 127 bytes, copied */
    const char *source;           /* where it was asked for, such as "train.c:12"; likewise */
    cupool_graph_heap graph_heap; /* to allocate from; see cupool_graph_heap_create */
    cupool_ptr address; /* in that heap, where such a block has been before; default anywhere */
} cupool_alloc_options;

typedef struct cupool_pointer_info {
    uint32_t struct_size;
    uint32_t flags;       /* CUPOOL_POINTER_ bits */
    cupool_ptr base;      /* the start of the block */
    uint64_t bytes;       /* the size asked for, which bounds copies and fills */
    uint64_t given_bytes; /* the size given */
    uint64_t pool_id;     /* its pool's id; 0 for adopted foreign memory */
    int32_t ordinal;      /* of its device */
    uint32_t memory;      /* a CUPOOL_MEMORY_ value */
} cupool_pointer_info;

/* Allocates a block that is the caller's until cupool_free, and usable in the stream's order.
 * Zero bytes give pointer 0. On a capturing stream the block is a node of the graph, which no
 * statistic or limit counts; ordinary memory there is waited for, on a stream of its own.
 * When more than max_queued_bytes are freed but behind other streams, the stream is made to wait
 * for the oldest; for memory that the CPU can touch, the host waits. It does slow frees before it
 * would add to many that are due. When memory runs out it waits for freed memory and trims the
 * device's pools if that can help, calls the pool's pressure callbacks and starts again, spills if
 * the pool may, and only then fails. */
CUPOOL_API cupool_status cupool_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                      cupool_ptr *out);

/* cupool_alloc with options. */
CUPOOL_API cupool_status cupool_alloc_ex(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                         const cupool_alloc_options *options, cupool_ptr *out);

/* Frees a raw block after the work enqueued so far on the stream, and on every stream that it is
 * marked for. Stream 0 means the one it was allocated on, and makes the call as safe as
 * cupool_release. Pointer 0 is a no-op. An unknown, interior or buffer-owned pointer is an error,
 * and so is a second free, until the address is reused.
 *
 * If one of those streams is capturing, a block from before the capture is held until the graph
 * dies, and a graph's own block is freed by a node. With stream 0, cupool sees the capture on a
 * borrowed stream with no promise only if some call has named the stream during it. And if another
 * thread was the last to name the stream, the node is added only by the next call that names it. */
CUPOOL_API cupool_status cupool_free(cupool_ptr ptr, cupool_stream stream);

/* Marks the block around ptr as used on another stream. That stream first waits for the
 * allocation, and the block's free follows it. If the block's own stream is borrowed with no
 * promise, the stream waits for the whole context; before CUDA 12.5, or beside a capture that
 * cupool knows of, the host does. On a capturing stream it holds the block until the graph dies.
 * Pointer 0 is a no-op. */
CUPOOL_API cupool_status cupool_pointer_mark_used(cupool_ptr ptr, cupool_stream stream);

/* The caller has ordered the stream after the block's allocation, as with an event. The mark then
 * only delays the block's reuse: nothing waits, and no capture can be spoiled. */
#define CUPOOL_MARK_ORDERED 1u

/* cupool_pointer_mark_used with CUPOOL_MARK_ flags. */
CUPOOL_API cupool_status cupool_pointer_mark_used_ex(cupool_ptr ptr, cupool_stream stream,
                                                     uint32_t flags);

/* Says that any stream may use the block around ptr, as after it is handed to another library. Once
 * it is freed, nobody gets it until after the GPU. Nothing waits. Pointer 0 is a no-op. */
CUPOOL_API cupool_status cupool_pointer_mark_exported(cupool_ptr ptr);

/* Describes the live block around ptr. Memory that cupool does not own is an error. */
CUPOOL_API cupool_status cupool_pointer_get_info(cupool_ptr ptr, cupool_pointer_info *info);

/* The pool of the live block around ptr, or 0 for adopted foreign memory. */
CUPOOL_API cupool_status cupool_pointer_get_pool(cupool_ptr ptr, cupool_pool *out);

/* Says where any memory is: its device's ordinal and its CUPOOL_MEMORY_ value. For memory that
 * cupool does not own it asks the driver, but does not start it. So until GPUs have been counted or
 * opened, such memory is the host's, as is an address that the driver does not know. */
CUPOOL_API cupool_status cupool_pointer_locate(cupool_ptr ptr, int32_t *ordinal, uint32_t *memory);

/* Moves managed memory to a GPU or to CUPOOL_HOST, in the stream's order. It checks and marks the
 * range as cupool_copy does, and is refused during a capture. Any other memory is an error, except
 * on a host stream, where there is nothing to do. */
CUPOOL_API cupool_status cupool_managed_prefetch(cupool_ptr ptr, uint64_t bytes, int32_t ordinal,
                                                 cupool_stream stream);

#define CUPOOL_ADVICE_READ_MOSTLY              1u /* each reader keeps a copy */
#define CUPOOL_ADVICE_UNSET_READ_MOSTLY        2u
#define CUPOOL_ADVICE_PREFERRED_LOCATION       3u /* keep it on that device */
#define CUPOOL_ADVICE_UNSET_PREFERRED_LOCATION 4u
#define CUPOOL_ADVICE_ACCESSED_BY              5u /* keep it mapped for that device */
#define CUPOOL_ADVICE_UNSET_ACCESSED_BY        6u

/* Tells the driver how managed memory will be used, by a GPU or CUPOOL_HOST. Advice covers whole
 * pages, and stays with them when the block is freed. It does nothing to the host device's blocks.
 */
CUPOOL_API cupool_status cupool_managed_advise(cupool_ptr ptr, uint64_t bytes, uint32_t advice,
                                               int32_t ordinal);

/* ---- Buffers ----
 *
 * Foreign memory is any that cupool did not allocate. Once adopted, memory from cuMemAlloc or a
 * driver pool is freed in stream order, and pinned or managed memory by a slow free. Borrowed
 * ranges may overlap, and owned ones may not. The driver cannot tell a range given to
 * cuMemHostRegister from its own pinned memory, so adopt such a range only with a release
 * callback. While a registered range has a handle, a copy that starts in it must end in it. */

/* Runs once, after the last handle has gone and the GPU has finished with the memory, inside some
 * cupool call on any thread. No lock is held: it may call cupool and CUDA. */
typedef void (*cupool_release_callback)(void *user_data, cupool_ptr ptr, uint64_t bytes);

typedef struct cupool_buffer_wrap_options {
    uint32_t struct_size;
    uint32_t flags;                  /* must be 0 */
    cupool_release_callback release; /* for owned memory, runs in place of the driver's free */
    void *user_data;                 /* passed to release */
} cupool_buffer_wrap_options;

/* Allocates as cupool_alloc does, into a buffer that owns the block. Refused on a capturing
 * stream, unless the pool serves ordinary memory there. */
CUPOOL_API cupool_status cupool_buffer_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                             cupool_buffer *out);

/* cupool_buffer_alloc with options. */
CUPOOL_API cupool_status cupool_buffer_alloc_ex(cupool_pool pool, uint64_t bytes,
                                                cupool_stream stream,
                                                const cupool_alloc_options *options,
                                                cupool_buffer *out);

/* Makes a buffer of memory that is usable in the stream's order. CUPOOL_OWNED adopts, once, the
 * start of a raw cupool block or of an allocation by cuMemAlloc, a driver pool, cuMemHostAlloc or
 * cuMemAllocManaged. CUPOOL_BORROWED takes any range. */
CUPOOL_API cupool_status cupool_buffer_wrap(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                            uint32_t ownership, cupool_buffer *out);

/* cupool_buffer_wrap with options. With a release callback, CUPOOL_OWNED adopts foreign memory of
 * any origin, and CUPOOL_BORROWED tells its owner when cupool has finished with it. If the call
 * fails, the callback is not run. Before it adopts memory or takes a callback, it does the slow
 * frees if many are due. */
CUPOOL_API cupool_status cupool_buffer_wrap_ex(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                               uint32_t ownership,
                                               const cupool_buffer_wrap_options *options,
                                               cupool_buffer *out);

/* Registers the caller's host memory as pinned, for as long as the buffer lives. Copies then treat
 * it as cupool's own. After the last handle, unregistering is a slow free, and the release callback
 * says when the range is the caller's again; it must stay allocated until then. If the call fails,
 * the callback is not run. It first does the slow frees, if many are due. Refused on a GPU that
 * cannot use registered memory's host address. */
CUPOOL_API cupool_status cupool_buffer_register(cupool_ptr ptr, uint64_t bytes,
                                                cupool_stream stream,
                                                const cupool_buffer_wrap_options *options,
                                                cupool_buffer *out);

/* Releases the only handle to an owned buffer, and makes its memory raw again. A cupool block is
 * then the caller's until cupool_free, and foreign memory is the caller's to free with the
 * allocator that made it. Refused while it is shared or viewed, and if it is registered, imported
 * or has a callback. */
CUPOOL_API cupool_status cupool_buffer_detach(cupool_buffer buffer, cupool_ptr *out);

/* Makes a buffer of part of another, which keeps all of that memory alive. */
CUPOOL_API cupool_status cupool_buffer_view(cupool_buffer buffer, uint64_t offset, uint64_t bytes,
                                            cupool_buffer *out);

/* The buffer's address and size. */
CUPOOL_API cupool_status cupool_buffer_get_range(cupool_buffer buffer, cupool_ptr *ptr,
                                                 uint64_t *bytes);

/* The stream that the buffer's memory is ordered on. Refused for a borrowed stream with no promise
 * and no handle left, which may have been destroyed. */
CUPOOL_API cupool_status cupool_buffer_get_stream(cupool_buffer buffer, cupool_stream *out);

/* cupool_pointer_mark_used for a buffer, which may be borrowed. */
CUPOOL_API cupool_status cupool_buffer_mark_used(cupool_buffer buffer, cupool_stream stream);

/* cupool_buffer_mark_used with CUPOOL_MARK_ flags. */
CUPOOL_API cupool_status cupool_buffer_mark_used_ex(cupool_buffer buffer, cupool_stream stream,
                                                    uint32_t flags);

/* cupool_pointer_mark_exported for a buffer, which may be borrowed. */
CUPOOL_API cupool_status cupool_buffer_mark_exported(cupool_buffer buffer);

/* Releases the handle, and makes the memory's free follow the stream, as cupool_free does. Buffer
 * 0 is a no-op. */
CUPOOL_API cupool_status cupool_buffer_release_on(cupool_buffer buffer, cupool_stream stream);

/* Stops cupool from running callbacks, for good, and waits for any that are running. A managed
 * runtime calls this as the process begins to exit, before it frees its own objects. So the first
 * call also prints the list that CUPOOL_LEAKS asks for, and writes the trace's exit row. */
CUPOOL_API cupool_status cupool_callbacks_disable(void);

/* ---- Graph heaps ----
 *
 * Ordinary memory that is allocated during a capture comes from a heap that the graph holds. A
 * block that is freed on its own stream, and is marked for no other, is reused at once within the
 * capture, so every launch may overwrite it. Nothing else gets the heap's memory until the graph
 * and its executables are destroyed. Each graph has its own heap, unless it joins a shared one.
 * Pools that are shareable, or whose memory the CPU can touch, hold each block until the graph dies
 * instead, and so does a direct pool outside a shared heap. */

/* Creates a heap for graphs to share; flags must be 0. It keeps its memory until its last handle is
 * released and its graphs have died. Like any heap, it reuses a block only for the same pool and
 * stream, so capture its graphs on one stream.
 * An allocation that names the heap in its options comes from it even outside a capture, and in one
 * it joins the capture to the heap. Such an allocation may ask for the address of a freed block, to
 * make that block live again as a graph left it; it waits for the block's uses if it has to. */
CUPOOL_API cupool_status cupool_graph_heap_create(uint32_t flags, cupool_graph_heap *out);

/* Makes the capture under way on the stream take ordinary memory from the heap, whatever its pools'
 * flags, while the heap has a handle and until another capture joins it. This promises that the
 * heap's graphs never run at the same time. A block that was freed, or was not yet allocated, when
 * one of them was captured may be overwritten by each launch of that one. */
CUPOOL_API cupool_status cupool_graph_heap_join(cupool_graph_heap heap, cupool_stream stream);

/* ---- Pressure callbacks ----
 *
 * A callback may still be running when its hook's release returns, so free user_data in the
 * options' release callback. A request that is larger than the limit or the device runs no
 * callbacks. */

/* Asked to free memory. It runs on the thread of an allocation that has found no room, and bytes is
 * that allocation's size. If the driver has no memory for another kind of call, bytes is 2 MiB. No
 * lock is held: it may call cupool and CUDA, and wait for threads that do. round counts from 0;
 * there are up to 16, and up to 3 in which none of the pool's blocks is freed. A pool's callbacks
 * run on one thread at a time, and another thread waits up to 5 seconds for each round. An
 * allocation inside a callback runs no callbacks. */
typedef void (*cupool_pressure_callback)(void *user_data, uint64_t bytes, uint32_t round);

typedef struct cupool_pressure_options {
    uint32_t struct_size;
    uint32_t flags;                   /* must be 0 */
    cupool_pressure_callback relieve; /* must be set */
    cupool_release_callback release;  /* runs with ptr 0, once relieve can run no more */
    void *user_data;                  /* passed to both */
} cupool_pressure_options;

/* Adds a callback after the pool's others, until the hook is released. A hook keeps nothing alive.
 * If the call fails, neither callback is run. */
CUPOOL_API cupool_status cupool_pool_on_pressure(cupool_pool pool,
                                                 const cupool_pressure_options *options,
                                                 cupool_hook *out);

/* ---- Sharing between processes ----
 *
 * The first send starts a thread and a Unix socket, which last as long as the process. The
 * socket has no file, so both processes must be in one network namespace. A receiver maps whole
 * pages, which may hold other blocks, and keeps them mapped for some seconds in case they are
 * sent again. A sender that trims or pauses recalls them, but a stopped receiver keeps their
 * memory until it runs again.
 *
 * A descriptor that is damaged or was received before gives CUPOOL_ERROR_BAD_DESCRIPTOR, and so
 * does a sender that has not answered for 30 seconds. A receive that fails after the sender has
 * answered uses the descriptor up. A reusable descriptor of a paused pool gives
 * CUPOOL_ERROR_PAUSED. Only the sender's GPU can touch a buffer from an expandable pool, and a
 * receiver cannot send a buffer on. */

/* The size of a descriptor: plain bytes, to be sent by any means to a process on this machine. */
#define CUPOOL_DESCRIPTOR_BYTES 128u

/* The descriptor can be received any number of times, for as long as the given handle is open, and
 * is the same each time that it is written. The call does not wait. It is for a library that keeps
 * the buffer and orders its streams itself, as PyTorch does. */
#define CUPOOL_SEND_REUSABLE 1u

/* Waits for the buffer's stream, or for the whole GPU if that is borrowed with no promise, and
 * writes a descriptor for one receiver into capacity bytes. The memory must be from a shareable or
 * an expandable pool. The caller may release the buffer at once: its block lasts until the receiver
 * has finished with it or has died, unless it is only borrowed. This process must live until the
 * descriptor is received. It listens on a local socket, and serves only its own user. */
CUPOOL_API cupool_status cupool_buffer_send(cupool_buffer buffer, uint32_t flags, void *descriptor,
                                            uint64_t capacity);

/* Sends as cupool_buffer_send does, and ties the descriptor to a channel: the file descriptor of
 * the pipe or socket that you will write it to. When the other end closes, as when the receiver
 * dies, a descriptor that has not been received is withdrawn. So until it has been, the receiver
 * must keep its end open, and neither side may call shutdown. Over TCP, only a close that leaves
 * bytes unread is seen.
 *
 * writer is 0, or the stream that writes the buffer. With a stream this call does not wait, and the
 * receive waits instead, for the work that the stream has now. That is refused during a capture.
 *
 * The file stays yours, and you may close it once you have written. The other end sees that when it
 * has received every descriptor. If it reads one and does not receive it, or goes on writing to
 * you, it sees the close 5 seconds late, and the descriptors are then no longer tied. */
CUPOOL_API cupool_status cupool_buffer_send_tied(cupool_buffer buffer, cupool_stream writer,
                                                 uint64_t channel, void *descriptor,
                                                 uint64_t capacity);

/* Opens a sent buffer on a stream of the same GPU, with no copy. After its release, the first call
 * to find that the GPU has finished with it gives it back to the sender. It stays good if the
 * sender dies. A process may receive its own descriptor, which withdraws it. Refused during a
 * capture. */
CUPOOL_API cupool_status cupool_buffer_receive(const void *descriptor, uint64_t bytes,
                                               cupool_stream stream, cupool_buffer *out);

/* The next four share a driver pool by hand, with no socket. Nothing then holds a block. */

/* Writes the descriptor of a CUPOOL_POOL_SHAREABLE pool into capacity bytes, and opens a file
 * descriptor for it, with close-on-exec set. The caller hands that to the importer, by inheritance
 * or over a Unix socket, and closes it. */
CUPOOL_API cupool_status cupool_pool_export(cupool_pool pool, void *descriptor, uint64_t capacity,
                                            uint64_t *os_handle);

/* Opens an exported pool on the same GPU. It allocates nothing, and serves cupool_buffer_import.
 * The file descriptor stays the caller's. Importing it again gives a handle to the same pool. */
CUPOOL_API cupool_status cupool_pool_import(cupool_device device, const void *descriptor,
                                            uint64_t bytes, uint64_t os_handle, cupool_pool *out);

/* Writes the descriptor of the block that starts at ptr, whose pool has been exported. Streams do
 * not order two processes: synchronize before the importer uses the block, and free it only after
 * the importer has released it and synchronized. */
CUPOOL_API cupool_status cupool_pointer_export(cupool_ptr ptr, void *descriptor, uint64_t capacity);

/* Opens an exported block of an imported pool, as a buffer on the stream. Importing it again gives
 * a handle to the same memory. Refused during a capture. */
CUPOOL_API cupool_status cupool_buffer_import(cupool_pool pool, const void *descriptor,
                                              uint64_t bytes, cupool_stream stream,
                                              cupool_buffer *out);

/* ---- Scopes ----
 *
 * The members of a batch are aligned to 256 bytes. Copies are checked against the bounds of a
 * batch's or a workspace's whole block, and not of each member. Give a workspace to one scope at
 * a time, and give streams that should run side by side a block each. */

/* What does not fit in the workspace comes from the pool. Otherwise it runs out of memory. */
#define CUPOOL_SCOPE_OVERFLOW_TO_POOL 1u

typedef struct cupool_scope_options {
    uint32_t struct_size;
    uint32_t flags;          /* CUPOOL_SCOPE_ bits */
    const char *name;        /* also its members' tag: UTF-8, at most 127 bytes, copied */
    cupool_buffer workspace; /* to carve members from; the scope keeps its own handle to it */
} cupool_scope_options;

/* Creates a scope, which owns the temporaries of one operation. Its last release frees them all, as
 * cupool_free with stream 0 does. A call on the scope counts as naming its stream.
 * The stream waits for the others that have used a workspace; if the CPU can touch that, so does
 * this call. */
CUPOOL_API cupool_status cupool_scope_create(cupool_pool pool, cupool_stream stream,
                                             const cupool_scope_options *options,
                                             cupool_scope *out);

/* Allocates a member, as cupool_alloc does. In a capture it is ordinary memory, from any pool. */
CUPOOL_API cupool_status cupool_scope_alloc(cupool_scope scope, uint64_t bytes, cupool_ptr *out);

/* Allocates a member and copies src into it; with src 0 it only allocates. Host memory that cupool
 * does not own is read during the call, and not in the stream's order. Up to 2 MiB of it goes
 * without waiting for the GPU, while there is staging memory and the member is not pageable; it is
 * refused during a capture. Any other source is copied as by cupool_copy. */
CUPOOL_API cupool_status cupool_scope_upload(cupool_scope scope, cupool_ptr src, uint64_t bytes,
                                             cupool_ptr *out);

/* cupool_scope_upload for each of count ranges, packed into one block and one transfer for every
 * 2 MiB. It fills out with count addresses. On failure, there are no new members. */
CUPOOL_API cupool_status cupool_scope_upload_batch(cupool_scope scope, const cupool_ptr *srcs,
                                                   const uint64_t *sizes, uint64_t count,
                                                   cupool_ptr *out);

/* cupool_stream_synchronize for the scope's stream. */
CUPOOL_API cupool_status cupool_scope_synchronize(cupool_scope scope);

/* Frees a member early, in the stream's order; 0 is a no-op. A batch's block goes with its last
 * member. A workspace of device memory is reused from the end of its last live member. */
CUPOOL_API cupool_status cupool_scope_free(cupool_scope scope, cupool_ptr ptr);

/* Moves a member out, as a raw block that is the caller's until cupool_free; 0 is a no-op. Refused
 * for part of a workspace or of a batch, which is no block of its own. */
CUPOOL_API cupool_status cupool_scope_detach(cupool_scope scope, cupool_ptr ptr);

/* ---- Copies ----
 *
 * A copy of a freed block is an error for as long as its pool holds the memory. Any other
 * address that the driver does not know is taken for the caller's host memory. A batch has at
 * most 16,777,216 ranges and costs a driver call for each, as a 2D copy does for each row if its
 * pitch passes the device's limit.
 *
 * A copy that need not wait can still be held up by the driver, once its stream has about a
 * thousand operations or 56 host functions to come. CUPOOL_COPY_NO_WAIT puts several host
 * functions on the stream. With CUPOOL_COPY_ASYNC_HOST the driver waits for a pageable download
 * or a large pageable upload. */

/* Return only once the bytes have landed. */
#define CUPOOL_COPY_WAIT 1u
/* The caller keeps its host memory alive, in place and unchanged until the stream has passed the
 * copy, so the call need not wait for it. */
#define CUPOOL_COPY_ASYNC_HOST 2u
/* The same, and the driver does not wait for pageable memory either: it is staged through a pinned
 * block in the stream's order. Not for a fill. */
#define CUPOOL_COPY_NO_WAIT 4u
/* The caller has ordered the stream after the allocation of the blocks on both sides, so they are
 * marked as with CUPOOL_MARK_ORDERED. */
#define CUPOOL_COPY_ORDERED 8u

/* Copies in the stream's order, in whichever direction the addresses imply. Ranges in cupool's
 * blocks are checked against their bounds and marked as used on the stream. The call waits if
 * either side is host memory, other than pinned memory that cupool owns, so a collector may move
 * that memory straight after. A copy that waits is refused during a capture. The ranges must not
 * overlap, and a host stream copies only memory that the CPU can touch and no GPU stream orders.
 * A copy between two GPUs takes a stream of either, and needs no peer access. */
CUPOOL_API cupool_status cupool_copy(cupool_ptr dst, cupool_ptr src, uint64_t bytes,
                                     cupool_stream stream, uint32_t flags);

/* cupool_copy for rows of width bytes, whose starts lie a pitch of bytes apart. A pitch is at least
 * the width. The rows of the two sides may interleave. */
CUPOOL_API cupool_status cupool_copy_2d(cupool_ptr dst, uint64_t dst_pitch, cupool_ptr src,
                                        uint64_t src_pitch, uint64_t width, uint64_t rows,
                                        cupool_stream stream, uint32_t flags);

/* cupool_copy for each of count ranges, in order. All are checked before any is copied, and the
 * call waits if any of them would. */
CUPOOL_API cupool_status cupool_copy_batch(const cupool_ptr *dsts, const cupool_ptr *srcs,
                                           const uint64_t *sizes, uint64_t count,
                                           cupool_stream stream, uint32_t flags);

/* Fills a range with a value that is width (1, 2 or 4) bytes wide; dst and bytes are multiples of
 * width. It checks, marks, waits and takes flags as cupool_copy does, and always waits for
 * pageable memory. */
CUPOOL_API cupool_status cupool_fill(cupool_ptr dst, uint32_t value, uint32_t width, uint64_t bytes,
                                     cupool_stream stream, uint32_t flags);

/* Caps the threads that help with large pageable copies. They start on first need, and end when
 * idle. With 0, such copies are left to the driver; UINT32_MAX is the default. */
CUPOOL_API cupool_status cupool_workers_set_limit(uint32_t count);

/* The most workers that a copy may now use: the cap, within 11 and this thread's other cores. */
CUPOOL_API cupool_status cupool_workers_get_limit(uint32_t *count);

/* ---- Debugging ----
 *
 * The list of live blocks leaves out borrowed buffers, and counts a scope's batch or workspace
 * as one block. CUPOOL_LEAKS=1 in the environment prints it on standard error at the first call
 * of cupool_callbacks_disable, or else in an exit handler. So it includes blocks that later
 * handlers and destructors free. A killed process prints nothing, and nor does a forked child. */

typedef struct cupool_live_block {
    uint32_t struct_size;
    uint32_t flags;      /* CUPOOL_POINTER_ bits */
    cupool_ptr base;     /* its start */
    uint64_t bytes;      /* the size asked for */
    uint64_t pool_id;    /* 0 for adopted or registered memory */
    uint64_t stream_id;  /* of the stream that it was allocated on */
    uint64_t age_ms;     /* since then, to within a tick of the system's clock */
    int32_t ordinal;     /* of its device */
    uint32_t memory;     /* a CUPOOL_MEMORY_ value */
    char pool_name[128]; /* UTF-8, terminated */
    char tag[128];       /* likewise, and empty if it has none */
    char source[128];    /* likewise */
} cupool_live_block;

/* Lists the live blocks of a pool, or with pool 0 all that cupool owns, in order of address. Sets
 * count to how many there are, and describes the first capacity of them. Set struct_size in the
 * array's first item; with capacity 0 the array may be null. A block that another thread allocates
 * or frees meanwhile may be left out. It works on a lost device too. */
CUPOOL_API cupool_status cupool_pool_list_blocks(cupool_pool pool, cupool_live_block *blocks,
                                                 uint64_t capacity, uint64_t *count);

#define CUPOOL_SEGMENT_SMALL 1u /* it is for small blocks */
#define CUPOOL_SEGMENT_GRAPH 2u /* a graph heap holds it */

/* A piece of a pool's memory. Its three kinds of block add up to its size. */
typedef struct cupool_segment_info {
    uint32_t struct_size;
    uint32_t flags;         /* CUPOOL_SEGMENT_ bits */
    cupool_ptr base;        /* its start */
    uint64_t bytes;         /* its size */
    uint64_t stream_id;     /* of the stream that has it, or 0 if any may take it */
    uint64_t live_bytes;    /* as given, with their rounding */
    uint64_t live_blocks;   /* not yet freed */
    uint64_t queued_bytes;  /* likewise as given */
    uint64_t queued_blocks; /* freed, but waiting for a stream or a graph */
    uint64_t idle_bytes;    /* the rest */
    uint64_t idle_blocks;   /* the holes that those lie in */
} cupool_segment_info;

/* Lists a pool's segments, as cupool_pool_list_blocks lists blocks. Each is a run of memory that
 * one stream has, or that is idle. What a driver pool has reserved and not handed out is in none.
 */
CUPOOL_API cupool_status cupool_pool_list_segments(cupool_pool pool, cupool_segment_info *segments,
                                                   uint64_t capacity, uint64_t *count);

#define CUPOOL_TYPE_INT8     1u
#define CUPOOL_TYPE_UINT8    2u
#define CUPOOL_TYPE_INT16    3u
#define CUPOOL_TYPE_UINT16   4u
#define CUPOOL_TYPE_INT32    5u
#define CUPOOL_TYPE_UINT32   6u
#define CUPOOL_TYPE_INT64    7u
#define CUPOOL_TYPE_UINT64   8u
#define CUPOOL_TYPE_FLOAT16  9u
#define CUPOOL_TYPE_BFLOAT16 10u
#define CUPOOL_TYPE_FLOAT32  11u
#define CUPOOL_TYPE_FLOAT64  12u

/* Writes count elements of any memory as terminated text, such as "1, 2.5, nan", in every locale
 * alike. It checks the range and waits as a download does. shown is how many fitted; if not all,
 * the text ends in "...". capacity is at least 4, and 26 bytes for each element are enough. */
CUPOOL_API cupool_status cupool_format(cupool_ptr src, uint64_t count, uint32_t type,
                                       cupool_stream stream, char *text, uint64_t capacity,
                                       uint64_t *shown);

#ifdef __cplusplus
}
#endif

#endif
