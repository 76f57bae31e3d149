/* Pausing and resuming an expandable pool. */
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_paused(cupool_pool pool) {
    return stats_of(pool).flags & CUPOOL_STATS_PAUSED;
}

static void pause_and_resume(cupool_pool pool) {
    OK(cupool_pool_pause(pool, 0));
    OK(cupool_pool_resume(pool));
}

/* ---- The rules ---- */

ANY_TEST(pause, blocks_of_every_size_and_stream_come_back_as_they_were) {
    use_expandable_pool(rig);
    const uint64_t sizes[] = {4, 100 * KIB, MIB + 4, 9 * MIB};
    cupool_ptr blocks[8];
    uint64_t live = 0;
    for (uint32_t i = 0; i < 8; i++) {
        blocks[i] = raw_on(rig, i % 2 ? rig->a : rig->b, sizes[i / 2]);
        set_pattern(blocks[i], i, sizes[i / 2], rig->a);
        live += sizes[i / 2];
    }
    bool moves = rig->ordinal != CUPOOL_HOST && is_cached(rig);
    for (int times = 0; times < 2; times++) {
        OK(cupool_pool_pause(rig->pool, times ? CUPOOL_PAUSE_DISCARD : 0));
        cupool_pool_stats stats = stats_of(rig->pool);
        CHECK(stats.flags == CUPOOL_STATS_PAUSED && stats.live_bytes == live &&
              stats.paused_bytes == live);
        CHECK(moves ? !stats.reserved_bytes && stats.backup_bytes >= live : !stats.backup_bytes);
    }
    for (int times = 0; times < 2; times++)
        OK(cupool_pool_resume(rig->pool));
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(!stats.flags && !stats.paused_bytes && !stats.backup_bytes &&
          stats.reserved_bytes >= live);
    for (uint32_t i = 0; i < 8; i++) {
        CHECK(has_pattern(blocks[i], i, sizes[i / 2], rig->b));
        OK(cupool_free(blocks[i], 0));
    }
}

GPU_TEST(pause, many_small_blocks_come_back_around_those_freed_meanwhile) {
    enum { COUNT = 320, BYTES = 256 * KIB };
    cupool_ptr ptrs[COUNT];
    use_expandable_pool(rig);
    for (uint32_t i = 0; i < COUNT; i++)
        set_pattern(ptrs[i] = raw_on(rig, rig->a, BYTES), i, BYTES, rig->a);
    OK(cupool_pool_pause(rig->pool, 0));
    /* This leaves gaps in the backup, one of them after a single chunk. */
    for (uint32_t i = 0; i < COUNT; i++)
        if (i / 24 % 5 == 1 || (i >= 56 && i < 72)) {
            OK(cupool_free(ptrs[i], 0));
            ptrs[i] = 0;
        }
    OK(cupool_pool_resume(rig->pool));
    for (uint32_t i = 0; i < COUNT; i++) {
        CHECK(!ptrs[i] || has_pattern(ptrs[i], i, BYTES, rig->a));
        OK(cupool_free(ptrs[i], 0));
    }
}

