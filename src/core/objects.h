/* The objects behind the handles, and what guards each field.
 *
 * An object has two counts. `users` are its handles and the calls now using them: with none it is
 * closed, and gives up its idle memory. `refs` are the other objects that need it. It is destroyed
 * when both are zero, and until then a new handle can open it again.
 *
 *   Block -> Segment -> Chunk -> Pool ---> Device
 *     |         '-----> Arena -> Pool
 *     |                   |----> Stream -> Device
 *     |                   '----> GraphHeap, if graphs use its memory
 *     '-> StreamUse -> Timeline, of a Stream or a Capture
 *
 * docs/internals.md follows a block through these objects. */
#pragma once

#include "base/growth.h"
#include "base/handle.h"
#include "base/ranges.h"
#include "provider/provider.h"

typedef struct Device Device;
typedef struct Stream Stream;
typedef struct Pool Pool;
typedef struct Arena Arena;

/* The pools that a device makes on first use. */
typedef enum { OWN_DEFAULT, OWN_PINNED, OWN_STAGING, OWN_POOLS } OwnPool;

/* Freed blocks in the order that they were added, linked by next_queued. */
typedef struct BlockQueue {
    Block *first, *last;
    uint64_t newest_epoch; /* the latest epoch of any block that it has ever held */
} BlockQueue;

/* How far all of a context's work has come, on any stream; see core/gpu_timeline.h. */
typedef struct GpuTimeline {
    _Atomic uint64_t completed_epoch;

    /* Held to record the fence, and to announce a capture. So once an announcement has returned, no
     * cuCtxRecordEvent is under way. */
    OsMutex mutex;
    _Atomic CUevent fence;
    _Atomic uint64_t fenced_epoch; /* the epoch that the fence completes */
    _Atomic uint32_t announced_captures;
    atomic_bool had_unannounced_capture;
    /* Freed blocks wait for a stream that cannot be fenced, so only this timeline can release
     * them. */
    atomic_bool is_awaited;
    List announcements; /* under table_lock */

    /* Under table_lock: what waits for this timeline. That is exported blocks, and an unmarked
     * pool's retired memory. A whole segment is queued as its `single` block. waiting_bytes may be
     * read with no lock. */
    BlockQueue waiting;
    _Atomic uint64_t waiting_bytes;
} GpuTimeline;

/* The program's notice that one of its threads may be capturing a graph; see
 * cupool_device_announce_capture. It holds a ref on its device. */
typedef struct Announcement {
    Link link;
    Device *device;
    uint64_t thread;
    _Atomic uint32_t users;
} Announcement;

struct Device {
    /* Fixed. */
    CUcontext context; /* null on the host */
    unsigned long long context_id;
    _Atomic CUresult lost; /* why it can do no more work; set once */
    CUdevice native;
    /* A private stream for freeing memory that the GPU has finished with. It never waits for other
     * work, so synchronizing it is always quick. */
    CUstream free_stream;
    /* A private blocking stream. An event on it follows the legacy stream's work, and unlike an
     * event on the legacy stream itself it spoils no capture. */
    CUstream legacy_proxy;
    cupool_device_info info;
    CUuuid uuid;
    uint64_t max_pitch;
    bool has_virtual_memory, can_export_pages;
    /* Windows and WSL may lack these two. Without the first, the CPU crashes on any managed memory
     * while any kernel runs. Without the second, registered memory has another address on the GPU.
     */
    bool has_concurrent_managed_access, can_use_registered_address;
    uint64_t host_bytes; /* the host's memory in all */

    /* Under registry_lock. */
    Link link;
    uint32_t users, refs;
    List streams, pools, events;
    List watched_streams; /* all that could be capturing, and perhaps some others */
    /* Finds a stream's record from its CUstream, when the stream is wrapped again. */
    Range *streams_by_value;
    _Atomic uint32_t findable_count; /* the streams in that tree; it may be read with no lock */

    Stream *default_stream; /* an open device is a user of this stream and these pools */
    Pool *own_pools[OWN_POOLS];

    /* Under table_lock. */
    AllocationCache allocation_cache;
    List unused_fences;
    List spare_events; /* of Event, each with a native event that has finished */
    uint32_t spare_event_count;

