/* Stops one thread at a driver call inside the library, and lets another loose meanwhile. */
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static Rig *shared;
static cupool_handle handles[2];
static char descriptor[CUPOOL_DESCRIPTOR_BYTES];
static uint64_t file;

static struct {
    void (*run)(void);
    void (*then)(void); /* on the stopped thread, once the rival has had its moment */
    pthread_t thread;
    bool started, overtook;
    atomic_bool finished;
} rival;

static void *run_rival(void *unused) {
    rival.run();
    rival.finished = true;
    return unused;
}

static void start_rival(void) {
    rival.started = pthread_create(&rival.thread, NULL, run_rival, NULL) == 0;
    for (int i = 0; i < 200 && !rival.finished; i++)
        usleep(1000);
    rival.overtook = rival.finished;
    if (rival.then)
        rival.then();
}

static void race_at(const char *call, Rig *rig, void (*run)(void)) {
    shared = rig;
    rival.run = run;
    rival.finished = false;
    cu.sim->before(call, start_rival);
}

/* Returns whether the rival finished while the other thread was stopped. */
static bool end_race(void) {
    CHECK(rival.started && pthread_join(rival.thread, NULL) == 0);
    rival.started = false;
    rival.then = NULL;
    return rival.overtook;
}

static void count_devices(void) {
    int32_t count;
    OK(cupool_device_count(&count));
}

Test(races, two_threads_start_the_driver_once, ALONE("starts the driver")) {
    need_simulator();
    CHECK(native_start());
    race_at("cuDeviceGetCount", NULL, count_devices);
    uint64_t starts = cu.sim->calls("cuInit");
    count_devices();
    end_race();
    EQUAL(cu.sim->calls("cuInit"), starts + 1);
}

static void trim_to_nothing(void) {
    OK(cupool_pool_trim(shared->pool, 0));
    EQUAL(stats_of(shared->pool).reserved_bytes, 0);
}

GPU_TEST(races, a_trim_waits_for_what_another_thread_is_giving_back) {
    need_simulator();
    OK(cupool_free(raw_on(rig, rig->a, MIB), 0));
    race_at(is_expandable(rig) ? "cuMemUnmap" : "cuMemFreeAsync", rig, trim_to_nothing);
    trim_to_nothing();
    end_race();
}

/* cupool cannot see the caller's own syncs, so one may be under way at any release. */
static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

GPU_TEST(races, a_pool_that_has_just_become_empty_is_left_to_other_threads_syncs) {
    need_simulator();
    cupool_pool pool = pool_with(rig, (cupool_pool_options){0});
    cupool_ptr ptr;
    OK(cupool_alloc(pool, 100, rig->a, &ptr));
    OK(cupool_free(ptr, rig->a));
    OK(cupool_stream_synchronize(rig->a));
    uint64_t destroyed = cu.sim->calls("cuMemPoolDestroy");
    double start = seconds_now();
    OK(cupool_release(pool));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(cu.sim->calls("cuMemPoolDestroy") == destroyed || seconds_now() - start > 0.02);
    usleep(50000);
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(cu.sim->calls("cuMemPoolDestroy"), destroyed + 1);
}

static void allocate_most(void) {
    OK(cupool_free(raw_on(shared, shared->a, 8 * GIB), 0));
}

GPU_TEST(races, an_allocation_gets_the_cached_ranges_that_another_threads_sync_has_yet_to_free) {
    need_no_checks(rig);
    need_simulator();
    static char range[4096];
    cupool_pool plain = pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_PLAIN});
    cupool_buffer registered;
    cupool_ptr ptr;
    OK(cupool_alloc(plain, 8 * GIB, rig->b, &ptr));
    OK(cupool_buffer_register(HOST(range), sizeof range, rig->b, NULL, &registered));
    OK(cupool_release(registered));
    OK(cupool_stream_flush(rig->b));
    NATIVE(cuStreamSynchronize(native_of(rig->b)));
    OK(cupool_stream_flush(rig->b));
    OK(cupool_free(ptr, rig->b));
    OK(cupool_release(plain));
    OK(cupool_stream_flush(rig->b));
    race_at("cuMemHostUnregister", rig, allocate_most);
    OK(cupool_stream_synchronize(rig->b));
    CHECK(end_race());
}

static void trim_host_pool(void) {
    OK(cupool_pool_trim(shared->pool, 0));
}

GPU_TEST(races, a_trim_does_not_wait_for_the_cleanup_of_another_device_that_is_closed) {
    need_simulator();
    Rig host = host_rig_with((cupool_pool_options){0});
    cupool_device opened;
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    OK(cupool_free(raw_on(rig, rig->a, 8 * MIB), 0));
    OK(cupool_stream_synchronize(rig->a));
    rig_release(rig);
    race_at("cuMemFreeHost", &host, trim_host_pool);
    OK(cupool_device_open(CUPOOL_HOST, &opened));
    CHECK(end_race());
    OK(cupool_release(opened));
    rig_release(&host);
}

