#include "rig.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A test that takes longer has hung. The first allows for sanitizers and emulators. */
#define WATCHDOG_SECONDS 240
#define REAL_GPU_SECONDS 60
#define GATE_SECONDS     20

#define MAX_THREADS 16

static Rig *running;
static CUcontext primary;
static unsigned long long primary_id;
static _Atomic uint32_t *gate;
static uint32_t gate_turn;
static pthread_t opener;
static bool opener_started;

/* ---- Checks ---- */

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line) {
    if (actual != expected)
        cr_assert_fail("%s:%d: %s is %" PRIu64 ", not %" PRIu64, file, line, what, actual,
                       expected);
}

void check_status(cupool_status status, cupool_status expected, const char *words, const char *file,
                  int line) {
    if (status != expected || (status && !strstr(cupool_last_error(), words)))
        cr_assert_fail("%s:%d: %s, not %s \"%s\"; the last error is: %s", file, line,
                       cupool_status_name(status), cupool_status_name(expected), words,
                       cupool_last_error());
}

void native_enter(void) {
    EQUAL((uint64_t)cu.cuCtxPushCurrent(primary), 0);
}

void native_leave(void) {
    CUcontext popped;
    EQUAL((uint64_t)cu.cuCtxPopCurrent(&popped), 0);
}

/* ---- Running a test ---- */

void need_simulator(void) {
    if (!cu.cuInit)
        native_load();
    if (!cu.sim)
        rig_skip("it needs the simulated driver");
}

uint32_t rig_pool_flags(void) {
    const char *value = getenv("CUPOOL_EXPANDABLE");
    return value && strcmp(value, "1") == 0 ? CUPOOL_POOL_EXPANDABLE : 0;
}

bool is_expandable(const Rig *rig) {
    return rig_pool_flags() && rig->ordinal != CUPOOL_HOST && is_cached(rig);
}

SubjectKind rig_subject_kind(void) {
    return rig_pool_flags() ? EXPANDABLE : CUPOOL;
}

void need_driver_pool(void) {
    if (rig_pool_flags())
        rig_skip("it needs a driver pool");
}

bool is_cached(const Rig *rig) {
    return !(info_of(rig->pool).flags & CUPOOL_POOL_DIRECT);
}

void need_cache(const Rig *rig) {
    if (!is_cached(rig))
        rig_skip("it needs a cached pool");
    need_no_checks(rig);
}

void need_no_checks(const Rig *rig) {
    if (info_of(rig->pool).flags & CUPOOL_POOL_CHECKED)
        rig_skip("it needs blocks that have no red zones, and are reused at once");
}

bool has_context_events(const Rig *rig) {
    cupool_device_info info = {.struct_size = sizeof info};
    OK(cupool_device_get_info(rig->device, &info));
    return info.driver_version >= 12050;
}

void need_context_events(const Rig *rig) {
    if (!has_context_events(rig))
        rig_skip("it needs CUDA 12.5");
}

void rig_release(Rig *rig) {
    OK(cupool_release(rig->device));
    OK(cupool_release(rig->a));
    OK(cupool_release(rig->pool));
    OK(cupool_release(rig->b));
    *rig = (Rig){.ordinal = rig->ordinal};
}

void finish_releases(void) {
    cupool_device host;
    OK(cupool_device_open(CUPOOL_HOST, &host));
    OK(cupool_release(host));
}

/* Waits for the test's work, and lets the library finish what it has put off. Returns the state of
 * the primary context. */
static CUresult finish_work(void) {
    native_enter();
    CUresult state = cu.cuCtxSynchronize();
    if (gate && !state)
        cu.cuMemFreeHost((void *)gate);
    gate = NULL;
    gate_turn = 0;
    native_leave();
    finish_releases();
    return state;
}

static void check_fit_to_share(CUresult state) {
    unsigned long long id = 0;
    CUcontext current;
    cr_assert(!state && !cu.cuCtxGetId(primary, &id) && id == primary_id,
              "a test that poisons or resets the context must be ALONE");
    cr_assert(!cu.cuCtxGetCurrent(&current) && !current,
              "a test that leaves a context current must be ALONE");
}

static void check_leaks(CUresult state) {
    /* These would die with the context unnoticed. */
    CHECK(state || !strstr(cu.sim->leaks(), "allocation"));
    cu.cuDevicePrimaryCtxRelease(0);
    primary = NULL;
    cr_assert_str_empty(cu.sim->leaks(), "left alive: %s", cu.sim->leaks());
}