    atomic_bool retained, owned; /* cupool retains the primary context, or owns the caller's */

    GpuTimeline gpu;

    /* The present epoch, for all of its timelines; see Timeline. Every free reads it. */
    _Alignas(CACHE_LINE) _Atomic uint64_t epoch;

    _Alignas(CACHE_LINE) _Atomic uint32_t promises_in_use; /* see stream_reach */
    /* The slow frees of adopted and registered memory that are in the cleanup queue. */
    _Atomic uint64_t slow_free_count, slow_free_bytes;

    atomic_bool has_unsynced_frees; /* on the free stream */

    /* The last answer of cuMemGetInfo, or at first all of the memory; see device_is_crowded. A pool
     * that grows sets measured_at to 0, so that the next call asks again. */
    _Atomic uint64_t free_bytes, measured_at;

    /* Read with no lock, to decide whether fences are scarce. Only streams with users count. */
    _Atomic uint32_t stream_count, fence_count, unused_fence_count;

    Cleanup cleanup; /* holds a ref while it is queued; see devices_queue_closed */

    /* Held while a thread waits for memory to come back. */
    OsMutex reclaiming;
};

/* How far a stream or a graph has come, and the freed blocks that wait for it to come further.
 *
 * Each device counts time in epochs. Whatever must wait for a stream notes the present epoch. A
 * sync or a fence starts a new epoch, and raises the stream's completed_epoch to it when it
 * finishes. All of that stream's work of an epoch below completed_epoch has then finished on the
 * GPU. An allocation also moves the epoch on with the clock, so that a block's epoch tells its age.
 *
 * A timeline ends, with completed_epoch at UINT64_MAX, when no more work can ever run on it. A
 * graph's timeline has only that one step, at the graph's death. A block's uses hold timelines and
 * not streams, so a stream can be destroyed while the blocks that it used live on.
 *
 * A stream's timeline is under the stream's lock, and a graph's is under table_lock. */
typedef struct Timeline {
    _Atomic uint64_t completed_epoch;
    _Atomic uint32_t refs; /* one for each use, and one for the stream or the graph */
    Stream *stream;        /* null for a graph's */
    List uses;             /* of freed blocks, oldest first */
    /* The last stream that was made to wait for this one, and the epoch that it waits for. */
    uint64_t follower_serial, followed_epoch;
} Timeline;

/* A graph, from its capture until it and its executables are destroyed. The record lives for as
 * long as its timeline has refs. One of those belongs to the graph, and is dropped when the driver
 * reports the graph's death. Until the record is attached to its graph, its stream holds that ref;
 * see core/capture.h. */
typedef struct Capture {
    Timeline timeline;
    cuuint64_t id;
    CUgraph graph;                  /* valid only while the capture is under way */
    struct GraphHeap *_Atomic heap; /* the graph's own heap, or null; likewise */
    CUcontext context;
    unsigned long long context_id;
    Link link; /* in the list of graphs that freed blocks wait for, under table_lock */
    /* A release cannot fail for want of memory, so the use that it may need is allocated ahead. */
    struct StreamUse *_Atomic reserved_use;
    bool announced;                  /* the program will say when this capture has ended */
    struct Capture *next_unattached; /* under its stream's lock */
} Capture;

/* Keeps arenas for the graphs that use their memory; see core/graph_heap.h. */
typedef struct GraphHeap {
    _Atomic uint32_t holds;        /* one for each live graph, and one for all of its users */
    _Atomic uint32_t refs;         /* one for each arena, and one for all of its holds */
    _Atomic cuuint64_t capture_id; /* of the last capture to join it, or 0 */
    bool shared;                   /* it has had a handle; otherwise it is one graph's own */
    struct GraphHeap *next_ended;
    /* Under registry_lock. */
    Link link;
    uint32_t users;
    List arenas;
} GraphHeap;

/* Says that a block is used on a stream or by a graph. When the block is freed, each of its uses
 * joins the queue of its timeline, and the last one to complete lets the block be reused. */
