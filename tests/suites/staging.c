/* Pageable copies through staging memory, and their workers. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#include "rig.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (24 * MIB + 12)

static uint32_t workers(void) {
    uint32_t count;
    OK(cupool_workers_get_limit(&count));
    return count;
}

static void need_workers(void) {
    if (!workers())
        rig_skip("it needs a second core");
}

static void round_trip(const Rig *rig, cupool_stream stream, uint64_t bytes) {
    cupool_ptr ptr = raw_on(rig, stream, bytes + 2);
    uint32_t seed = (uint32_t)(bytes + stream);
    uint8_t *sent = (uint8_t *)new_pattern(seed, bytes + 1);
    uint8_t *received = calloc(bytes + 4, 1);
    set_bytes(ptr + bytes + 1, 0xEE, 1, stream);
    OK(cupool_copy(ptr + 1, HOST(sent + 1), bytes, stream, 0));
    OK(cupool_copy(HOST(received + 3), ptr + 1, bytes, stream, 0));
    CHECK(memcmp(sent + 1, received + 3, bytes) == 0 && !received[2] && !received[bytes + 3]);
    CHECK(has_bytes(ptr + bytes + 1, 0xEE, 1, stream));
    OK(cupool_free(ptr, 0));
    free(sent);
    free(received);
}

GPU_TEST(staging, every_size_arrives_whole_and_unaligned) {
    cupool_stream legacy = borrow(rig, NULL, 0);
    for (uint64_t bytes = 16 * KIB; bytes <= 8 * MIB; bytes *= 2)
        for (uint64_t near = bytes - 1; near <= bytes + 1; near++)
            round_trip(rig, rig->a, near);
    round_trip(rig, legacy, LARGE);
    OK(cupool_release(legacy));
}

GPU_TEST(staging, a_copy_that_is_long_enough_for_large_bursts_arrives_whole) {
    need_cache(rig);
    round_trip(rig, rig->a, 129 * MIB + 3);
}

static void overwrite(void *words) {
    memset(words, 2, LARGE);
}

GPU_TEST(staging, an_upload_comes_after_the_streams_writes_to_its_source) {
    const uint64_t sizes[] = {16 * KIB, 64 * KIB, 256 * KIB, LARGE};
    cupool_ptr ptr = raw_on(rig, rig->a, LARGE);
    CUstream native = native_of(rig->a);
    uint8_t *bytes = malloc(LARGE);
    for (int i = 0; i < 4; i++) {
        memset(bytes, 1, LARGE);
        hold(native);
        NATIVE(cuLaunchHostFunc(native, overwrite, bytes));
        open_gate_soon();
        OK(cupool_copy(ptr, HOST(bytes), sizes[i], rig->a, 0));
        CHECK(has_bytes(ptr, 2, sizes[i], rig->b));
    }
    OK(cupool_free(ptr, 0));
    free(bytes);
}

GPU_TEST(staging, an_upload_is_made_once_after_cupools_own_write_to_its_source) {
    cupool_ptr from = raw_on(rig, rig->a, 64 * KIB);
    cupool_ptr to = raw_on(rig, rig->a, 64 * KIB);
    set_bytes(from, 2, 64 * KIB, rig->a);
    for (uint64_t size = 1; size <= 64 * KIB; size *= 256) {
        uint8_t *bytes = malloc(size);
        /* The staging block is pinned now, which might wait for a held stream. */
        OK(cupool_copy(HOST(bytes), from, size, rig->a, CUPOOL_COPY_NO_WAIT));
        OK(cupool_stream_synchronize(rig->a));
        memset(bytes, 1, size);
        hold(native_of(rig->a));
        OK(cupool_copy(HOST(bytes), from, size, rig->a, CUPOOL_COPY_NO_WAIT));
        uint64_t copies = cu.sim ? cu.sim->calls("cuMemcpyAsync") : 0;
        open_gate_soon();
        OK(cupool_copy(to, HOST(bytes), size, rig->a, 0));
        CHECK(!cu.sim || cu.sim->calls("cuMemcpyAsync") == copies + 1);
        CHECK(has_bytes(to, 2, size, rig->b));
        free(bytes);
    }
    OK(cupool_free(from, 0));
    OK(cupool_free(to, 0));
}