GPU_TEST(pause, a_gibibyte_of_small_blocks_takes_few_pages_and_little_more_memory) {
    need_simulator();
    need_cache(rig);
    enum { COUNT = 4096, BYTES = 256 * KIB };
    static cupool_ptr ptrs[COUNT];
    use_expandable_pool(rig);
    uint64_t pages = cu.sim->calls("cuMemCreate");
    for (uint32_t i = 0; i < COUNT; i++)
        ptrs[i] = raw_on(rig, rig->a, BYTES);
    CHECK(cu.sim->calls("cuMemCreate") - pages <= 400);
    CHECK(stats_of(rig->pool).reserved_bytes <= GIB + GIB / 100);
    for (uint32_t i = 0; i < COUNT; i++)
        OK(cupool_free(ptrs[i], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

ANY_TEST(pause, allocations_copies_and_fills_get_their_own_status) {
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 64);
    cupool_ptr other;
    cupool_scope scope;
    cupool_pool running = pool_with(rig, (cupool_pool_options){0});
    char byte = 0;
    OK(cupool_free(raw_on(rig, rig->a, 64), 0));
    OK(cupool_scope_create(running, rig->a, NULL, &scope));
    OK(cupool_pool_pause(rig->pool, CUPOOL_PAUSE_DISCARD));
    EQUAL(stats_of(rig->pool).backup_bytes, 0);
    FAILS(cupool_alloc(rig->pool, 64, rig->a, &other), PAUSED, "cupool_pool_resume");
    FAILS(cupool_buffer_alloc(rig->pool, MIB, rig->b, &other), PAUSED, "cupool_pool_resume");
    FAILS(cupool_copy(ptr, HOST(&byte), 1, rig->a, 0), PAUSED, "cupool_pool_resume");
    FAILS(cupool_copy(HOST(&byte), ptr, 1, rig->a, 0), PAUSED, "cupool_pool_resume");
    FAILS(cupool_fill(ptr, 1, 1, 1, rig->a, 0), PAUSED, "cupool_pool_resume");
    FAILS(cupool_scope_upload(scope, ptr, 1, &other), PAUSED, "cupool_pool_resume");
    EQUAL(block_at(ptr).bytes, 64);
    EQUAL(block_at(ptr).flags, CUPOOL_POINTER_PAUSED);
    OK(cupool_pool_resume(rig->pool));
    EQUAL(block_at(ptr).flags, 0);
    set_bytes(ptr, 3, 64, rig->a);
    CHECK(has_bytes(ptr, 3, 64, rig->a));
    OK(cupool_free(ptr, 0));
    OK(cupool_release(scope));
    OK(cupool_release(running));
}

ANY_TEST(pause, a_scope_hands_out_nothing_from_a_paused_workspace) {
    use_expandable_pool(rig);
    cupool_scope_options options = {.struct_size = sizeof options,
                                    .workspace = buffer_on(rig, rig->a, MIB)};
    cupool_scope scope;
    cupool_ptr ptr;
    OK(cupool_scope_create(rig->pool, rig->a, &options, &scope));
    OK(cupool_pool_pause(rig->pool, 0));
    FAILS(cupool_scope_alloc(scope, 64, &ptr), PAUSED, "cupool_pool_resume");
    OK(cupool_pool_resume(rig->pool));
    OK(cupool_scope_alloc(scope, 64, &ptr));
    OK(cupool_release(scope));
    OK(cupool_release(options.workspace));
}

GPU_TEST(pause, another_kind_of_pool_and_a_capture_are_refused_by_name) {
    cupool_pool usual = pool_with(rig, (cupool_pool_options){.name = "usual"});
    FAILS(cupool_pool_pause(usual, 0), NOT_SUPPORTED, "\"usual\" is not expandable");
    FAILS(cupool_pool_resume(usual), NOT_SUPPORTED, "CUPOOL_POOL_EXPANDABLE");
    OK(cupool_release(usual));
    use_expandable_pool(rig);
    FAILS(cupool_pool_pause(rig->pool, 2), UNKNOWN_FLAG, "0x2");
    capture_begin(native_of(rig->a));
    FAILS(cupool_pool_pause(rig->pool, 0), CAPTURE, "before or after the capture");
    CUgraph graph = capture_end(native_of(rig->a), 0);
    NATIVE(cuGraphDestroy(graph));
    CHECK(!is_paused(rig->pool));
}

GPU_TEST(pause, it_waits_for_work_that_cupool_was_not_told_of) {
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, MIB);
    CUstream unknown = new_native_stream();
    OK(cupool_stream_synchronize(rig->a));
    hold(unknown);
    NATIVE(cuMemsetD8Async(ptr, 7, MIB, unknown));
    open_gate_soon();
    pause_and_resume(rig->pool);
    CHECK(has_bytes(ptr, 7, MIB, rig->a));
    NATIVE(cuStreamDestroy(unknown));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(pause, it_waits_for_another_gpus_copy) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    Rig other = {0};
    OK(cupool_device_open(1, &other.device));
    OK(cupool_stream_create(other.device, 0, &other.a));
    use_expandable_pool(&other);
    cupool_ptr here = raw_on(rig, rig->a, 64);
    cupool_ptr there = raw_on(&other, other.a, 64);
    set_bytes(there, 4, 64, other.a);
    hold(native_of(other.a));
    OK(cupool_copy(here, there, 64, other.a, 0));
    open_gate_soon();
    pause_and_resume(rig->pool);
    CHECK(has_bytes(here, 4, 64, rig->a));
    OK(cupool_free(here, 0));
    OK(cupool_free(there, 0));
    OK(cupool_pool_trim(other.pool, 0));
    rig_release(&other);
}

GPU_TEST(pause, a_graph_from_before_runs_after) {
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE |
                                                      CUPOOL_POOL_ORDINARY_IN_CAPTURE});
    CUstream native = native_of(rig->a);
    cupool_ptr from = raw_on(rig, rig->a, 3 * MIB);
    cupool_ptr to = raw_on(rig, rig->a, 3 * MIB);
    set_pattern(from, 6, 3 * MIB, rig->a);
    capture_begin(native);
    cupool_ptr between = raw_on(rig, rig->a, 3 * MIB);
    OK(cupool_copy(between, from, 3 * MIB, rig->a, 0));
    OK(cupool_copy(to, between, 3 * MIB, rig->a, 0));
    OK(cupool_free(between, rig->a));
    OK(cupool_free(from, rig->a));
    CUgraphExec executable = instantiate(capture_end(native, 2));
    for (int round = 0; round < 2; round++) {
        set_bytes(to, 0, 3 * MIB, rig->a);
        pause_and_resume(rig->pool);
        NATIVE(cuGraphLaunch(executable, native));
        CHECK(kernel_finds_pattern(to, 6, 3 * MIB, rig->a));
    }
    OK(cupool_free(to, rig->a));
    destroy_and_see_memory_return(rig, executable);
}

