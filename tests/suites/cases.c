/* Known ways in which GPU allocators fail, each taken across every kind of pool or size. */
#include "rig.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const cupool_pool_options kinds[] = {{0},
                                            {.flags = CUPOOL_POOL_DIRECT},
                                            {.flags = CUPOOL_POOL_PLAIN},
                                            {.memory = CUPOOL_MEMORY_PINNED},
                                            {.memory = CUPOOL_MEMORY_MANAGED},
                                            {.limit_bytes = 1, .spill_bytes = GIB}};

#define KINDS (sizeof kinds / sizeof *kinds)

/* A driver cannot tell a dead stream from the one that has its value now. So that one captures,
 * and whatever was sent to the dead one would show as a node, or spoil the graph. */
GPU_TEST(cases, nothing_reaches_the_stream_that_took_a_dead_ones_value) {
    for (size_t kind = 0; kind < KINDS; kind++) {
        CUstream dead;
        CUstream fresh[256];
        size_t count = 0;
        use_pool_with(rig, kinds[kind]);
        dead = new_native_stream();
        cupool_stream stream = borrow(rig, dead, 0);
        cupool_buffer own = buffer_on(rig, stream, 4 * MIB);
        cupool_buffer marked = buffer_on(rig, rig->a, 4 * MIB);
        cupool_ptr raw = raw_on(rig, stream, 100);
        OK(cupool_copy(address_of(marked), address_of(own), 100, stream, CUPOOL_COPY_WAIT));
        NATIVE(cuStreamDestroy(dead));
        do
            fresh[count] = new_native_stream();
        while (fresh[count++] != dead && count < sizeof fresh / sizeof(CUstream));
        CHECK(fresh[count - 1] == dead || !cu.sim);

        capture_begin(fresh[count - 1]);
        OK(cupool_release(own));
        OK(cupool_release(marked));
        OK(cupool_free(raw, 0));
        OK(cupool_release(stream));
        OK(cupool_stream_flush(rig->a));
        CUgraph graph = capture_end(fresh[count - 1], 0);
        NATIVE(cuGraphDestroy(graph));
        while (count)
            NATIVE(cuStreamDestroy(fresh[--count]));
        OK(cupool_pool_trim(rig->pool, 0));
        cupool_pool_stats stats = stats_of(rig->pool);
        EQUAL(stats.reserved_bytes + stats.queued_bytes + stats.spilled_bytes, 0);
        CHECK(!driver_knows(raw));
    }
}

typedef struct Parent {
    Rig *rig;
    cupool_buffer buffer;
    cupool_hook hook;
    atomic_bool inside, forked;
} Parent;

static void stay_inside(void *argument, uint64_t bytes, uint32_t round) {
    Parent *parent = argument;
    CHECK(bytes == 1 && round < 3);
    parent->inside = true;
    while (!parent->forked)
        usleep(1000);
}

/* The simulated driver aborts at any call from a child. */
static void fork_and_drop_everything(Parent *parent) {
    const Rig *rig = parent->rig;
    int status = -1;
    while (!parent->inside)
        usleep(1000);
    usleep(50000);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        _exit(cupool_release(parent->buffer) || cupool_release(parent->hook) ||
              cupool_release(rig->a) || cupool_release(rig->b) || cupool_release(rig->pool) ||
              cupool_release(rig->device) || cupool_callbacks_disable());
    }
    waitpid(child, &status, 0);
    parent->forked = true;
    open_gate();
    EQUAL((uint64_t)status, 0);
}

static void fork_or_call_back(void *argument, int index) {
    Parent *parent = argument;
    cupool_ptr ptr;
    if (index)
        fork_and_drop_everything(parent);
    else
        FAILS(cupool_alloc(parent->rig->pool, 1, parent->rig->b, &ptr), OUT_OF_MEMORY, "limit");
}

static void fork_or_wait(void *argument, int index) {
    Parent *parent = argument;
    if (index) {
        fork_and_drop_everything(parent);
    } else {
        parent->inside = true;
        OK(cupool_fill(address_of(parent->buffer), 7, 1, 1, parent->rig->a, CUPOOL_COPY_WAIT));
    }
}