static void import_pool(void) {
    OK(cupool_pool_import(shared->device, descriptor, sizeof descriptor, file, &handles[1]));
}

static void import_block(void) {
    OK(cupool_buffer_import(handles[0], descriptor, sizeof descriptor, shared->b, &handles[1]));
}

GPU_TEST(races, two_threads_that_import_the_same_thing_share_it) {
    need_simulator();
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_SHAREABLE});
    OK(cupool_pool_export(rig->pool, descriptor, sizeof descriptor, &file));
    race_at("cuMemPoolImportFromShareableHandle", rig, import_pool);
    OK(cupool_pool_import(rig->device, descriptor, sizeof descriptor, file, &handles[0]));
    end_race();
    EQUAL(info_of(handles[0]).id, info_of(handles[1]).id);
    OK(cupool_release(handles[1]));

    cupool_buffer buffer;
    cupool_ptr ptr = raw_on(rig, rig->a, 1000);
    OK(cupool_fill(ptr, 7, 1, 1000, rig->a, CUPOOL_COPY_WAIT));
    OK(cupool_pointer_export(ptr, descriptor, sizeof descriptor));
    race_at("cuMemPoolImportPointer", rig, import_block);
    OK(cupool_buffer_import(handles[0], descriptor, sizeof descriptor, rig->a, &buffer));
    end_race();
    OK(cupool_release(handles[1]));
    OK(cupool_pool_trim(handles[0], 0));
    CHECK(has_bytes(address_of(buffer), 7, 1000, rig->a));
    OK(cupool_release(buffer));
    OK(cupool_pool_trim(handles[0], 0));
    OK(cupool_release(handles[0]));
    OK(cupool_free(ptr, 0));
    close((int)file);
}

static void fork_and_wait(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
}

GPU_TEST(races, a_fork_waits_until_the_books_are_in_order) {
    need_simulator();
    need_cache(rig);
    OK(cupool_free(raw_on(rig, rig->a, 1), rig->a));
    race_at("cuStreamIsCapturing", rig, fork_and_wait);
    OK(cupool_free(raw_on(rig, rig->a, 1), 0));
    CHECK(!end_race());
}

static void get_device(void) {
    FAILS(cupool_get_device(handles[0], &handles[1]), STALE_HANDLE, "released");
}

static void release_on_this_thread(void *unused, int index) {
    (void)unused;
    OK(cupool_release(handles[index]));
}

/* The stopped thread is inside the library, and may not call it again. */
static void release_buffer(void) {
    on_threads(1, release_on_this_thread, NULL);
}

/* Finding the pool of an adopted block asks for the context's id with the library's lists locked.
 */
GPU_TEST(races, a_handle_that_goes_while_its_device_is_looked_up_is_stale) {
    /* Only a release on the fast path can do without the lock that the stopped thread holds. */
    need_cache(rig);
    need_simulator();
    cupool_pool found;
    cupool_buffer adopted;
    CUdeviceptr ptr;
    NATIVE(cuMemAlloc(&ptr, 1));
    OK(cupool_buffer_wrap(ptr, 1, rig->a, CUPOOL_OWNED, &adopted));
    handles[0] = buffer_on(rig, rig->b, 1);
    rival.then = release_buffer;
    race_at("cuCtxGetId", rig, get_device);
    OK(cupool_pointer_get_pool(ptr, &found));
    CHECK(!end_race());
    OK(cupool_release(adopted));
    OK(cupool_stream_synchronize(rig->a));
}

static void write_and_free(void) {
    hold(CU_STREAM_LEGACY);
    NATIVE(cuMemsetD8Async(handles[0], 1, 4096, CU_STREAM_LEGACY));
    OK(cupool_free(handles[0], 0));
}

/* Past the cap, an allocation fences the default stream and frees what is queued on it. */
GPU_TEST(races, a_block_freed_after_the_default_streams_fence_waits_for_its_own) {
    need_no_checks(rig);
    need_simulator();
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_DIRECT, .max_queued_bytes = 1});
    cupool_stream legacy = borrow(rig, NULL, 0);
    handles[0] = raw_on(rig, legacy, 4096);
    OK(cupool_free(raw_on(rig, legacy, 4096), 0));
    race_at("cuEventQuery", rig, write_and_free);
    cupool_ptr ptr = raw_on(rig, rig->a, 1);
    end_race();
    CHECK(driver_knows(handles[0]));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(legacy));
}