typedef struct StreamUse {
    struct StreamUse *next; /* in a live block's list, under the lock of the block's stream */
    Link link;              /* in the timeline's queue */
    Block *block;
    Stream *home;           /* the block's own stream */
    const Pool *pool;       /* the block's pool, if it counts the block as queued; only compared */
    Timeline *timeline;     /* holds a ref */
    uint64_t epoch;         /* of the stream's device when the block was freed */
    bool only_delays_reuse; /* the block is device memory in a heap, so nothing else waits for it */
    bool within_heap;       /* the graph holds the block's heap; see graph_uses_end_in_heap */
    atomic_bool ordered;    /* the stream is known to run after the block's allocation */
    _Atomic uint32_t refs;  /* the block's, and one for each call that is about to set `ordered` */
} StreamUse;

/* An event that raises a stream's completed_epoch to its own epoch when it finishes. A thread takes
 * a fence out of its list to use it. */
typedef struct Fence {
    Link link;
    CUevent event;
    uint64_t epoch;
    uint64_t number; /* how many fences its stream had recorded by then */
} Fence;

/* Whether a call that names a stream has to drain it. SOMETIMES is one call in POLL_PERIOD. */
enum { DRAIN_NEVER, DRAIN_SOMETIMES, DRAIN_NOW };

/* Stream records are recycled but never freed. So a thread that has a stale pointer to one can
 * still take its lock, and then see that the pointer is stale. */
struct Stream {
    Lock lock;
    Stream *next_record; /* under registry_lock, and kept across recycling like the lock */

    /* Fixed. */
    Device *device;
    /* Null on the host. It changes only if the stream is parked; see core/parking.h. */
    _Atomic CUstream native;
    /* The stream that the fast path passes to cuStreamIsCapturing, which reveals both a capture and
     * a sticky error. It is `native`, except that the free stream stands in for the legacy one. */
    CUstream probe;
    uint64_t serial;
    bool is_default, is_created;
    unsigned flags; /* that cupool created it with */

    /* Under lock. */
    /* The most recently used arena is first. A graph heap's arenas join this list only once no
     * graph or handle holds that heap. */
    Arena *arenas;
    Slot *unused_slots;
    Capture *capture;       /* the capture that the last call to name the stream found */
    uint64_t capture_epoch; /* the epoch that began when that capture was first found */
    Capture *unattached;    /* captures that only releases have seen, newest first */
    uint64_t thread;        /* the last thread to name the stream in a slow-path call */
    uint32_t users;
    uint8_t drain_state;
    uint8_t calls_since_poll;
    /* owned: cupool destroys the native stream. promised: it was wrapped with
     * CUPOOL_STREAM_OUTLIVES_POOL. scheduled: it is in some call's drain_list. */
    bool owned, promised, scheduled;
    bool exposed; /* the caller has the native stream, and so may be capturing on it */
    Timeline timeline;
    uint64_t fenced_epoch; /* the epoch of the latest fence */
    uint64_t fences_recorded;
    uint64_t synced_epoch;    /* like completed_epoch, but only a sync raises it */
    uint64_t last_free_epoch; /* of the latest free enqueued, or of the stream's closing */
    bool has_freed;           /* a free has been enqueued on it at some time */
    List frees;               /* segments for the driver to free; finished ones first */
    List fences;              /* recorded and not yet seen to finish, oldest first */
    /* The driver trims a zombie pool only after a sync has seen its frees. If this is not 0, the
     * first fence from this epoch on is synchronized for that purpose. */
    uint64_t sync_wanted_epoch;
    uint64_t unfenced_bytes; /* of the uses queued since the latest fence; see MAX_UNFENCED_BYTES */
    /* Freed blocks that wait for the stream to finish the work before their free, oldest first.
     * They are those that the CPU or another process can touch, and retired holes. */
    BlockQueue pending_blocks;
    /* Memory that was freed below this epoch is wanted, so the stream is fenced and polled until it
     * has completed that work. It is 0 if nothing is wanted. */
    uint64_t wanted_epoch;
    bool in_awaited_list;
    Link awaited_link; /* under table_lock */
    Stream *next_to_drain;
    Cleanup cleanup; /* destroys the native stream, once the stream has ended */

    /* A thread that holds a ref or a user may add a ref with no lock. Dropping one takes the
     * lock. */
    _Atomic uint32_t refs;
    /* How many calls are using the native stream without naming it. The stream is not parked or
     * unparked meanwhile. It is raised only under the lock. */
    _Atomic uint32_t native_users;
    /* The stream is borrowed, and has died or can never be named again. Only the GPU's timeline can
     * then show that its work has finished. */
    atomic_bool abandoned;