/* A real context is slow to make, so it is retained once and stays for the tests that follow. */
static void retain_context(void) {
    /* Streams that share a hardware queue would be held by each other's gates. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (!native_start())
        rig_skip("there is no GPU, real or simulated");
    EQUAL((uint64_t)cu.cuDevicePrimaryCtxRetain(&primary, 0), 0);
    EQUAL((uint64_t)cu.cuCtxGetId(primary, &primary_id), 0);
}

/* Criterion gives a test's process a copy of its data that may be misaligned. */
__attribute__((no_sanitize("alignment"))) static bool runs_alone(void) {
    return IS_ALONE(criterion_current_test);
}

static void end_test(void) {
    bool shares = !runs_alone();
    open_gate();
    rig_release(running);
    running = NULL;
    if (!primary || !(cu.sim || shares))
        return;
    CUresult state = finish_work();
    if (shares)
        check_fit_to_share(state);
    if (cu.sim)
        check_leaks(state);
}

void rig_skip(const char *why) {
    if (running)
        end_test();
#ifndef CRITERION_SKIPPED
    /* Criterion names a skipped test only when it is verbose. */
    (void)fprintf(stderr, "skipped %s::%s: %s\n", criterion_current_suite->name,
                  criterion_current_test->name, why);
#endif
    cr_skip_test("%s", why);
}

void rig_run(void (*body)(Rig *), int32_t ordinal) {
    static Rig rig;
    alarm(WATCHDOG_SECONDS);
    if (ordinal != CUPOOL_HOST && !primary)
        retain_context();
    if (primary && !cu.sim)
        alarm(REAL_GPU_SECONDS);
    rig = (Rig){.ordinal = ordinal};
    OK(cupool_device_open(ordinal, &rig.device));
    rig.pool = pool_with(&rig, (cupool_pool_options){.flags = rig_pool_flags()});
    OK(cupool_stream_create(rig.device, CUPOOL_STREAM_NON_BLOCKING, &rig.a));
    OK(cupool_stream_create(rig.device, CUPOOL_STREAM_NON_BLOCKING, &rig.b));
    running = &rig;
    body(&rig);
    end_test();
}

/* ---- Shorthands ---- */

cupool_ptr raw_on(const Rig *rig, cupool_stream stream, uint64_t bytes) {
    cupool_ptr ptr;
    OK(cupool_alloc(rig->pool, bytes, stream, &ptr));
    return ptr;
}

cupool_ptr tagged_on(const Rig *rig, cupool_stream stream, uint64_t bytes) {
    cupool_alloc_options options = {.struct_size = sizeof options, .tag = "x"};
    cupool_ptr ptr;
    OK(cupool_alloc_ex(rig->pool, bytes, stream, &options, &ptr));
    return ptr;
}

cupool_buffer buffer_on(const Rig *rig, cupool_stream stream, uint64_t bytes) {
    cupool_buffer buffer;
    OK(cupool_buffer_alloc(rig->pool, bytes, stream, &buffer));
    return buffer;
}

cupool_ptr address_of(cupool_buffer buffer) {
    cupool_ptr ptr;
    uint64_t bytes;
    OK(cupool_buffer_get_range(buffer, &ptr, &bytes));
    return ptr;
}

CUstream new_native_stream(void) {
    CUstream native;
    NATIVE(cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
    return native;
}

CUstream native_of(cupool_stream stream) {
    void *native;
    OK(cupool_stream_get_native(stream, &native));
    return native;
}

cupool_stream borrow(const Rig *rig, CUstream native, uint32_t flags) {
    cupool_stream stream;
    OK(cupool_stream_wrap(rig->device, native, CUPOOL_BORROWED, flags, &stream));
    return stream;
}

cupool_pool_stats stats_of(cupool_pool pool) {
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    OK(cupool_pool_get_stats(pool, &stats));
    return stats;
}

cupool_pool_info info_of(cupool_pool pool) {
    cupool_pool_info info = {.struct_size = sizeof info};
    OK(cupool_pool_get_info(pool, &info));
    return info;
}

cupool_pointer_info block_at(cupool_ptr ptr) {
    cupool_pointer_info info = {.struct_size = sizeof info};
    OK(cupool_pointer_get_info(ptr, &info));
    return info;
}

cupool_pool pool_with(const Rig *rig, cupool_pool_options options) {
    cupool_pool pool;
    options.struct_size = sizeof options;
    OK(cupool_pool_create(rig->device, &options, &pool));
    return pool;
}

void use_pool_with(Rig *rig, cupool_pool_options options) {
    OK(cupool_release(rig->pool));
    if (!options.memory &&
        !(options.flags & (CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN | CUPOOL_POOL_LOCKED)))
        options.flags |= rig_pool_flags();
    rig->pool = pool_with(rig, options);
}

void use_expandable_pool(Rig *rig) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE});
}