static void add_one(void *byte) {
    ++*(uint8_t *)byte;
}

static void take_one(void *byte) {
    --*(uint8_t *)byte;
}

/* An upload that read its source between the two host functions would deliver 2. */
GPU_TEST(staging, an_upload_is_right_if_its_source_is_changed_and_changed_back) {
    CUstream native = native_of(rig->a);
    cupool_ptr ptr = raw_on(rig, rig->a, 1);
    uint8_t source = 1;
    NATIVE(cuLaunchHostFunc(native, add_one, &source));
    NATIVE(cuStreamSynchronize(native));
    hold(native);
    NATIVE(cuLaunchHostFunc(native, take_one, &source));
    uint64_t copies = cu.sim ? cu.sim->calls("cuMemcpyAsync") : 0;
    open_gate_soon();
    OK(cupool_copy(ptr, HOST(&source), 1, rig->a, 0));
    CHECK(!cu.sim || cu.sim->calls("cuMemcpyAsync") == copies + 1);
    CHECK(has_bytes(ptr, 1, 1, rig->b));
    OK(cupool_free(ptr, 0));
}

static void copy_at_once(void *argument, int index) {
    const Rig *rig = argument;
    round_trip(rig, index % 2 ? rig->a : rig->b, 6 * MIB + (uint64_t)index);
    round_trip(rig, rig->a, 1000);
}

GPU_TEST(staging, many_threads_share_at_most_64_mib) {
    need_no_checks(rig);
    hold(native_of(rig->a));
    open_gate_soon();
    on_threads(16, copy_at_once, rig);
    CHECK(!cu.sim || cu.sim->pinned_bytes() <= 64 * MIB + sizeof(uint32_t));
}

static bool threads_fall_to(uint64_t count) {
    for (int i = 0; i < 1000 && entries_in("/proc/self/task") > count; i++)
        usleep(10000);
    return entries_in("/proc/self/task") == count;
}

static void do_nothing(void *argument, int index) {
    (void)argument;
    (void)index;
}

GPU_TEST(staging, workers_start_on_need_end_when_idle_and_can_be_turned_off,
         ALONE("counts threads")) {
    need_workers();
    /* A sanitizer starts a thread of its own beside the first. */
    on_threads(1, do_nothing, NULL);
    round_trip(rig, rig->a, 1000);
    uint64_t alone = entries_in("/proc/self/task");
    OK(cupool_workers_set_limit(0));
    round_trip(rig, rig->a, LARGE);
    CHECK(workers() == 0 && entries_in("/proc/self/task") <= alone);

    alone = entries_in("/proc/self/task");
    for (int way = 0; way < 2; way++) {
        OK(cupool_workers_set_limit(1));
        cupool_buffer buffer = buffer_on(rig, rig->a, 4 * MIB);
        set_pattern(address_of(buffer), 0, 4 * MIB, rig->a);
        EQUAL(entries_in("/proc/self/task"), alone + 1);
        OK(cupool_release(buffer));
        if (way)
            OK(cupool_workers_set_limit(0));
        CHECK(threads_fall_to(alone));
    }

    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    OK(cupool_workers_set_limit(UINT32_MAX));
    CHECK(workers() > 0 && sched_setaffinity(0, sizeof one, &one) == 0 && workers() == 0);
}

