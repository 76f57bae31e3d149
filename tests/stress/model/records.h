/* What the model knows: who owns what, what each block holds, and which work may be unfinished.
 *
 * A record lasts until its program ends. A step holds `pins` on what must not go meanwhile, and
 * `claimed` on what no other step may use. Work on a stream is counted in ticks. */
#ifndef CUPOOL_MODEL_RECORDS_H
#define CUPOOL_MODEL_RECORDS_H

#include "cupool.h"
#include "native.h"
#include "pattern.h"

typedef struct Block Block;
typedef struct Stream Stream;
typedef struct Graph Graph;

typedef struct Set {
    void **items;
    uint32_t count, room;
} Set;

typedef enum {
    CONTEXT_NONE,     /* the host */
    CONTEXT_OPENED,   /* primary, and only cupool retains it */
    CONTEXT_RETAINED, /* primary, and the model retains it */
    CONTEXT_BORROWED,
    CONTEXT_OWNED
} ContextKind;

typedef struct Device {
    int32_t ordinal;
    ContextKind kind;
    CUcontext context;
    cupool_event anchor; /* keeps the device alive but not open */
    Stream *aside;       /* the model's own, and never behind other work */
    Stream *unseen;      /* the model's own too, which reads what cupool is not told of */
    CUfunction paint_or_check, dawdle;
    Stream *standard; /* its default stream */
    unsigned captures, blocking_captures;
    bool lost;
} Device;

typedef struct Moment {
    Stream *stream;
    uint64_t tick;
} Moment;

typedef enum { STREAM_DEFAULT, STREAM_OWNED, STREAM_BORROWED, STREAM_PROMISED } StreamKind;

#define LEADERS 4

struct Stream {
    uint32_t serial;
    Device *device;
    StreamKind kind;
    CUstream native; /* null on the host */
    bool blocking, capturing, destroyed;
    unsigned handles, pins; /* a scope counts as a handle */
    uint64_t pools;         /* the bits of those that have allocated on it */
    uint64_t ticks, passed;
    CUevent tail; /* comes after the ticks up to `sealed` */
    uint64_t sealed;
    Moment leaders[LEADERS]; /* that its later work waits for, by their streams' serials */
};

typedef struct Event {
    Device *device;
    CUevent borrowed;
    unsigned claimed;
    Moment recorded;
} Event;

typedef struct Pool {
    Device *device;
    uint64_t id, bit; /* several may share a bit */
    uint32_t memory, fixed_flags;
    bool unmarked;
    bool has_pages;      /* expandable, cached, and of a GPU */
    bool own, relieving; /* own: the device keeps it while it is open */
    CUmemoryPool borrowed;
    cupool_pool_options options; /* the settings in force */
    cupool_pool_stats stats;     /* those that the model can know */
    /* Steps that may be changing its statistics, and how often another thread has begun one. */
    unsigned visits, switches;
    const void *visitor;
} Pool;

/* A release callback, of memory or of a hook. */
typedef struct Promise {
    cupool_ptr ptr;
    uint64_t bytes;
    bool due, kept;
    Block *block; /* that it gives back, if any */
} Promise;

typedef struct Hook {
    Promise promise;
    Pool *pool;
    unsigned handles;
} Hook;

typedef struct Scope {
    Pool *pool;
    Stream *stream;
    unsigned handles, claimed;
    bool overflows;
    const char *name;
    Block *workspace;
    cupool_ptr start, top, end;
} Scope;

typedef struct Run {
    uint64_t offset, bytes;
    Pattern pattern;
} Run;

typedef struct Use {
    Moment moment;
    bool wrote, unmarked;
} Use;

typedef enum {
    OWNER_NONE,
    OWNER_CALLER, /* foreign memory that cupool knows nothing of */
    OWNER_RAW,
    OWNER_BUFFER,
    OWNER_SCOPE,
    OWNER_BATCH /* it holds a scope's members */
} Owner;

typedef enum { MAKER_CUPOOL, MAKER_MALLOC, MAKER_DRIVER, MAKER_DRIVER_POOL } Maker;

#define RUNS 6
#define USES 6

struct Block {
    uint32_t serial, memory;
    cupool_ptr ptr;
    uint64_t bytes;
    Owner owner;
    Maker maker;
    Device *device;
    Pool *pool;   /* null for foreign memory, and for part of another block */
    Stream *home; /* null while it is the caller's */
    uint64_t born;
    bool spilled, loaned, lent; /* the last two: to cupool, and to a scope as its workspace */
    void *allocation;           /* from malloc */
    const char *tag, *source;
    Promise *promise;
    Scope *scope;
    Block *parent; /* a workspace or a batch */
    Graph *graph;  /* which alone uses it, and keeps it from reuse */
    bool captured; /* it was allocated during that graph's capture */
    unsigned holders, pins, claimed;
    unsigned leaving; /* releases of its handles that are under way */
    Run runs[RUNS];   /* the contents that are known */
    Use uses[USES];
    unsigned run_count, use_count;
};

#define GRAPH_BLOCKS 8

struct Graph {
    Device *device;
    CUgraphExec executable;
    bool allocates; /* it has allocation nodes */
    bool shares;    /* it has joined the program's graph heap */
    Block *blocks[GRAPH_BLOCKS];
    unsigned block_count;
    size_t nodes;
    Moment launched;
};

typedef enum { DEVICE, POOL, STREAM, EVENT, BUFFER, SCOPE, HOOK, KINDS } Kind;

typedef struct Handle {
    cupool_handle value;
    Kind kind;
    unsigned pins;
    union {
        void *object;
        Device *device;
        Pool *pool;
        Stream *stream;
        Event *event;
        Block *block;
        Scope *scope;
        Hook *hook;
    };
    uint64_t offset, bytes; /* a buffer's part of its block */
} Handle;

#endif