GPU_TEST(cases, a_fork_while_a_thread_is_stopped_inside_a_call_hangs_nothing) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 4096});
    Parent parent = {.rig = rig, .buffer = buffer_on(rig, rig->a, 4096)};
    cupool_pressure_options options = {sizeof options, 0, stay_inside, NULL, &parent};
    OK(cupool_pool_on_pressure(rig->pool, &options, &parent.hook));
    set_bytes(address_of(parent.buffer), 7, 4096, rig->a);
    on_threads(2, fork_or_call_back, &parent);
    parent.inside = false;
    hold(native_of(rig->a));
    on_threads(2, fork_or_wait, &parent);
    CHECK(has_bytes(address_of(parent.buffer), 7, 4096, rig->a));
    OK(cupool_release(parent.hook));
    OK(cupool_release(parent.buffer));
}

static void count_call(void *calls, uint64_t bytes, uint32_t round) {
    (void)bytes;
    (void)round;
    ++*(int *)calls;
}

/* The first that cupool hears of the fault is an allocation that would otherwise spill. */
GPU_TEST(cases, a_full_pool_reports_a_sticky_error_and_does_not_spill) {
    static const char code[] =
        ".version 7.0\n.target sm_50\n.address_size 64\n"
        ".visible .entry fault() { .reg .b64 %a; mov.u64 %a, 16; st.global.u64 [%a], %a; ret; }";
    CUmodule module;
    CUfunction function;
    cupool_hook hook;
    cupool_ptr ptr;
    int calls = 0;
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1000, .spill_bytes = GIB});
    cupool_stream legacy = borrow(rig, NULL, 0);
    cupool_buffer buffers[] = {buffer_on(rig, legacy, 999), buffer_on(rig, legacy, 1),
                               buffer_on(rig, legacy, 100)};
    EQUAL(stats_of(rig->pool).spill_count, 1);
    cupool_pressure_options options = {sizeof options, 0, count_call, NULL, &calls};
    OK(cupool_pool_on_pressure(rig->pool, &options, &hook));
    CUstream stream = native_of(rig->b);
    NATIVE(cuModuleLoadData(&module, code));
    NATIVE(cuModuleGetFunction(&function, module, "fault"));
    NATIVE(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    CHECK(cu.cuStreamSynchronize(stream) == CUDA_ERROR_ILLEGAL_ADDRESS);

    OK(cupool_release(buffers[1]));
    OK(cupool_release(buffers[2]));
    FAILS(cupool_alloc(rig->pool, 100, legacy, &ptr), DEVICE_LOST, "(700)");
    CHECK(cupool_last_driver_error() == CUDA_ERROR_ILLEGAL_ADDRESS && !calls);
    EQUAL(stats_of(rig->pool).spill_count, 1);
    OK(cupool_release(buffers[0]));
    OK(cupool_release(hook));
    OK(cupool_release(legacy));
}

GPU_TEST(cases, no_kind_of_block_is_reused_while_a_held_stream_reads_it) {
    cupool_ptr copy = raw_on(rig, rig->b, 4096);
    for (size_t kind = 0; kind < KINDS; kind++) {
        uint8_t value = (uint8_t)(kind + 1);
        use_pool_with(rig, kinds[kind]);
        /* Taken beforehand, since the driver may wait for every stream to pin more memory. */
        cupool_buffer warm[] = {buffer_on(rig, rig->a, 4096), buffer_on(rig, rig->a, 4096)};
        OK(cupool_fill(address_of(warm[0]), value, 1, 4096, rig->a, CUPOOL_COPY_WAIT));
        OK(cupool_release(warm[1]));
        hold(native_of(rig->b));
        OK(cupool_copy(copy, address_of(warm[0]), 4096, rig->b, 0));
        OK(cupool_release(warm[0]));
        CHECK(!gate_is_open());
        open_gate_soon();
        cupool_buffer next = buffer_on(rig, rig->a, 4096);
        OK(cupool_fill(address_of(next), 0xFF, 1, 4096, rig->a, CUPOOL_COPY_WAIT));
        open_gate();
        CHECK(has_bytes(copy, value, 4096, rig->b));
        OK(cupool_release(next));
    }
    OK(cupool_free(copy, 0));
}

/* Each size and source takes another route. The stream is held, so a call that returned early
 * would be seen every time. */