/* ---- What a release may not do, and a promise that ends ---- */

static pthread_t unmapper;
static atomic_bool has_unmapped;

static void note_unmapper(void) {
    unmapper = pthread_self();
    has_unmapped = true;
}

GPU_TEST(races, a_release_leaves_unmapping_to_another_thread_and_needs_no_later_call) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_buffer buffer = buffer_on(rig, rig->a, 64 * MIB);
    has_unmapped = false;
    cu.sim->before("cuMemUnmap", note_unmapper);
    rig_release(rig);
    OK(cupool_release(buffer));
    while (!has_unmapped)
        usleep(1000);
    CHECK(!pthread_equal(unmapper, pthread_self()));
}

static CUstream promised;

static void release_pool_and_destroy_stream(void) {
    OK(cupool_release(handles[0]));
    NATIVE(cuStreamDestroy(promised));
}

static void withdraw_promise_and_destroy_stream(void) {
    OK(cupool_release(borrow(shared, promised, 0)));
    NATIVE(cuStreamDestroy(promised));
}

/* The simulated driver aborts if the stream is used after that. */
GPU_TEST(races, a_promise_may_end_while_another_threads_call_is_turning_to_its_stream) {
    need_simulator();
    need_cache(rig);
    for (int round = 0; round < 6; round++) {
        bool trims = round >= 4;
        cupool_pool pool = handles[0] =
            pool_with(rig, (cupool_pool_options){.flags = rig_pool_flags()});
        cupool_stream stream =
            borrow(rig, promised = new_native_stream(), CUPOOL_STREAM_OUTLIVES_POOL);
        uint64_t bytes = 64 * MIB;
        cupool_ptr ptrs[2] = {0};
        OK(cupool_alloc(pool, 1, rig->a, &ptrs[0]));
        /* In the first rounds the race comes while an earlier stream is being fenced. */
        cupool_ptr earlier = 0;
        OK(cupool_alloc(pool, round < 2 ? bytes : 0, rig->b, &earlier));
        OK(cupool_alloc(pool, bytes, stream, &ptrs[1]));
        OK(cupool_free(earlier, 0));
        OK(cupool_free(ptrs[1], 0));
        race_at("cuEventRecord", rig,
                round % 2 ? withdraw_promise_and_destroy_stream : release_pool_and_destroy_stream);
        ptrs[1] = 0;
        OK(trims ? cupool_pool_trim(pool, 0) : cupool_alloc(pool, bytes, rig->a, &ptrs[1]));
        end_race();
        for (int i = 0; i < 2; i++)
            OK(cupool_free(ptrs[i], 0));
        OK(cupool_release(round % 2 ? pool : 0));
        OK(cupool_release(stream));
        OK(cupool_pool_trim(rig->pool, 0));
    }
}

/* ---- Growing together ---- */

static void allocate_on_b(void) {
    OK(cupool_free(raw_on(shared, shared->b, 16 * MIB), 0));
}

static void start_rival_and_go_on(void) {
    rival.started = pthread_create(&rival.thread, NULL, run_rival, NULL) == 0;
    usleep(500);
}

/* The rival waits only a moment, which a busy machine may not leave the first thread. */
GPU_TEST(races, a_thread_that_runs_short_during_anothers_growth_shares_its_chunk) {
    need_simulator();
    need_cache(rig);
    need_driver_pool();
    enum { ROUNDS = 40 };
    int rounds_with_one_chunk = 0;
    for (int round = 0; round < ROUNDS; round++) {
        use_pool_with(rig, (cupool_pool_options){0});
        cupool_ptr small[] = {raw_on(rig, rig->a, 1), raw_on(rig, rig->b, 1)};
        uint64_t calls = cu.sim->calls("cuMemAllocFromPoolAsync");
        race_at("cuMemAllocFromPoolAsync", rig, allocate_on_b);
        cu.sim->before("cuMemAllocFromPoolAsync", start_rival_and_go_on);
        cupool_ptr ptr = raw_on(rig, rig->a, 16 * MIB);
        end_race();
        rounds_with_one_chunk += cu.sim->calls("cuMemAllocFromPoolAsync") == calls + 1;
        OK(cupool_free(ptr, 0));
        OK(cupool_free(small[0], 0));
        OK(cupool_free(small[1], 0));
    }
    CHECK(rounds_with_one_chunk >= ROUNDS / 4);
}

GPU_TEST(races, a_thread_does_not_wait_long_for_anothers_growth) {
    need_simulator();
    need_cache(rig);
    need_driver_pool();
    race_at("cuMemAllocFromPoolAsync", rig, allocate_on_b);
    OK(cupool_free(raw_on(rig, rig->a, 16 * MIB), 0));
    CHECK(end_race());
}