    /* Under registry_lock. */
    Link link, watched_link;
    bool is_watched;
    Range value; /* its node in streams_by_value; empty if it is not in that tree */
    /* The driver reuses a dead stream's CUstream, so this tells the two apart. It comes from
     * cuStreamGetId. For a per-thread stream it is the thread's serial, and never changes. */
    unsigned long long id;
    /* It was wrapped during a capture, which cuStreamGetId would spoil. So `id` is the
     * capture's. */
    bool id_is_capture;
};

/* A point in a stream's work. It holds no ref, so the stream's record may have been recycled, and
 * the serial tells whether it has. */
typedef struct Milestone {
    Stream *stream; /* null for none */
    uint64_t serial, epoch;
} Milestone;

typedef struct Event {
    Device *device;
    CUevent native;                 /* null on the host */
    atomic_bool captured, recorded; /* by the last cupool_event_record */
    atomic_bool exposed; /* the caller has the native event, and may have recorded it since */
    /* Under table_lock: how far a stream has come once the event has finished. */
    Milestone milestone;
    uint32_t records_begun, records_ended;
    uint32_t completions; /* calls inside event_complete; a new record waits for them */
    bool has_finished;    /* a query or a wait has found its last record finished */
    /* Under registry_lock. */
    Link link;
    uint32_t users;
    bool owned;
    Cleanup cleanup; /* destroys the native event, once it has no users */
} Event;

#define NAME_BYTES sizeof(((cupool_pool_info *)0)->name)

/* What a caller says about a block. Either may be null. */
typedef struct Label {
    const char *tag, *source;
} Label;

/* Part of a pool's block that another process holds; see api/holds.h. */
typedef struct HeldRange {
    Link link; /* in the pool, under table_lock */
    uint64_t ptr, bytes;
} HeldRange;

struct Pool {
    /* Fixed. */
    Device *device;
    uint64_t id;
    bool direct, wrapped, owned;
    bool has_no_fast_path; /* it is direct or checked */
    /* Whether allocations, copies and fills are refused. It is not fixed, but lies here because
     * every allocation reads it together with the flag above. In a pool that has pages, it changes
     * only while they are frozen. */
    atomic_bool paused;
    OwnPool role; /* OWN_POOLS for any other */
    uint32_t fixed_flags;
    uint64_t token; /* names a shared pool among processes */
    char name[NAME_BYTES];
    struct Checker *checker; /* null unless it is checked; see core/guard.h */

    /* Written under registry_lock, and read anywhere. */
    atomic_bool closed;
    _Atomic uint32_t flags;
    _Atomic uint32_t arena_count; /* not counting the arenas of graph heaps */
    /* The number of its handles, plus one if it is an open device's own pool. Streams' promises to
     * outlive the pool hold only while this is not 0; see has_promise in core/stream.c. */
    _Atomic uint32_t holders;
    _Atomic uint64_t release_threshold, max_idle_bytes, max_queued_bytes;
    _Atomic uint64_t limit_bytes, max_reserved_bytes, spill_bytes, headroom_bytes;
    /* What the caller set. headroom_bytes is the larger of the two. */
    _Atomic uint64_t set_headroom_bytes, set_headroom_ppm;

    _Alignas(CACHE_LINE) Provider provider;
    _Atomic uint64_t queued_bytes;
    _Atomic uint64_t counted_bytes;          /* live and admitted bytes of its counted arenas */
    _Atomic uint64_t dead_graph_bytes;       /* retired from graph heaps, and still waiting */
    _Atomic uint64_t demand_bytes;           /* the sum of its arenas' peak_bytes */
    _Atomic uint64_t retries;                /* how many allocations have found no room at first */
    _Atomic uint64_t room, room_measured_at; /* see pool_room */
    /* The bytes in the holes of its ordinary arenas. The fast path updates this only for a counted
     * arena. For any other it is approximate: that arena's part dates from its last slow-path call,
     * or from the last time that another stream tried to steal from it. */
    _Atomic uint64_t hole_bytes;
    Provider spill;
    _Atomic uint64_t spilled_bytes, spilled_blocks, spill_count;
    atomic_bool exported;
    atomic_bool used_elsewhere; /* another device may have had work on its blocks */
    /* Set when an arena is destroyed before any sync has seen its cuMemFreeAsync calls.
     * cuMemPoolTrimTo skips that memory, so the next trim must wait for the whole GPU. */
    atomic_bool has_unsynced_frees;