GPU_TEST(cases, a_waiting_write_of_any_size_is_there_for_a_stream_that_did_not_wait) {
    static const uint64_t sizes[] = {4, 64 * KIB, 9 * MIB};
    enum { PAGEABLE, PINNED, FILL, WAYS };
    cupool_pool pinned = pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr source;
    OK(cupool_alloc(pinned, 9 * MIB, rig->a, &source));
    uint8_t *host = malloc(9 * MIB);
    cupool_ptr ptr = raw_on(rig, rig->a, 9 * MIB);
    for (int round = 0; round < 3 * WAYS; round++) {
        uint64_t bytes = sizes[round / WAYS];
        uint8_t value = (uint8_t)(round + 1);
        memset(round % WAYS == PINNED ? ON_CPU(source) : host, value, bytes);
        hold(native_of(rig->a));
        open_gate_soon();
        OK(round % WAYS == PAGEABLE ? cupool_copy(ptr, HOST(host), bytes, rig->a, 0)
           : round % WAYS == PINNED ? cupool_copy(ptr, source, bytes, rig->a, CUPOOL_COPY_WAIT)
                                    : cupool_fill(ptr, value, 1, bytes, rig->a, CUPOOL_COPY_WAIT));
        memset(host, 0, bytes);
        NATIVE(cuMemcpyAsync(HOST(host), ptr, bytes, native_of(rig->b)));
        NATIVE(cuStreamSynchronize(native_of(rig->b)));
        CHECK(host[0] == value && memcmp(host, host + 1, bytes - 1) == 0);
    }
    free(host);
    OK(cupool_free(ptr, 0));
    OK(cupool_free(source, 0));
    OK(cupool_pool_trim(pinned, 0));
    OK(cupool_release(pinned));
}

GPU_TEST(cases, markers_past_4_gib_survive_an_export) {
    const uint64_t bytes = 4 * GIB + 4 * KIB;
    const uint64_t places[] = {2 * GIB - 4, 4 * GIB - 4, bytes - 8};
    char descriptor[CUPOOL_DESCRIPTOR_BYTES];
    uint64_t file;
    cupool_pool imported;
    cupool_buffer buffer;
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_SHAREABLE});
    cupool_ptr ptr = raw_on(rig, rig->a, bytes);
    for (uint32_t i = 0; i < 3; i++)
        set_pattern(ptr + places[i], 100 * i, 8, rig->a);
    OK(cupool_pool_export(rig->pool, descriptor, sizeof descriptor, &file));
    OK(cupool_pool_import(rig->device, descriptor, sizeof descriptor, file, &imported));
    OK(cupool_pointer_export(ptr, descriptor, sizeof descriptor));
    OK(cupool_buffer_import(imported, descriptor, sizeof descriptor, rig->b, &buffer));
    EQUAL(block_at(address_of(buffer) + bytes - 1).bytes, bytes);
    for (uint32_t i = 0; i < 3; i++)
        CHECK(has_pattern(address_of(buffer) + places[i], 100 * i, 8, rig->b));
    OK(cupool_release(buffer));
    OK(cupool_release(imported));
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_free(ptr, rig->a));
    CHECK(close((int)file) == 0);
}

ANY_TEST(cases, zero_bytes_succeed_in_every_kind_of_pool_and_in_scopes) {
    for (size_t kind = 0; kind < KINDS; kind++) {
        cupool_alloc_options aligned = {.struct_size = sizeof aligned, .alignment = 2 * MIB};
        cupool_scope scope;
        cupool_buffer buffer;
        cupool_ptr ptrs[] = {1, 1, 1, 1};
        uint64_t zero = 0;
        char text[4] = "?";
        use_pool_with(rig, kinds[kind]);
        OK(cupool_alloc_ex(rig->pool, 0, rig->a, &aligned, &ptrs[0]));
        OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
        OK(cupool_scope_alloc(scope, 0, &ptrs[1]));
        OK(cupool_scope_upload(scope, HOST(text), 0, &ptrs[2]));
        OK(cupool_scope_upload_batch(scope, &zero, &zero, 1, &ptrs[3]));
        EQUAL(ptrs[0] | ptrs[1] | ptrs[2] | ptrs[3], 0);
        OK(cupool_copy_batch(ptrs, ptrs + 1, &zero, 1, rig->a, 0));
        OK(cupool_format(0, 0, CUPOOL_TYPE_UINT8, rig->a, text, sizeof text, &zero));
        CHECK(!text[0] && !zero);
        OK(cupool_scope_detach(scope, ptrs[1]));
        OK(cupool_scope_free(scope, ptrs[2]));
        OK(cupool_release(scope));
        OK(cupool_buffer_alloc_ex(rig->pool, 0, rig->a, &aligned, &buffer));
        OK(cupool_release(buffer));
        cupool_pool_stats stats = stats_of(rig->pool);
        EQUAL(stats.alloc_count + stats.spill_count + stats.reserved_bytes, 0);
    }
}
