/* Runs random programs over the whole ABI, and holds every result against a model.
 *
 * A program is a few thousand steps, each one of the actions in actions.h. Its seed picks the
 * devices, the sizes and how likely each action is. All threads draw on one model, so whatever one
 * makes, any other may use or release. One lock guards the model, and is dropped for each call to
 * cupool. A step that needs a still world first waits to be alone. */
#ifndef CUPOOL_MODEL_H
#define CUPOOL_MODEL_H

#include "actions.h"
#include "records.h"

#include <inttypes.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)

#define COUNT_OF(array) ((uint32_t)(sizeof(array) / sizeof *(array)))

typedef enum {
#define X(name) EXPORT_##name,
#include "exports.inc"
#undef X
    EXPORTS
} Export;

typedef struct Settings {
    uint64_t seed, calls, seconds, threads;
    bool verbose, without[ACTION_COUNT];
} Settings;

/* A program on a GPU that is nearly full; see crowd.c. It is all zeros for any other. */
typedef struct Crowd {
    uint64_t room, spare;  /* the bytes that the ballast leaves for the pools, and for the driver */
    uint32_t headroom_ppm; /* keeps a pool out of the driver's part */
    uint64_t sizes[4];
    CUdeviceptr ballast;
    Handle *pool; /* that most steps use */
} Crowd;

/* One program. */
typedef struct Model {
    Device devices[4];
    uint32_t device_count, threads, steps_left, serials;
    uint32_t capture_pace;       /* a capturing thread goes on with it at one step in so many */
    uint32_t odds[ACTION_COUNT]; /* running sums */
    uint32_t room[KINDS], block_room, size_bits;
    uint64_t window; /* the most bytes to write at once */
    Set handles[KINDS], blocks, graphs;
    Set streams, pools, events, promises, records; /* all that there have been */
    Set large_heaps;                               /* pools and streams, in pairs */
    cupool_handle stale[KINDS];
    unsigned captures, blind_captures; /* blind: unannounced, and cupool may not see it */
    bool had_graphs;
    Crowd crowd;
} Model;

extern Settings settings;
extern Model model;