    /* Under registry_lock. */
    Link link;
    uint32_t users, refs;
    List arenas;
    uint64_t peak_live_bytes;
    uint64_t past_count, past_peak; /* the allocations and peaks of arenas that are gone */

    /* Under table_lock, though the sizes may be read anywhere. See core/chunk.h. */
    _Atomic uint64_t chunk_bytes[HEAP_CLASSES]; /* mapped, and not on their way to be freed */
    _Atomic uint64_t idle_bytes;
    uint64_t peak_bytes[2]; /* of its chunks for small blocks, and for large ones */
    List idle_chunks;       /* the idle segments that are whole chunks */
    List gaps;
    List unfreed; /* retired segments whose free has failed, perhaps halfway, and is tried again */
    atomic_bool has_unfreed;
    List donors; /* every arena that has a hole for other streams, and perhaps some others */
    _Atomic uint32_t donor_count;
    /* How many threads are growing it now, and how many have finished doing so. */
    _Atomic uint32_t growing_threads, growths;
    List held_ranges;
    _Atomic uint64_t hold_count; /* holds for other processes whose buffers are not yet released */
    /* Ends the holds that receivers have dropped. It is a pointer because that code is in a higher
     * layer, api/sender.c. The pool's first hold sets it. */
    void (*_Atomic hear_receivers)(void);
    uint64_t lessee_thread; /* the last thread to lease memory for a large block, or 0 */

    /* Under table_lock: the allocations that are short of memory, and when those that wait may next
     * try again. See alloc/pressure.h. */
    List pressure_queue;
    uint64_t pressure_retry_at;

    /* Under tracer_mutex: the reserved bytes that the trace last gave. */
    uint64_t traced_bytes;

    /* Of a zombie pool, which may outlive its device. */
    Cleanup cleanup;
    CUcontext last_context;
    unsigned long long last_context_id;
    int32_t last_ordinal;
    /* When the GPU was first known to be done with the zombie pool, in nanoseconds; or 0. */
    uint64_t finished_at;

    Bins idle[HEAP_CLASSES]; /* under table_lock: its idle segments, each as its single block */
};

/* What one pool holds on one stream, for ordinary use or for one graph heap. That stream's lock
 * guards every field but the links. */
struct Arena {
    const void *key; /* what arena_find compares: its graph heap if it has one, else its pool */
    Pool *pool;
    Arena *next;
    uint64_t live_bytes, peak_live_bytes, alloc_count, free_count;
    Stream *stream;
    uint32_t refs;     /* segments, and calls that are using it */
    bool host_visible; /* copied from its pool's provider */
    bool counted;      /* towards the pool's limit and max_idle_bytes; see arena_set_counted */
    bool is_donor;     /* it is in the pool's list of donors */
    bool on_stream;    /* it is in the stream's list */
    /* For the ebb; see free/retire.h. It is due when a free that names the stream leaves fewer than
     * ebb_bytes live. Giving chunks back has proved a waste while more than wasted_above_bytes were
     * live, when the pool had reserved wasted_for_bytes. */
    uint64_t ebb_bytes, wasted_above_bytes, wasted_for_bytes;
    uint64_t freed_at_bytes;    /* the live bytes, plus 1, when the ebb last freed chunks; or 0 */
    uint64_t peak_bytes;        /* the most that its heap has held */
    GraphHeap *graph_heap;      /* holds a ref; null for an ordinary arena */
    uint64_t graph_freed_bytes; /* back in the heap and not reused, though a graph may use them */
    uint64_t noted_bytes;       /* what it has added to the pool's hole_bytes */
    uint64_t admitted_bytes;    /* allocations under way that the limit has admitted */
    uint64_t polled_at;         /* alloc_count when it last polled its pending blocks */
    uint32_t frequent_polls;    /* how many polls in a row came soon after the one before */
    /* alloc_count plus 1, as it was when the pool last lost its holders. The stream's promise has
     * lapsed until the arena allocates again; see has_promise in core/stream.c. */
    uint64_t lapsed_at;
    uint64_t folded_peak;  /* peak_live_bytes before pool_sum_arenas last reset it */
    Link link, graph_link; /* in the pool and in the graph heap, under registry_lock */
    Link donor_link;       /* under table_lock */
    Heap heap;
};