/* ---- Frees while it is paused ---- */

static void release_one(void *buffers, int index) {
    OK(cupool_release(((cupool_buffer *)buffers)[2 * index + 1]));
}

GPU_TEST(pause, what_any_thread_frees_meanwhile_is_not_restored) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_buffer buffers[8];
    /* The blocks then share large pages, of which only parts are to come back. */
    OK(cupool_free(raw_on(rig, rig->a, 48 * MIB), 0));
    for (uint32_t i = 0; i < 8; i++)
        set_pattern(address_of(buffers[i] = buffer_on(rig, rig->a, 6 * MIB)), i, 6 * MIB, rig->a);
    OK(cupool_pool_pause(rig->pool, 0));
    on_threads(4, release_one, buffers);
    EQUAL(stats_of(rig->pool).paused_bytes, 24 * MIB);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).backup_bytes, 24 * MIB);
    OK(cupool_release(buffers[0]));
    OK(cupool_pool_resume(rig->pool));
    EQUAL(stats_of(rig->pool).reserved_bytes, 18 * MIB);
    for (uint32_t i = 2; i < 8; i += 2) {
        CHECK(has_pattern(address_of(buffers[i]), i, 6 * MIB, rig->a));
        OK(cupool_release(buffers[i]));
    }
}

GPU_TEST(pause, a_paused_pool_can_be_released_before_its_blocks) {
    use_expandable_pool(rig);
    cupool_buffer buffers[2] = {buffer_on(rig, rig->a, 64), buffer_on(rig, rig->b, 3 * MIB)};
    OK(cupool_pool_pause(rig->pool, 0));
    rig_release(rig);
    uint64_t live;
    for (int i = 0; i < 2; i++)
        OK(cupool_release(buffers[i]));
    OK(cupool_pool_list_blocks(0, NULL, 0, &live));
    EQUAL(live, 0);
}

/* ---- Races ---- */

static Rig *shared;
static cupool_ptr shared_ptr;
static pthread_t rival;

static void *pause_shared(void *unused) {
    OK(cupool_pool_pause(shared->pool, 0));
    return unused;
}

static void start_pausing(void) {
    CHECK(pthread_create(&rival, NULL, pause_shared, NULL) == 0);
    usleep(100000);
}

GPU_TEST(pause, a_fill_that_is_under_way_lands_before_it) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(shared = rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 64);
    cu.sim->before("cuMemsetD8Async", start_pausing);
    set_bytes(ptr, 8, 64, rig->a);
    CHECK(pthread_join(rival, NULL) == 0);
    OK(cupool_pool_resume(rig->pool));
    CHECK(has_bytes(ptr, 8, 64, rig->a));
    OK(cupool_free(ptr, 0));
}

