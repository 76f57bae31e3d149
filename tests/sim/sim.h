/* A strict stand-in for the CUDA driver. Streams defer their work, and a seed interleaves it.
 * Device addresses fault on the CPU, and freed memory is poisoned. A misuse that would crash or
 * corrupt the real driver aborts with a message.
 *
 *   CUPOOL_SIM_SEED     the interleaving                CUPOOL_SIM_VERSION  default 13000
 *   CUPOOL_SIM_DEVICES  0 to 2, default 2               CUPOOL_SIM_POOLS    0 for no pool support
 *   CUPOOL_SIM_PEERS    0 for devices that are no peers
 *   CUPOOL_SIM_VMM      0 for no virtual memory management
 *   CUPOOL_SIM_MAX_RESERVATION_MIB  the most addresses in one reservation, default no limit
 *   CUPOOL_SIM_CONCURRENT_MANAGED   0: managed memory faults on the CPU while a kernel is to come
 *   CUPOOL_SIM_HOST_POINTERS        0: only copies can use registered memory's host address
 *   CUPOOL_SIM_GIB      the memory of each, default 12
 *
 * One lock guards everything. It is made of bare atomics, and the simulator is never built with a
 * sanitizer, so ThreadSanitizer does not take a driver call for synchronization. */
#ifndef CUPOOL_SIM_H
#define CUPOOL_SIM_H

#include "base/list.h"
#include "native_types.h"
#include "pattern.h"
#include "random.h"

#include <stdbool.h>
#include <stdio.h>

#define X(name, version, parameters) CUresult name parameters;
ALL_CALLS(X)
#undef X

#define SIM_DEVICES 2

typedef struct CUcontextObject Context;
typedef struct CUstreamObject Stream;
typedef struct CUeventObject Event;
typedef struct CUmemoryPoolObject Pool;
typedef struct CUgraphObject Graph;
typedef struct Allocation Allocation;

/* The work of a stream, which goes on after the stream is destroyed. Once all of that is seen, the
 * record is reused, and its counts go on from where they were. */
typedef struct Queue {
    Link link; /* while it is busy, or spare */
    List ops;
    List waited;  /* finished waits that the host has not seen; their bytes are their place */
    List freed;   /* allocations whose free the host has not seen */
    List pending; /* of those, the ones with pending bytes */
    Context *context;
    uint64_t submitted, done, seen; /* counts of ops; seen by the host to be done */
    uint64_t first;                 /* the count at which this use of the record began */
    uint64_t walk, walked;          /* the last search for reusable frees, and how far it came */
    unsigned calls;                 /* host functions to come */
    bool closed;
    /* In its context's list, while it has work that no wait for the whole context covers. */
    bool unjoined;
    Link in_context;
} Queue;

typedef struct Point {
    Queue *queue;
    uint64_t count;
} Point;

typedef enum {
    OP_NOTHING,
    OP_WAIT,
    OP_GATE,
    OP_COPY,
    OP_SET,
    OP_ALLOC,
    OP_FREE,
    OP_FAULT,
    OP_CALL,
    OP_COUNT,
    OP_PATTERN
} OpKind;

typedef struct Op {
    Link link;
    OpKind kind;
    bool is_kernel;
    Point after;
    uint64_t dst, src, bytes;
    uint32_t value, width;
    Pattern pattern;
    CUhostFn function;
    void *argument;
    Allocation *allocation;
    Graph *graph; /* released when the op has run */
} Op;

struct CUstreamObject {
    Link link; /* while it is ahead, or dead */
    bool alive, blocking;
    CUgreenCtx green;
    bool ahead; /* it is blocking, and has work that the legacy stream does not wait for yet */
    unsigned long long id;
    Context *context;
    Queue *queue;
    Graph *capture;
};

struct CUcontextObject {
    Link link;
    bool alive, primary;
    int ordinal, retains;
    unsigned long long id;
    CUresult sticky;
    Stream legacy;
    Queue *joint; /* waits for the whole context */
    List unjoined, ahead;
    uint64_t waited_at; /* an id drawn as the last wait for all of its work began */
};

struct CUeventObject {
    Link link;
    bool alive;
    Context *context;
    Point point;
    uint64_t capture_id; /* if it was last recorded in a capture */
};

struct CUgraphObject {
    Link link;
    List ops, objects;
    uint64_t id;
    unsigned refs;
    bool spoiled;
    Stream *origin; /* while it is being captured */
    CUstreamCaptureMode mode;
    const void *thread;
};

/* ---- core.c ---- */

extern int sim_device_count;
extern uint64_t sim_capacity, sim_max_reservation;
extern bool sim_has_pools, sim_has_peers, sim_has_vmm, sim_has_concurrent_managed,
    sim_has_host_pointers;

_Noreturn void misuse(const char *what);
void *sim_new(size_t bytes);
uint32_t sim_random(uint32_t below);
uint64_t sim_new_id(void);
void sim_reseed(void);