/* A piece of memory from a pool's provider, which is split into blocks. An expandable chunk starts
 * as reserved addresses only, and the pool maps pages into it as it grows. A chunk holds a ref on
 * its pool. See core/chunk.h. */
typedef struct Chunk {
    uint64_t bytes;
    bool is_expandable;
    bool is_stale;         /* under table_lock: some of its addresses are now somebody else's */
    char **_Atomic labels; /* one for each granule; made on first need */
} Chunk;

/* Where a segment's memory came from, which decides how it is freed. */
typedef enum {
    ORIGIN_HEAP,       /* a part of a chunk */
    ORIGIN_DIRECT,     /* the pool's provider, for one block */
    ORIGIN_SPILLED,    /* the pool's spill provider, for one block */
    ORIGIN_GRAPH,      /* a graph's allocation node */
    ORIGIN_POOLED,     /* adopted from another driver pool */
    ORIGIN_DRIVER,     /* adopted from cuMemAlloc, cuMemHostAlloc or cuMemAllocManaged */
    ORIGIN_CALLBACK,   /* adopted, to be freed by a callback */
    ORIGIN_REGISTERED, /* the caller's, pinned until it is unregistered */
    ORIGIN_EMPTY,      /* an owned buffer of no bytes */
    ORIGIN_LOAN,       /* borrowed, with a callback */
    ORIGIN_BORROWED,
} Origin;

/* A scope owns blocks in the last two states: a member, and a block that holds a batch of
 * members. */
typedef enum { BLOCK_FREED, BLOCK_RAW, BLOCK_BUFFER, BLOCK_MEMBER, BLOCK_BATCH } BlockState;

/* What a part of a chunk is, when no heap has it. */
typedef enum {
    PLACE_OTHER, /* it is in a heap, or a call is mapping, moving or freeing it */
    PLACE_IDLE,  /* every stream has finished with it, so any may have it */
    PLACE_GAP,   /* it is a part of an expandable chunk that has no memory */
} Place;

/* A stretch of memory and the blocks in it, under its stream's lock. One that has no stream is
 * under table_lock. Segment records are recycled but never freed, so a stale pointer from the
 * address map is safe to check. */
typedef struct Segment {
    /* Its stream, while the segment can be found by address. It changes under that stream's lock,
     * except when the address map drops a stale segment. */
    Stream *_Atomic published_on;
    _Atomic uint64_t start, end; /* a copy of its bounds, for a reader that has no lock yet */
    Stream *stream;              /* holds a ref, unless the arena does */
    Arena *arena;                /* holds a ref; null unless a pool has it on a stream */
    Pool *pool;                  /* null for memory that is no pool's */
    Chunk *chunk;                /* for ORIGIN_HEAP */
    Origin origin;
    uint32_t memory; /* a CUPOOL_MEMORY_ value */
    SegmentLayout layout;
    /* Unless it is in a heap: the epoch of its allocation, and later that of its free. */
    uint64_t epoch;
    Link link;       /* in a list of segments to be freed, of idle chunks, of gaps or of records */
    Cleanup cleanup; /* frees it, if that waits for the whole GPU */
    Block single;    /* its only block, unless it is in a heap */
    char *single_label;
    cupool_release_callback release;
    void *user_data;
    cuuint64_t capture_id; /* for ORIGIN_GRAPH */
    uint64_t serial;       /* names it among processes, once it is exported or imported */
    /* Under table_lock. A segment in a heap changes these only under its stream's lock too. */
    struct Segment *lower, *higher; /* its neighbours in its chunk */
    Place place;
    bool in_tree;
    Range range;
} Segment;

static inline bool device_is_gpu(const Device *device) {
    return device->context != NULL;
}

static inline bool stream_is_legacy(const Stream *stream) {
    return stream->native == CU_STREAM_LEGACY;
}