static inline uint64_t lesser(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

static inline unsigned char *bytes_at(cupool_ptr ptr) {
    return (unsigned char *)(uintptr_t)ptr;
}

/* ---- report.c ---- */

#ifdef __MINGW32__
#define PRINTS(at) __attribute__((format(gnu_printf, at, (at) + 1)))
#else
#define PRINTS(at) __attribute__((format(printf, at, (at) + 1)))
#endif

/* Has crashes and hangs reported too. */
void report_start(const char *program);
void report_seed(uint64_t seed);
void report_end(uint64_t programs, uint64_t seconds);

_Noreturn void fail(const char *file, int line, const char *format, ...) PRINTS(3);
void say(const char *format, ...) PRINTS(1);

void count_call(Export which);
uint64_t calls_made(void);
void expect(cupool_status found, cupool_status wanted, const char *what, const char *file,
            int line);
void expect_equal(uint64_t found, uint64_t wanted, const char *what, const char *file, int line);

#define FAIL(...)             fail(__FILE__, __LINE__, __VA_ARGS__)
#define SAY(...)              (settings.verbose ? say(__VA_ARGS__) : (void)0)
#define CHECK(condition)      ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define EQUAL(found, wanted)  expect_equal(found, wanted, #found, __FILE__, __LINE__)
#define STATUS(found, wanted) expect(found, wanted, #found, __FILE__, __LINE__)

/* ---- actor.c ---- */

void model_lock(void);
void model_unlock(void);
cupool_status call_returned(cupool_status status, const char *call);

/* The arguments are read without the lock, so they must be fields that do not change. */
#define CALL(name, ...)                                                                            \
    (count_call(EXPORT_##name), model_unlock(),                                                    \
     call_returned(name(__VA_ARGS__), #name "(" #__VA_ARGS__ ")"))
#define WANT(status, name, ...) expect(CALL(name, __VA_ARGS__), status, #name, __FILE__, __LINE__)
#define OK(...)                 WANT(CUPOOL_OK, __VA_ARGS__)
#define REFUSED(error, ...)     WANT(CUPOOL_ERROR_##error, __VA_ARGS__)

void random_start(uint64_t seed);
uint32_t below(uint32_t limit);
bool one_in(uint32_t times);
uint64_t size_within(uint32_t bits);

/* Adds 1 to a count until the step ends, or until let_go is given an earlier holds(). */
void hold(unsigned *count);
unsigned holds(void);
void let_go(unsigned kept);

/* Waits until no other thread is in a step, for the rest of this one. False if another asked
 * first. */
bool be_alone(void);

/* Runs the program's steps on its threads. */
void actors_run(void);

/* ---- program.c ---- */

void program_run(uint64_t seed);

/* Zeroed, and freed when the program ends. */
void *record_new(size_t bytes);
void set_add(Set *set, void *item);
void set_remove(Set *set, const void *item);

/* Any item that passes the test, or null. */
typedef bool Test(const void *item, const void *argument);
void *set_pick(const Set *set, Test *test, const void *argument);

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators. */
#define EACH(Type, item, set)                                                                      \
    for (Type * item, **item##_at = (Type **)(set).items;                                          \
         (set).count && item##_at < (Type **)(set).items + (set).count && (item = *item##_at, 1);  \
         item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- gpu.c: the model's own driver calls, made under the lock ---- */

/* False if there is no GPU. */
bool gpu_start(void);
void gpu_load_kernels(Device *device);
void gpu_enter(const Device *device);
void gpu_leave(CUresult result, const char *call, const char *file, int line);
#define NATIVE(device, call) (gpu_enter(device), gpu_leave(cu.call, #call, __FILE__, __LINE__))

/* With serial 0 the kernel paints the run. Otherwise it checks it. */
void gpu_launch(const Device *device, CUstream on, cupool_ptr ptr, Run run, uint32_t serial);
void gpu_heed_checks(void);

/* Gives a GPU's stream work that takes a while. */
void stream_dawdle(const Stream *stream);

/* ---- handles.c ---- */

bool has_room(Kind kind);

/* These return a pinned handle. A null object stands for any. */
Handle *handle_add(Kind kind, cupool_handle value, void *object);
Handle *handle_pick(Kind kind, Test *test, const void *argument);
Handle *handle_to(Kind kind, const void *object);
Handle *handle_any(void);

bool handle_may_go(const void *handle, const void *unused);
void handle_forget(Handle *handle);
void handle_release(Handle *handle);

/* ---- devices.c ---- */

void devices_start(void);
void devices_lose_one(void);
void devices_end(void);
cupool_device device_open(const Device *device);

/* ---- crowd.c ---- */

/* Every eighth program is crowded, beginning with that of the default seed. */
void crowd_plan(uint64_t seed);
/* Takes the ballast, and makes a pool and streams that last until the caller lets go of them. */
void crowd_start(void);
void crowd_end(void);

/* Whether the pool draws on the memory that is short. */
bool crowd_squeezes(const Pool *pool);
uint64_t crowd_size(void);

/* What is free before an allocation, or 0 if that is not measured this time. A refusal
 * must have been for want of memory, and must leave as much free as before. */
uint64_t crowd_free_bytes(const Pool *pool);
void crowd_check_refusal(const Pool *pool, uint64_t bytes, uint64_t free_before);

/* ---- streams.c, order.c ---- */

Stream *stream_new(Device *device, StreamKind kind, CUstream native, bool blocking);
/* Makes a stream of the device, with a pinned handle. */
Stream *stream_make(const Handle *handle, StreamKind kind);

/* Whether it exists, and no capture stands in the way of its work. */
bool stream_is_open(const Stream *stream);

/* A pinned handle to an open stream, of any device if that is null. */
Handle *stream_pick(const Device *device);
/* Most often the block's own, and never the host's for a block that a GPU orders. */
Handle *stream_pick_for(const Block *block);
void stream_drop_handle(Stream *stream);
void streams_destroy_borrowed(void);
void streams_end(void);

/* Takes the tail up to date, before the stream goes out of reach. */
void stream_seal(Stream *stream);

Moment moment_now(Stream *stream);
Moment moment_next(Stream *stream);

/* These note what a call has ensured. A null follower is the CPU. */
void moment_passed(Moment moment);
void moment_followed(Moment moment, Stream *follower);

/* These ensure it, as a caller must. */
void order_after(Stream *follower, Moment moment);
void order_for(Stream *follower, const Block *block, bool writes);

/* Orders a stream after a block's allocation, for a call that says that its caller has. False if
 * the model cannot. */
bool order_after_allocation(Stream *follower, const Block *block);

void use_add(Block *block, Use use);
void use_note(Block *block, Stream *stream, bool wrote);

/* ---- contents.c ---- */

Pattern pattern_new(void);
Run run_part(Run run, uint64_t skip, uint64_t bytes);
Run run_pick(const Block *block);
void run_note(Block *block, Run run);

bool cpu_reaches(const Block *block);
bool kernel_reaches(const Block *block, const Stream *stream);

/* Whether a capture may keep the stream from waiting for the block's allocation. */
bool mark_may_be_refused(const Block *block, const Stream *stream);

/* A null stream is the CPU. The block is claimed, and marked if it has to be. */
void contents_paint(Block *block, Stream *stream);
void contents_check(Block *block, Stream *stream);

/* What a caller does with a block that it has just been given, and before it lets one go. */
void contents_first_use(Block *block, Stream *stream);
void contents_last_use(Block *block);

/* ---- pools.c ---- */

typedef struct Visit {
    Pool *pool;
    bool first;
    unsigned switches;
    uint64_t free_bytes; /* see crowd_free_bytes */
} Visit;

/* Comes before a call that reads or changes the pool's statistics. The pool may be null. */
Visit pool_visit(Pool *pool);
Visit pool_visit_to_allocate(Pool *pool);
bool visit_was_undisturbed(Visit visit);

/* A pool of the device with the usual settings, for a crowded program. */
Handle *pool_make_common(const Handle *device);
Handle *pool_pick(const Device *device);
bool pool_is_driver_pool(const Pool *pool);
bool pool_may_run_out(const Pool *pool);

/* Reads the statistics, and holds them against the model's. */
cupool_pool_stats pool_checked_stats(const Handle *handle);

/* The bits of the pools that the caller can still reach. */
uint64_t pools_alive(void);
void pools_end(void);

/* ---- blocks.c ---- */

/* The block whose bounds and marks stand for this one. */
static inline const Block *block_whole(const Block *block) {
    return block->parent ? block->parent : block;
}

/* Checks that it overlaps no other, and claims it. */
Block *block_add(Block block);
Block *block_claim(Test *test, const void *argument);
bool block_is_usable(const void *block, const void *unused);
bool block_is_raw(const void *block, const void *pool);
bool block_is_known(const Block *block);

uint64_t block_size_for(Pool *pool, Stream *stream);

/* Judges an allocation's status, and adds the block if there is one. */
Block *block_allocated(Visit visit, cupool_status status, Block block);
Block *block_allocate(const Handle *pool, const Handle *stream, Owner owner);

/* Comes before the call that frees it. */
void block_end(Block *block);
void block_free(Block *block, const Handle *stream);

/* ---- listing.c ---- */

/* A tag or a source, or null. */
const char *label_pick(void);
uint32_t block_flags(const Block *block);

/* ---- buffers.c, foreign.c, copies.c, scopes.c, graphs.c ---- */

Handle *buffer_add(cupool_buffer value, Block *block, uint64_t offset, uint64_t bytes);
void buffer_drop_holder(Block *block);

Promise *promise_new(Promise *promise, cupool_ptr ptr, uint64_t bytes);
void promise_keep(void *promise, cupool_ptr ptr, uint64_t bytes);
void foreign_free_all(void);

/* Copies some of a claimed block's contents to another, on any stream. */
void copy_from(Block *from);

/* Pageable memory that holds the run's pattern, and one byte more of it. */
unsigned char *array_new(Run run);
void array_free(unsigned char *array, uint64_t bytes);

bool scope_may_go(const Scope *scope);
void scope_drop_handle(Scope *scope);

/* 0 if the device has no handle. */
cupool_announcement capture_announce(const Device *device);

/* Whether this thread is capturing. */
bool capture_is_mine(void);
/* Whether this thread's capture may be given the memory of another block for a new one. */
bool capture_may_reuse(const Block *old, const Block *block);
void capture_go_on(bool must_end);
void graph_destroy(Graph *graph);

#endif