static void pause_on_release(void *user_data, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    pause_shared(user_data);
}

/* The copy takes staging memory, which is a moment when such callbacks are found to be due. */
GPU_TEST(pause, a_release_callback_may_pause_the_pool_of_the_copy_that_runs_it) {
    need_cache(rig);
    use_expandable_pool(shared = rig);
    static char lent[64];
    uint32_t *source = new_pattern(5, MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, MIB);
    cupool_buffer_wrap_options options = {.struct_size = sizeof options,
                                          .release = pause_on_release};
    cupool_buffer loan;
    OK(cupool_buffer_wrap_ex(HOST(lent), sizeof lent, rig->b, CUPOOL_BORROWED, &options, &loan));
    hold(native_of(rig->b));
    OK(cupool_release(loan));
    OK(cupool_stream_flush(rig->b));
    open_gate();
    NATIVE(cuStreamSynchronize(native_of(rig->b)));
    OK(cupool_copy(ptr, HOST(source), MIB, rig->a, CUPOOL_COPY_NO_WAIT));
    CHECK(is_paused(rig->pool));
    OK(cupool_pool_resume(rig->pool));
    CHECK(has_pattern(ptr, 5, MIB, rig->a));
    OK(cupool_free(ptr, 0));
    free(source);
}

static void pause_shared_now(void) {
    pause_shared(NULL);
}

GPU_TEST(pause, it_does_not_wait_for_a_call_on_another_gpus_pool) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(shared = rig);
    Rig other = {0};
    OK(cupool_device_open(1, &other.device));
    OK(cupool_stream_create(other.device, 0, &other.a));
    use_expandable_pool(&other);
    cupool_ptr there = raw_on(&other, other.a, 64);
    cu.sim->before("cuMemsetD8Async", pause_shared_now);
    set_bytes(there, 4, 64, other.a);
    CHECK(is_paused(rig->pool));
    OK(cupool_free(there, 0));
    OK(cupool_pool_trim(other.pool, 0));
    rig_release(&other);
}

GPU_TEST(pause, an_allocation_that_it_overtakes_maps_nothing) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(shared = rig);
    cupool_ptr ptr;
    cu.sim->before("cuMemAddressReserve", start_pausing);
    cupool_status status = cupool_alloc(rig->pool, MIB, rig->a, &ptr);
    CHECK(pthread_join(rival, NULL) == 0);
    /* On a slow machine the allocation may have come first. */
    if (status)
        FAILS(status, PAUSED, "cupool_pool_resume");
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    OK(cupool_free(ptr, 0));
}

static void free_and_trim(void *unused, int index) {
    (void)unused;
    (void)index;
    OK(cupool_free(shared_ptr, 0));
    OK(cupool_pool_trim(shared->pool, 0));
    CHECK(driver_knows(shared_ptr));
}

static void free_on_another_thread(void) {
    on_threads(1, free_and_trim, NULL);
}

GPU_TEST(pause, pages_that_are_freed_during_the_copy_wait_for_its_end) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(shared = rig);
    shared_ptr = raw_on(rig, rig->a, 2 * MIB);
    cu.sim->before("cuMemcpyAsync", free_on_another_thread);
    pause_and_resume(rig->pool);
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(!stats.reserved_bytes && !stats.queued_bytes);
}

typedef struct Crowd {
    const Rig *rig;
    atomic_int finished;
} Crowd;

/* Runs a call again for as long as the pool is paused. */
#define WHEN_RUNNING(call)                                                                         \
    do {                                                                                           \
        cupool_status status_;                                                                     \
        while ((status_ = (call)) == CUPOOL_ERROR_PAUSED)                                          \
            usleep(100);                                                                           \
        OK(status_);                                                                               \
    } while (0)

static void pause_or_work(void *argument, int index) {
    Crowd *crowd = argument;
    const Rig *rig = crowd->rig;
    cupool_stream stream = index % 2 ? rig->a : rig->b;
    while (index < 2 && crowd->finished < 2) {
        pause_and_resume(rig->pool);
        usleep(5000);
    }
    for (uint8_t round = 1; index >= 2 && round < 40; round++) {
        uint64_t bytes = round % 2 ? 1000 : MIB + round * 32 * KIB;
        uint8_t found = 0;
        cupool_ptr ptr;
        WHEN_RUNNING(cupool_alloc(rig->pool, bytes, stream, &ptr));
        WHEN_RUNNING(cupool_fill(ptr + bytes - 100, round, 1, 100, stream, 0));
        usleep(500);
        WHEN_RUNNING(cupool_copy(HOST(&found), ptr + bytes - 1, 1, stream, 0));
        EQUAL(found, round);
        OK(cupool_free(ptr, round % 3 ? stream : 0));
    }
    crowd->finished += index >= 2;
}

