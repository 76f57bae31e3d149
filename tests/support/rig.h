/* What the suites share. They run unchanged on the simulated driver and on a real GPU.
 *
 * A test's thread has no current context, except inside NATIVE. On the simulated driver, a test
 * fails if it ends with any driver object alive. */
#ifndef CUPOOL_RIG_H
#define CUPOOL_RIG_H

#include "alone.h"
#include "cupool.h"
#include "loads/subject.h"
#include "native.h"

#include <criterion/criterion.h>
#include <string.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* A device with a new pool and two new non-blocking streams. A test that releases one of these
 * handles itself sets it to 0. */
typedef struct Rig {
    int32_t ordinal;
    cupool_device device;
    cupool_pool pool;
    cupool_stream a, b;
} Rig;

void rig_run(void (*body)(Rig *), int32_t ordinal);

/* Ends the test. Call it before the test has made anything, since only the rig is released. */
void rig_skip(const char *why);

/* Each of these declarations may end with ALONE. */
#define RIG_TEST(suite, name, ordinal, body, ...)                                                  \
    Test(suite, name, ##__VA_ARGS__) {                                                             \
        rig_run(body, ordinal);                                                                    \
    }

#define GPU_TEST(suite, name, ...)                                                                 \
    static void name(Rig *rig);                                                                    \
    RIG_TEST(suite, name, 0, name, ##__VA_ARGS__)                                                  \
    static void name(Rig *rig)

/* Runs as two tests: on GPU 0, and on the host device with no driver. */
#define ANY_TEST(suite, name, ...)                                                                 \
    static void name(Rig *rig);                                                                    \
    RIG_TEST(suite, name##_on_the_host, CUPOOL_HOST, name,                                         \
             ALONE("needs a process with no driver"))                                              \
    RIG_TEST(suite, name, 0, name, ##__VA_ARGS__)                                                  \
    static void name(Rig *rig)

void need_simulator(void);
/* The first includes the second. */
void need_cache(const Rig *rig);
void need_no_checks(const Rig *rig);
void need_context_events(const Rig *rig);
bool has_context_events(const Rig *rig);
bool is_cached(const Rig *rig);

/* With CUPOOL_EXPANDABLE=1 the rig's pool is expandable, as the default pools are. */
uint32_t rig_pool_flags(void);
bool is_expandable(const Rig *rig);
SubjectKind rig_subject_kind(void);
void need_driver_pool(void);

/* ---- Checks ---- */

/* These assert only on failure, since Criterion's assertions are slow and synchronize threads. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s", #condition);                                                      \
    } while (0)

#define EQUAL(actual, expected) check_equal(actual, expected, #actual, __FILE__, __LINE__)
#define OK(call)                check_status(call, CUPOOL_OK, "", __FILE__, __LINE__)
#define FAILS(call, error, words)                                                                  \
    check_status(call, CUPOOL_ERROR_##error, words, __FILE__, __LINE__)

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line);
void check_status(cupool_status status, cupool_status expected, const char *words, const char *file,
                  int line);

/* Makes a driver call in GPU 0's primary context, and checks that it succeeds. */
#define NATIVE(call)                                                                               \
    do {                                                                                           \
        native_enter();                                                                            \
        CUresult result_ = cu.call;                                                                \
        native_leave();                                                                            \
        check_equal((uint64_t)result_, 0, #call, __FILE__, __LINE__);                              \
    } while (0)

void native_enter(void);
void native_leave(void);

/* ---- Shorthands, which check that they succeed ---- */

#define HOST(pointer) ((cupool_ptr)(uintptr_t)(pointer))
#define ON_CPU(ptr)   ((uint8_t *)(uintptr_t)(ptr))

cupool_ptr raw_on(const Rig *rig, cupool_stream stream, uint64_t bytes);
/* A tag sends a block's free to the slow path. */
cupool_ptr tagged_on(const Rig *rig, cupool_stream stream, uint64_t bytes);
cupool_buffer buffer_on(const Rig *rig, cupool_stream stream, uint64_t bytes);
cupool_ptr address_of(cupool_buffer buffer);
CUstream new_native_stream(void); /* non-blocking */
CUstream native_of(cupool_stream stream);
cupool_stream borrow(const Rig *rig, CUstream native, uint32_t flags);
cupool_pool_stats stats_of(cupool_pool pool);
cupool_pool_info info_of(cupool_pool pool);
cupool_pointer_info block_at(cupool_ptr ptr);
cupool_pool pool_with(const Rig *rig, cupool_pool_options options);
uint64_t free_bytes(const Rig *rig);

/* Takes all but that much of the GPU's memory, until drop_ballast. */
CUdeviceptr leave_room(uint64_t room);
void drop_ballast(CUdeviceptr ballast);

/* A second rig, on the host device, with one stream. */
Rig host_rig_with(cupool_pool_options options);

/* The options of a cached, a direct, a plain, a pinned, a managed, a spilling and an expandable
 * pool. */
#define POOL_KINDS 7
extern const cupool_pool_options pool_kinds[POOL_KINDS];

/* The entries in a folder, such as /proc/self/fd. */
uint64_t entries_in(const char *path);

/* The path of a program that was built beside this one. It lasts until the next call. */
const char *sibling(const char *name);

/* These replace the rig's pool. */
void use_pool_with(Rig *rig, cupool_pool_options options);
void use_expandable_pool(Rig *rig);

/* Releases the rig's handles, and sets them to 0. */
void rig_release(Rig *rig);

/* Opens a device, which finishes what releases have left on closed ones: busy streams, driver pools
 * and pages. */
void finish_releases(void);

/* Fills with a byte, without waiting. */
void set_bytes(cupool_ptr ptr, uint8_t value, uint64_t bytes, cupool_stream stream);

/* Whether a download on the stream finds that byte throughout. */
bool has_bytes(cupool_ptr ptr, uint8_t value, uint64_t bytes, cupool_stream stream);

/* Whether the driver counts an address as allocated. */
bool driver_knows(cupool_ptr ptr);

/* ---- Patterns: 32-bit words that count up from a seed ---- */

/* From malloc. */
uint32_t *new_pattern(uint32_t seed, uint64_t bytes);
void set_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream);
bool has_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream);
bool kernel_finds_pattern(cupool_ptr ptr, uint32_t seed, uint64_t bytes, cupool_stream stream);

/* ---- Graphs ---- */

void capture_begin(CUstream stream);

/* Checks that the capture is still valid, and has exactly so many nodes. */
CUgraph capture_end(CUstream stream, size_t nodes);

/* Destroys the graph. */
CUgraphExec instantiate(CUgraph graph);
void destroy_and_see_memory_return(const Rig *rig, CUgraphExec executable);

/* ---- Races made repeatable ---- */

/* Stalls a stream behind the gate. A call that then waits for it hangs, and the test is killed. */
void hold(CUstream stream);
void open_gate(void);

/* Opens it from another thread, in a tenth of a second. */
void open_gate_soon(void);
bool gate_is_open(void);

/* Runs a function on each of a number of new threads, and waits for them. */
void on_threads(int count, void (*function)(void *argument, int index), void *argument);

#endif