/* CU_STREAM_PER_THREAD means a different stream on each thread, so only its own thread can use such
 * a stream. */
static inline bool stream_is_per_thread(const Stream *stream) {
    return stream->native == CU_STREAM_PER_THREAD;
}

static inline void block_queue_add(BlockQueue *queue, Block *block) {
    block->next_queued = NULL;
    *(queue->first ? &queue->last->next_queued : &queue->first) = block;
    queue->last = block;
    queue->newest_epoch = max_u64(queue->newest_epoch, block->epoch);
}

static inline bool timeline_has_ended(const Timeline *timeline) {
    return timeline->completed_epoch == UINT64_MAX;
}

/* Whether a capture that cupool has seen may still be under way. It is known to be over once its
 * graph has died, or once it was announced and every announcement has been released. capture may be
 * null. */
static inline bool capture_may_be_open(const Capture *capture, const Device *device) {
    return capture && !timeline_has_ended(&capture->timeline) &&
           (!capture->announced || device->gpu.announced_captures);
}

/* Whether the GPU is known to have finished a stream's work of an epoch. */
static inline bool stream_has_completed(const Stream *stream, uint64_t epoch) {
    return epoch < stream->timeline.completed_epoch || epoch < stream->device->gpu.completed_epoch;
}

/* Under its lock: whether the stream has a cuMemFreeAsync that no sync has seen. The driver cannot
 * trim that memory until one has. */
static inline bool stream_has_unsynced_frees(const Stream *stream) {
    return stream->last_free_epoch >= stream->synced_epoch;
}

/* Under its lock: whether the stream is spent. That is, cupool owns it, no handle is left to give
 * it more work, and its work has finished. */
static inline bool stream_is_spent(const Stream *stream) {
    return stream->owned && !stream->users && stream_has_completed(stream, stream->last_free_epoch);
}

/* Whether the GPU is known to have finished all the work of an epoch, on every stream. */
static inline bool gpu_has_completed(const Device *device, uint64_t epoch) {
    return epoch < device->gpu.completed_epoch || device->lost;
}

/* Whether streams may be using the pool's blocks that the blocks are not marked for. */
static inline bool pool_is_unmarked(const Pool *pool) {
    return pool->flags & CUPOOL_POOL_UNMARKED_STREAMS;
}

static inline bool pool_is_imported(const Pool *pool) {
    return pool->fixed_flags & CUPOOL_POOL_IMPORTED;
}

static inline bool segment_is_checked(const Segment *segment) {
    return segment->pool && segment->pool->checker;
}

/* Whether a graph may use any of the arena's memory, so that it must keep all of it. */
static inline bool arena_is_held(const Arena *arena) {
    return arena->graph_heap && arena->graph_heap->holds && !arena->stream->device->lost;
}

static inline Segment *segment_of(SegmentLayout *layout) {
    return (Segment *)((char *)layout - offsetof(Segment, layout));
}

static inline Segment *block_segment(const Block *block) {
    return segment_of(block->segment);
}

/* Whether other streams may have what the arena freed in an epoch. Normally only the arena's stream
 * must have finished that epoch, but in an unmarked pool the whole GPU must. */
static inline bool arena_has_finished(const Arena *arena, uint64_t epoch) {
    return pool_is_unmarked(arena->pool) ? gpu_has_completed(arena->stream->device, epoch)
                                         : stream_has_completed(arena->stream, epoch);
}

/* The provider of a pool's segment. */
static inline Provider *segment_provider(const Segment *segment) {
    return segment->origin == ORIGIN_SPILLED ? &segment->pool->spill : &segment->pool->provider;
}

/* Whether a stream that cupool was not told of may still be using a segment that is to be freed. */
static inline bool segment_awaits_gpu(const Segment *segment) {
    return segment->pool && segment->origin != ORIGIN_GRAPH && pool_is_unmarked(segment->pool) &&
           !gpu_has_completed(segment->stream->device, segment->epoch);
}

/* A block moves to another segment when its own is divided or joined. So reading a block's segment,
 * as this does, needs the lock of the block's stream or else table_lock. */
static inline Stream *block_stream(const Block *block) {
    return block_segment(block)->stream;
}