GPU_TEST(pause, threads_that_go_on_working_are_served_or_refused) {
    use_expandable_pool(rig);
    on_threads(4, pause_or_work, &(Crowd){.rig = rig});
}

/* ---- Short of memory ---- */

#define JOB_BLOCKS 6

typedef struct Job {
    cupool_pool pool;
    cupool_ptr blocks[JOB_BLOCKS];
} Job;

/* Both jobs are in host memory at one moment, which takes six fifths of the room. */
static uint64_t room_that_the_host_can_back(void) {
    Rig host = host_rig_with((cupool_pool_options){0});
    uint64_t bytes = free_bytes(&host) / 4 * 3;
    rig_release(&host);
    return bytes;
}

/* On a real GPU the room is all of the device, if the host has the memory for that. */
GPU_TEST(pause, two_pools_that_each_hold_three_fifths_of_the_room_take_turns) {
    need_cache(rig);
    CUdeviceptr ballast = leave_room(cu.sim ? 160 * MIB : room_that_the_host_can_back());
    native_enter();
    Subject kernels = subject_start(rig->device);
    kernels.painted_bytes = UINT64_MAX;
    Lane lane = {.native = native_of(rig->a)};
    uint64_t bytes = free_bytes(rig) / 10;
    Job jobs[2];
    for (uint32_t turn = 0; turn < 4; turn++) {
        Job *job = &jobs[turn % 2];
        if (turn < 2)
            job->pool = pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_EXPANDABLE});
        OK(cupool_pool_resume(job->pool));
        for (uint32_t i = 0; i < JOB_BLOCKS; i++) {
            if (turn < 2)
                OK(cupool_alloc(job->pool, bytes, rig->a, &job->blocks[i]));
            (turn < 2 ? subject_paint : subject_check)(&kernels, job->blocks[i], bytes,
                                                       turn % 2 * JOB_BLOCKS + i, lane);
        }
        if (turn == 1)
            FAILS(cupool_pool_resume(jobs[0].pool), OUT_OF_MEMORY,
                  "stays paused with nothing lost");
        OK(cupool_pool_pause(job->pool, turn < 2 ? 0 : CUPOOL_PAUSE_DISCARD));
    }
    CHECK(subject_found_all_right(&kernels));
    subject_stop(&kernels);
    native_leave();
    for (int i = 0; i < 2 * JOB_BLOCKS; i++)
        OK(cupool_free(jobs[i % 2].blocks[i / 2], 0));
    for (int i = 0; i < 2; i++)
        OK(cupool_release(jobs[i].pool));
    drop_ballast(ballast);
}

static void free_on_pressure(void *ptr, uint64_t bytes, uint32_t round) {
    CHECK(bytes == 512 * MIB && round == 0);
    OK(cupool_free(*(cupool_ptr *)ptr, 0));
}

GPU_TEST(pause, a_resume_first_trims_other_pools_and_calls_for_relief) {
    need_cache(rig);
    cupool_pool usual = pool_with(rig, (cupool_pool_options){0});
    use_expandable_pool(rig);
    CUdeviceptr ballast = leave_room(768 * MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 512 * MIB);
    cupool_ptr rival_ptr;
    cupool_hook hook;
    cupool_pressure_options options = {sizeof options, 0, free_on_pressure, NULL, &rival_ptr};
    OK(cupool_pool_on_pressure(rig->pool, &options, &hook));
    for (int idle = 0; idle < 2; idle++) {
        OK(cupool_pool_pause(rig->pool, CUPOOL_PAUSE_DISCARD));
        OK(cupool_alloc(usual, 512 * MIB, rig->b, &rival_ptr));
        if (idle)
            OK(cupool_free(rival_ptr, 0));
        OK(cupool_pool_resume(rig->pool));
        EQUAL(stats_of(usual).reserved_bytes, 0);
    }
    OK(cupool_free(ptr, 0));
    OK(cupool_release(hook));
    OK(cupool_release(usual));
    drop_ballast(ballast);
}