/* The simulator's lock is hidden from ThreadSanitizer. This shows it an order that the driver does
 * promise, from a release of an address to a later acquire. */
#ifdef __linux__
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the runtime's names. */
__attribute__((weak)) void __tsan_acquire(void *address);
__attribute__((weak)) void __tsan_release(void *address);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define SHOW_ORDER(step, address) (__tsan_##step ? __tsan_##step(address) : (void)0)
#else
#define SHOW_ORDER(step, address) (void)0
#endif

/* Takes the lock outside a driver call. sim_leave drops it. */
void sim_lock(void);

/* Lets other threads in for a moment. */
void sim_pause(void);

/* entry is where the call keeps what its name was found to be. */
struct Entry;
CUresult sim_enter(const char *name, struct Entry **entry);
void sim_leave(const CUresult *entered);

#define TRY(expression)                                                                            \
    do {                                                                                           \
        CUresult tried_ = (expression);                                                            \
        if (tried_)                                                                                \
            return tried_;                                                                         \
    } while (0)

/* Begins every call: holds the lock until it returns, and fails it if a test asked for that. */
#define ENTER()                                                                                    \
    static struct Entry *entry_;                                                                   \
    __attribute__((cleanup(sim_leave))) const CUresult entered_ = sim_enter(__func__, &entry_);    \
    TRY(entered_)

/* ---- context.c ---- */

CUresult device_check(CUdevice device);

CUresult context_usable(const Context *context);
CUresult context_current(Context **out);
CUresult context_wait(Context *context);

/* What a call gets that needs no context, on a thread whose current one may be destroyed. */
CUresult context_thread_state(void);

void contexts_list(FILE *out);

/* ---- queue.c ---- */

Queue *queue_new(Context *context);
void queue_close(Queue *queue);
void queue_push(Queue *queue, Op op);
Point queue_end(Queue *queue);

/* A point after all the work of a context. */
Point queue_join_all(Context *context);

/* A point after two others, which holds up no stream. */
Point queue_join(Context *context, Point one, Point other);

/* Whether any work that has yet to run touches a range. */
bool queues_will_touch(uint64_t address, uint64_t bytes);

/* Runs an op or two, or none. */
void queues_drift(void);

CUresult point_wait(Point point);
CUresult point_query(Point point);

/* ---- stream.c ---- */

void streams_refuse_null(void);
CUresult stream_resolve(CUstream handle, Stream **out);

/* Enqueues or captures an op. With implicit, the legacy stream's ordering applies. */
CUresult stream_submit(Stream *stream, Op op, bool implicit);

CUresult stream_create(Context *context, unsigned flags, CUstream *out);
void streams_end_with(const Context *context);
void streams_leave_capture(const Graph *graph);
void streams_list(FILE *out);

/* ---- graph.c ---- */

/* For a call that is unsafe during captures: spoils those that this thread's mode exposes. */
CUresult captures_guard(void);

/* Spoils the context's captures, or just those on blocking streams. Says if there were any. */
bool captures_spoil(const Context *context, bool blocking_only);
bool captures_block_legacy(const Context *context);
CUresult capture_spoil(Graph *graph, CUresult result);
Graph *capture_with_id(uint64_t id); /* null unless it is under way */
void graph_release(Graph *graph);
void graphs_delay_deaths(bool late);
void graphs_list(FILE *out);

/* ---- memory.c ---- */

#define POOL_STEP (UINT64_C(32) << 20)

/* Where a pool's allocations lie in its own range of addresses; see placement.c. */
typedef struct Placement {
    List recent, older; /* holes */

    uint32_t *users; /* for each step, the allocations that touch it */
    uint64_t steps_used;
} Placement;

struct CUmemoryPoolObject {
    Link link;
    bool alive, is_default;
    int ordinal, reuse[3];
    uint64_t threshold, reserved, peak, used;
    uint64_t held, finished; /* until the host sees them freed; of those, the ones that are */
    Context *used_in;        /* by its last allocation or free */
    uint64_t used_at;        /* an id drawn then */
    bool granted[SIM_DEVICES];
    Placement placement;
    List unnoticed;
    uint64_t in_use;  /* the most of what is reserved that allocations may have touched */
    uint64_t pending; /* the sum of its allocations' */
                      /* A shared pool's bytes are in a file. */
    bool shareable, exported, imported;
    int file;
    uint64_t token, file_bytes;
};

typedef enum {
    MEMORY_POOLED,
    MEMORY_GRAPH,
    MEMORY_PLAIN,
    MEMORY_MAPPED, /* a mapping in a reservation; its bytes are those of another allocation */
    MEMORY_MANAGED,
    MEMORY_PINNED,
    MEMORY_REGISTERED
} MemoryKind;

struct Allocation {
    Link link; /* in the queue of its free */
    struct {
        Allocation *left, *right;
        uint64_t rank, low, high, gap; /* the subtree's extent, and the most room within it */
    } tree;
    MemoryKind kind;
    uint64_t serial, address, bytes;
    int ordinal;
    Context *context; /* that it dies with */
    Pool *pool;
    uint64_t pending; /* its bytes whose free has yet to finish, and that nothing has reused */
    Link pending_link;
    uint64_t place; /* in its pool, while it is live */
    uint64_t capture_id;
    unsigned nodes; /* of live graphs */
    bool freed_by_node;
    bool live;   /* to the host: allocated, and no free has been enqueued */
    bool mapped; /* to the GPU, at this moment */
    Point made;
    Point freed; /* its record stays until the host has seen this */
    struct Shared *shared;
    uint64_t file_offset;
    struct Physical *physical; /* of a mapping */
    bool granted[SIM_DEVICES]; /* likewise */
    int advice[4];             /* by CUmem_range_attribute less 1, for the whole allocation */
};

static inline uint64_t align(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

Allocation *allocation_new(MemoryKind kind, int ordinal, uint64_t bytes);
Allocation *allocation_at(MemoryKind kind, int ordinal, uint64_t address, uint64_t bytes);

/* Destroys the contents of device memory. */
void memory_poison(const Allocation *allocation, uint64_t bytes);

/* The bytes behind a device allocation. The second puts a file's there instead, or with -1 new ones
 * that are the process's own. */
const void *memory_bytes(const Allocation *allocation);
void memory_back_with(const Allocation *allocation, int file);

uint64_t memory_pinned_bytes(void);
uint64_t memory_plain_bytes(int ordinal);
void allocation_end(Allocation *allocation);

/* Ends a graph's allocation if nothing can name it any more. */
void allocation_end_if_unused(Allocation *allocation);

bool memory_is_short_of_addresses(uint64_t bytes);
bool is_device_address(uint64_t address);

void memory_run(const Op *op);

/* Notes that a graph's op has been enqueued. */
void memory_launch(const Op *op);

void memory_end_with(const Context *context);

/* ---- managed.c: only for GPUs with no concurrent managed access ---- */

void *managed_map(uint64_t bytes);
void managed_unmap(const Allocation *allocation);

/* Counts a kernel that has been enqueued, or with -1 one that has run. */
void managed_count_kernel(int change);

/* Lets the simulator itself touch managed memory, or ends that. */
void managed_set_gpu_working(bool working);

/* ---- addresses.c ---- */

void addresses_add(Allocation *allocation);
void addresses_remove(const Allocation *allocation);
uint64_t addresses_find_room(uint64_t from, uint64_t bytes, uint64_t step);
Allocation *allocation_around(uint64_t address);

/* The first that ends after the address. */
Allocation *allocation_past(uint64_t address);

/* In order of address. The body may end the allocation that it is given. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define EACH_ALLOCATION(item)                                                                      \
    for (Allocation *item = allocation_past(0), *item##_next;                                      \
         item && (item##_next = allocation_past(item->address + item->bytes), 1);                  \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- placement.c ---- */

/* The first returns the place of a new allocation, which the second takes. */
uint64_t placement_add(Placement *placement, uint64_t bytes);
void placement_remove(Placement *placement, uint64_t place, uint64_t bytes);
void placement_clear(Placement *placement);

/* ---- pool.c ---- */

Pool *pool_new(int ordinal);
Pool *pool_with_token(uint64_t token);
CUresult pool_check(const Pool *pool);
uint64_t device_free_bytes(int ordinal);

void pool_finish_free(Allocation *allocation);

/* A plain allocation that runs short takes what pools are not using, whatever their thresholds. */
void pools_give_way(int ordinal);

/* Ends the allocations whose frees the host has now seen. */
void memory_seen_on(Queue *queue, bool noticed);

/* Lets pools trim what was freed up to a point. A point with no queue stands for all of them. */
void pools_notice(Point point);

/* After the host has seen work finish: pools let go of memory past their thresholds. */
void memory_seen(void);

void memory_list(FILE *out);

/* ---- virtual.c ---- */

bool is_virtual_address(uint64_t address);

/* Where the bytes at an address of a mapping really are. */
uint64_t virtual_translate(const Allocation *mapping, uint64_t address);

/* Whether a range lies in one reservation and is all mapped. Unless the ordinal is negative, that
 * device must have access. */
bool virtual_is_usable(uint64_t address, uint64_t bytes, int ordinal);

/* The reservation around an address that is in one. */
void virtual_reservation(uint64_t address, uint64_t *base, uint64_t *bytes);

void virtual_list(FILE *out);

/* ---- share.c ---- */

void share_pool(Pool *pool);
void share_allocation(Allocation *allocation);
void share_end(Allocation *allocation);
unsigned char *shared_bytes(const Allocation *allocation);

/* Physical memory moves into a file when it is first exported. Until then its file is -1. */
int share_page_export(const Allocation *memory, int *file);
Allocation *share_page_import(int theirs, int *file);
void share_page_end(const Allocation *memory, int file);

#endif