Rig host_rig_with(cupool_pool_options options) {
    Rig host = {.ordinal = CUPOOL_HOST};
    OK(cupool_device_open(CUPOOL_HOST, &host.device));
    OK(cupool_stream_create(host.device, 0, &host.a));
    host.pool = pool_with(&host, options);
    return host;
}

const cupool_pool_options pool_kinds[POOL_KINDS] = {{0},
                                                    {.flags = CUPOOL_POOL_DIRECT},
                                                    {.flags = CUPOOL_POOL_PLAIN},
                                                    {.memory = CUPOOL_MEMORY_PINNED},
                                                    {.memory = CUPOOL_MEMORY_MANAGED},
                                                    {.limit_bytes = 1, .spill_bytes = GIB},
                                                    {.flags = CUPOOL_POOL_EXPANDABLE}};

uint64_t free_bytes(const Rig *rig) {
    uint64_t bytes;
    uint64_t total;
    OK(cupool_device_get_memory(rig->device, &bytes, &total));
    return bytes;
}

uint64_t entries_in(const char *path) {
    uint64_t count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

const char *sibling(const char *name) {
    static char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path - 64);
    CHECK(length > 0);
    path[length] = '\0';
    (void)snprintf(strrchr(path, '/'), 64, "/%s", name);
    return path;
}

void set_bytes(cupool_ptr ptr, uint8_t value, uint64_t bytes, cupool_stream stream) {
    OK(cupool_fill(ptr, value, 1, bytes, stream, 0));
}

bool has_bytes(cupool_ptr ptr, uint8_t value, uint64_t bytes, cupool_stream stream) {
    uint8_t *copy = malloc(bytes);
    copy[0] = (uint8_t)~value;
    OK(cupool_copy(HOST(copy), ptr, bytes, stream, 0));
    bool same = copy[0] == value && memcmp(copy, copy + 1, bytes - 1) == 0;
    free(copy);
    return same;
}

bool driver_knows(cupool_ptr ptr) {
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *value = &type;
    NATIVE(cuPointerGetAttributes(1, &wanted, &value, ptr));
    return type != 0;
}

/* ---- Gates and threads ---- */

void hold(CUstream stream) {
    if (!gate) {
        NATIVE(cuMemHostAlloc((void **)&gate, sizeof *gate, CU_MEMHOSTALLOC_PORTABLE));
        *gate = 0;
    }
    if (gate_is_open()) {
        open_gate();
        gate_turn++;
        alarm(GATE_SECONDS);
    }
    NATIVE(cuStreamWaitValue32(stream, HOST(gate), gate_turn, CU_STREAM_WAIT_VALUE_GEQ));
}

bool gate_is_open(void) {
    return !gate || *gate >= gate_turn;
}

void open_gate(void) {
    if (opener_started)
        pthread_join(opener, NULL);
    opener_started = false;
    if (gate)
        *gate = gate_turn;
}

static void *open_later(void *unused) {
    usleep(100000);
    *gate = gate_turn;
    return unused;
}

void open_gate_soon(void) {
    opener_started = pthread_create(&opener, NULL, open_later, NULL) == 0;
    CHECK(opener_started);
}

typedef struct Job {
    pthread_t thread;
    void (*function)(void *, int);
    void *argument;
    int index;
} Job;

static void *run_job(void *argument) {
    const Job *job = argument;
    job->function(job->argument, job->index);
    return NULL;
}

void on_threads(int count, void (*function)(void *argument, int index), void *argument) {
    Job jobs[MAX_THREADS];
    CHECK(count <= MAX_THREADS);
    for (int i = 0; i < count; i++) {
        jobs[i] = (Job){.function = function, .argument = argument, .index = i};
        CHECK(pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(jobs[i].thread, NULL);
}