GPU_TEST(pause, a_resume_leaves_the_headroom) {
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 2 * MIB);
    cupool_pool_options options = {.struct_size = sizeof options, .headroom_ppm = 1000000};
    set_bytes(ptr, 5, 64, rig->a);
    OK(cupool_pool_pause(rig->pool, 0));
    OK(cupool_pool_configure(rig->pool, &options));
    FAILS(cupool_pool_resume(rig->pool), OUT_OF_MEMORY,
          "needs 2 MiB to resume, with a headroom of");
    options = (cupool_pool_options){.struct_size = sizeof options, .max_reserved_bytes = MIB};
    OK(cupool_pool_configure(rig->pool, &options));
    FAILS(cupool_pool_resume(rig->pool), OUT_OF_MEMORY, "would pass its max_reserved_bytes");
    OK(cupool_pool_configure(rig->pool, NULL));
    OK(cupool_pool_resume(rig->pool));
    CHECK(has_bytes(ptr, 5, 64, rig->a));
    OK(cupool_free(ptr, 0));
}

static unsigned races_left;

/* Another process takes the room that a resume has just seen, and gives it back at once. */
static void race_for_room(void) {
    cu.sim->fail("cuMemCreate", 0, CUDA_ERROR_OUT_OF_MEMORY);
    if (--races_left)
        cu.sim->before("cuMemGetInfo", race_for_room);
}

GPU_TEST(pause, a_resume_that_loses_its_room_half_way_tries_again) {
    need_simulator();
    need_cache(rig);
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    set_pattern(ptr, 5, 8 * MIB, rig->a);
    OK(cupool_pool_pause(rig->pool, 0));
    races_left = 1000;
    race_for_room();
    FAILS(cupool_pool_resume(rig->pool), OUT_OF_MEMORY, "but the driver refused it");
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    races_left = 4;
    race_for_room();
    OK(cupool_pool_resume(rig->pool));
    EQUAL(races_left, 0);
    CHECK(has_pattern(ptr, 5, 8 * MIB, rig->a));
    OK(cupool_free(ptr, 0));
}

/* ---- Endings ---- */

GPU_TEST(pause, a_forked_child_drops_a_paused_pool_and_the_parent_resumes_it, ALONE("forks")) {
    use_expandable_pool(rig);
    cupool_ptr ptr = raw_on(rig, rig->a, MIB);
    int status = -1;
    set_pattern(ptr, 2, MIB, rig->a);
    OK(cupool_pool_pause(rig->pool, 0));
    pid_t child = fork();
    if (child == 0)
        _exit(cupool_pool_resume(rig->pool) != CUPOOL_ERROR_FORKED || cupool_free(ptr, 0) ||
              cupool_release(rig->pool));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(cupool_pool_resume(rig->pool));
    CHECK(has_pattern(ptr, 2, MIB, rig->a));
    OK(cupool_free(ptr, 0));
}

GPU_TEST(pause, pools_end_cleanly_when_their_context_has_gone) {
    need_cache(rig);
    uint64_t free_before = free_bytes(rig);
    for (int paused = 0; paused < 2; paused++) {
        CUcontext context;
        Rig own = {0};
        CHECK(!cu.cuCtxCreate(&context, 0, 0) && !cu.cuCtxPopCurrent(&context));
        OK(cupool_device_wrap(context, CUPOOL_BORROWED, &own.device));
        OK(cupool_stream_create(own.device, 0, &own.a));
        use_expandable_pool(&own);
        cupool_buffer buffer = buffer_on(&own, own.a, 128 * MIB);
        if (paused)
            OK(cupool_pool_pause(own.pool, 0));
        CHECK(!cu.cuCtxDestroy(context));
        FAILS(paused ? cupool_pool_resume(own.pool) : cupool_pool_pause(own.pool, 0), DEVICE_LOST,
              "destroyed");
        EQUAL(is_paused(own.pool), (uint64_t)paused);
        OK(cupool_release(buffer));
        rig_release(&own);
    }
    CHECK(free_bytes(rig) + 64 * MIB >= free_before);
}