GPU_TEST(staging, a_fork_harms_neither_side, ALONE("forks")) {
    need_workers();
    round_trip(rig, rig->a, LARGE);
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        char byte;
        alarm(60);
        _exit(cupool_copy(HOST(&byte), HOST(&status), 1, rig->a, 0) != CUPOOL_ERROR_FORKED ||
              cupool_workers_set_limit(0));
    }
    round_trip(rig, rig->a, LARGE + 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

GPU_TEST(staging, a_failure_is_reported_and_the_next_copy_works) {
    need_simulator();
    need_workers();
    const char *calls[] = {"cuEventCreate", "cuMemcpyAsync", "cuEventRecord", "cuEventQuery"};
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    uint32_t *words = new_pattern(0, 8 * MIB);
    for (int i = 0; i < 8; i++) {
        cu.sim->fail(calls[i / 2], 1, CUDA_ERROR_UNKNOWN);
        FAILS(cupool_copy(i % 2 ? ptr : HOST(words), i % 2 ? HOST(words) : ptr, 8 * MIB, rig->a, 0),
              DRIVER, "(999)");
        round_trip(rig, rig->b, 5 * MIB);
    }
    OK(cupool_free(ptr, 0));
    free(words);
}

GPU_TEST(staging, copies_work_where_no_memory_can_be_registered, ALONE("turns staging off")) {
    need_simulator();
    cu.sim->fail("cuMemHostRegister", 0, CUDA_ERROR_NOT_SUPPORTED);
    round_trip(rig, rig->a, 1000);
    round_trip(rig, rig->a, LARGE);
    EQUAL(cu.sim->pinned_bytes(), 0);
}

GPU_TEST(staging, an_overrun_of_foreign_memory_is_left_to_the_driver_to_refuse) {
    CUdeviceptr blocks[2];
    void *pinned;
    static uint8_t bytes[8 * MIB];
    for (int i = 0; i < 2; i++) {
        NATIVE(cuMemAlloc(&blocks[i], 4 * MIB));
        set_bytes(blocks[i], 1, 4 * MIB, rig->a);
    }
    NATIVE(cuMemHostAlloc(&pinned, 2 * MIB, 0));
    CUdeviceptr lower = blocks[blocks[1] < blocks[0]];
    for (uint32_t flags = 0; flags <= CUPOOL_COPY_NO_WAIT; flags += CUPOOL_COPY_NO_WAIT) {
        FAILS(cupool_copy(lower, HOST(bytes), 8 * MIB, rig->a, flags), DRIVER, "INVALID_VALUE");
        FAILS(cupool_copy(HOST(pinned), HOST(bytes), 8 * MIB, rig->a, flags), DRIVER,
              "INVALID_VALUE");
    }
    for (int i = 0; i < 2; i++) {
        CHECK(has_bytes(blocks[i], 1, 4 * MIB, rig->a));
        NATIVE(cuMemFree(blocks[i]));
    }
    NATIVE(cuMemFreeHost(pinned));
}

static void unprotect(int signal, siginfo_t *fault, void *context) {
    (void)signal;
    (void)context;
    uintptr_t page = (uintptr_t)getpagesize();
    mprotect((void *)((uintptr_t)fault->si_addr / page * page), page, PROT_READ | PROT_WRITE);
}

GPU_TEST(staging, a_workers_fault_reaches_the_programs_handler, ALONE("handles a signal")) {
    need_workers();
    cupool_ptr ptr = raw_on(rig, rig->a, LARGE);
    set_bytes(ptr, 3, LARGE, rig->a);
    uint8_t *watched = mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!sigaction(SIGSEGV,
                     &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL));
    OK(cupool_copy(HOST(watched), ptr, LARGE, rig->a, 0));
    CHECK(watched[0] == 3 && memcmp(watched, watched + 1, LARGE - 1) == 0);
    OK(cupool_free(ptr, 0));
}

GPU_TEST(staging, an_upload_under_way_outlasts_another_gpus_context) {
    need_simulator();
    Rig other = {0};
    cupool_scope scope;
    cupool_ptr ptr;
    OK(cupool_device_open(1, &other.device));
    OK(cupool_device_default_pool(other.device, &other.pool));
    OK(cupool_stream_create(other.device, 0, &other.a));
    round_trip(&other, other.a, 100);
    round_trip(rig, rig->a, 100);
    EQUAL(cu.sim->pinned_bytes(), 4 * MIB);
    OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
    OK(cupool_scope_upload(scope, HOST("\1"), 1, &ptr));
    OK(cupool_pool_trim(other.pool, 0));
    rig_release(&other);
    OK(cupool_device_open(CUPOOL_HOST, &other.device));
    EQUAL(cu.sim->pinned_bytes(), 4 * MIB);
    OK(cupool_release(other.device));
    OK(cupool_release(scope));
}
