/* Pools of pinned, managed, host and plain memory. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const cupool_pool_options kinds[] = {
    {.memory = CUPOOL_MEMORY_PINNED},
    {.memory = CUPOOL_MEMORY_MANAGED},
    {.memory = CUPOOL_MEMORY_HOST},
    {.memory = CUPOOL_MEMORY_HOST, .flags = CUPOOL_POOL_LOCKED},
    {.memory = CUPOOL_MEMORY_DEVICE, .flags = CUPOOL_POOL_PLAIN},
};

enum { PINNED, MANAGED, PAGEABLE, LOCKED, PLAIN, KINDS };

ANY_TEST(kinds, each_works_through_the_same_calls) {
    cupool_ptr other = raw_on(rig, rig->b, MIB);
    for (uint32_t kind = 0; kind < KINDS; kind++) {
        uint32_t memory = rig->ordinal == CUPOOL_HOST ? CUPOOL_MEMORY_HOST : kinds[kind].memory;
        cupool_alloc_options aligned = {.struct_size = sizeof aligned, .alignment = 64 * KIB};
        cupool_ptr ptr;
        use_pool_with(rig, kinds[kind]);
        cupool_buffer buffer = buffer_on(rig, rig->a, MIB + 1);
        OK(cupool_alloc_ex(rig->pool, 1000, rig->a, &aligned, &ptr));
        CHECK(info_of(rig->pool).memory == memory && block_at(ptr).memory == memory);
        CHECK(ptr % (64 * KIB) == 0 && address_of(buffer) % 256 == 0);

        set_pattern(address_of(buffer), kind, MIB, rig->a);
        OK(cupool_copy(other, address_of(buffer), MIB, rig->a, 0));
        OK(cupool_copy(ptr, address_of(buffer), 1000, rig->a, 0));
        CHECK(has_pattern(other, kind, MIB, rig->a) && has_pattern(ptr, kind, 1000, rig->a));
        CHECK(memory == CUPOOL_MEMORY_DEVICE || ON_CPU(ptr)[4] == kind + 1);
        set_bytes(ptr, 3, 1000, rig->b);
        CHECK(has_bytes(ptr, 3, 1000, rig->b));
        FAILS(cupool_copy(ptr, other, 1001, rig->a, 0), OUT_OF_BOUNDS, "1000-byte block");

        EQUAL(stats_of(rig->pool).live_bytes, MIB + 1001);
        OK(cupool_release(buffer));
        OK(cupool_free(ptr, 0));
        FAILS(cupool_free(ptr, 0), INVALID_POINTER, "already freed");
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(!stats_of(rig->pool).reserved_bytes && !stats_of(rig->pool).queued_bytes);
    }
    OK(cupool_free(other, 0));
}

ANY_TEST(kinds, options_that_do_not_go_together_are_refused) {
    cupool_pool pool;
#define REFUSED(error, words, ...)                                                                 \
    FAILS(cupool_pool_create(rig->device,                                                          \
                             &(cupool_pool_options){sizeof(cupool_pool_options), __VA_ARGS__},     \
                             &pool),                                                               \
          error, words)
    REFUSED(INVALID_ARGUMENT, "CUPOOL_MEMORY_", .memory = 5);
    REFUSED(INVALID_ARGUMENT, "LOCKED", .flags = CUPOOL_POOL_LOCKED,
            .memory = CUPOOL_MEMORY_PINNED);
    REFUSED(INVALID_ARGUMENT, "PLAIN", .flags = CUPOOL_POOL_PLAIN, .memory = CUPOOL_MEMORY_HOST);
    REFUSED(NOT_SUPPORTED, "shared", .flags = CUPOOL_POOL_SHAREABLE | CUPOOL_POOL_PLAIN);
    REFUSED(UNKNOWN_FLAG, "0x100", .flags = CUPOOL_POOL_IMPORTED);
    REFUSED(INVALID_ARGUMENT, "headroom_ppm", .headroom_ppm = 1000001);
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_LOCKED};
    FAILS(cupool_pool_configure(rig->pool, &options), INVALID_ARGUMENT, "cannot change");
    if (rig->ordinal == CUPOOL_HOST)
        return;
    REFUSED(INVALID_ARGUMENT, "can spill", .spill_bytes = 1, .memory = CUPOOL_MEMORY_PINNED);
    REFUSED(INVALID_ARGUMENT, "set a limit", .headroom_bytes = 1, .memory = CUPOOL_MEMORY_MANAGED);
    options = (cupool_pool_options){.struct_size = sizeof options, .memory = CUPOOL_MEMORY_PINNED};
    FAILS(cupool_pool_configure(rig->pool, &options), INVALID_ARGUMENT, "cannot change");
}

GPU_TEST(kinds, a_block_that_the_gpu_has_yet_to_read_is_not_handed_out) {
    cupool_ptr there = raw_on(rig, rig->b, 4096);
    CUstream native = native_of(rig->a);
    OK(cupool_stream_synchronize(rig->b));
    /* Through cupool on its own stream and on another, and natively with no mark. */
    for (int round = 0; round < 6; round++) {
        int way = round % 3;
        cupool_stream user = way == 1 ? rig->b : rig->a;
        use_pool_with(rig, kinds[round < 3 ? PINNED : MANAGED]);
        cupool_ptr ptr = raw_on(rig, rig->a, 4096);
        memset(ON_CPU(ptr), round + 1, 4096);
        hold(native_of(user));
        if (way == 2)
            NATIVE(cuMemcpyAsync(there, ptr, 4096, native));
        else
            OK(cupool_copy(there, ptr, 4096, user, 0));
        OK(cupool_free(ptr, round % 2 ? rig->a : 0));
        EQUAL(stats_of(rig->pool).queued_bytes, 4096);
        for (int i = 0; i < (is_cached(rig) ? 1100 : 20); i++) {
            cupool_ptr next = raw_on(rig, rig->a, 4096);
            CHECK(next != ptr);
            memset(ON_CPU(next), 0xFF, 4096);
            OK(cupool_free(next, 0));
        }
        open_gate();
        CHECK(has_bytes(there, (uint8_t)(round + 1), 4096, user));
        OK(cupool_pool_trim(rig->pool, 0));
    }
    OK(cupool_free(there, 0));
}

GPU_TEST(kinds, pinned_blocks_come_round_on_a_stream_that_is_never_idle) {
    need_no_checks(rig);
    use_pool_with(rig, kinds[PINNED]);
    cupool_event event;
    OK(cupool_event_create(rig->device, 0, &event));
    for (int i = 0; i < 40; i++) {
        /* The gate lets the last round through, and this one is held at once. */
        OK(cupool_event_record(event, rig->a));
        open_gate();
        hold(native_of(rig->a));
        OK(cupool_event_synchronize(event));
        OK(cupool_free(raw_on(rig, rig->a, 3 * MIB), 0));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 12 * MIB);
    OK(cupool_release(event));
}

GPU_TEST(kinds, past_the_cap_on_queued_bytes_a_pinned_allocation_waits) {
    need_no_checks(rig);
    use_pool_with(
        rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED, .max_queued_bytes = 5 * MIB});
    hold(native_of(rig->a));
    for (int i = 0; i < 2; i++)
        OK(cupool_free(raw_on(rig, rig->a, 4 * MIB), 0));
    open_gate_soon();
    OK(cupool_free(raw_on(rig, rig->a, 4 * MIB), 0));
    CHECK(gate_is_open());
    EQUAL(stats_of(rig->pool).peak_reserved_bytes, 8 * MIB);
}

GPU_TEST(kinds, a_pinned_block_costs_about_its_size_and_trim_gives_it_back) {
    static const uint64_t sizes[] = {1000, 600 * KIB, 1100 * KIB, 2 * MIB + 1, 33 * MIB};
    cupool_ptr ptrs[100];
    use_pool_with(rig, kinds[PINNED]);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint64_t count = sizes[i] > 2 * MIB ? 3 : 100;
        for (uint64_t n = 0; n < count; n++) {
            ptrs[n] = raw_on(rig, rig->a, sizes[i]);
            CHECK(n || stats_of(rig->pool).reserved_bytes <= sizes[i] + 2 * MIB);
        }
        CHECK(stats_of(rig->pool).reserved_bytes <= count * sizes[i] / 4 * 5 + 2 * MIB);
        CHECK(!cu.sim || cu.sim->pinned_bytes() == stats_of(rig->pool).reserved_bytes);
        for (uint64_t n = 0; n < count; n++)
            OK(cupool_free(ptrs[n], 0));
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(!stats_of(rig->pool).reserved_bytes && !driver_knows(ptrs[0]));
    }
}

GPU_TEST(kinds, ever_larger_pinned_blocks_do_not_pile_up) {
    need_no_checks(rig);
    use_pool_with(rig, kinds[PINNED]);
    for (uint64_t bytes = 2 * MIB; bytes <= 32 * MIB; bytes += MIB) {
        OK(cupool_free(raw_on(rig, rig->a, bytes), rig->a));
        OK(cupool_stream_synchronize(rig->a));
    }
    CHECK(stats_of(rig->pool).peak_reserved_bytes <= 96 * MIB);
}

GPU_TEST(kinds, a_churned_pinned_pool_adds_bounded_slack) {
    need_cache(rig);
    use_pool_with(rig, kinds[PINNED]);
    for (int i = 0; i < 60000; i++) {
        OK(cupool_free(raw_on(rig, rig->a, MIB), 0));
        CHECK(i != 100 || stats_of(rig->pool).reserved_bytes <= 4 * MIB);
    }
    uint64_t reserved = stats_of(rig->pool).reserved_bytes;
    CHECK(reserved > 4 * MIB && reserved <= 16 * MIB);
}

GPU_TEST(kinds, idle_pinned_memory_past_a_cap_goes_at_a_sync) {
    need_no_checks(rig);
    for (int way = 0; way < 2; way++) {
        cupool_pool_options options = kinds[PINNED];
        *(way ? &options.max_idle_bytes : &options.release_threshold) = 5 * MIB;
        use_pool_with(rig, options);
        cupool_ptr ptrs[] = {raw_on(rig, rig->a, 4 * MIB), raw_on(rig, rig->a, 4 * MIB)};
        OK(cupool_free(ptrs[0], 0));
        OK(cupool_free(ptrs[1], 0));
        OK(cupool_stream_synchronize(rig->a));
        EQUAL(stats_of(rig->pool).reserved_bytes, 4 * MIB);
    }
}

GPU_TEST(kinds, releasing_a_pool_waits_for_nothing_and_a_later_sync_frees_it) {
    need_no_checks(rig);
    cupool_ptr ptrs[KINDS];
    hold(native_of(rig->b));
    for (int kind = 0; kind < KINDS; kind++) {
        use_pool_with(rig, kinds[kind]);
        cupool_buffer buffer = buffer_on(rig, rig->a, 2 * MIB);
        ptrs[kind] = address_of(buffer);
        OK(cupool_release(rig->pool));
        rig->pool = 0;
        OK(cupool_release(buffer));
        OK(cupool_stream_flush(rig->a));
    }
    open_gate();
    OK(cupool_stream_synchronize(rig->a));
    for (int kind = 0; kind < KINDS; kind++)
        CHECK(!driver_knows(ptrs[kind]));
}

GPU_TEST(kinds, a_copy_between_pinned_blocks_does_not_wait) {
    use_pool_with(rig, kinds[PINNED]);
    cupool_ptr from = raw_on(rig, rig->a, 4096);
    cupool_ptr to = raw_on(rig, rig->a, 4096);
    hold(native_of(rig->a));
    set_bytes(from, 5, 4096, rig->a);
    OK(cupool_copy(to, from, 4096, rig->a, 0));
    OK(cupool_free(from, 0));
    open_gate();
    CHECK(has_bytes(to, 5, 4096, rig->a));
    OK(cupool_free(to, 0));
}

GPU_TEST(kinds, in_a_capture_pinned_memory_is_ordinary_and_held_for_the_graph) {
    CUstream native = native_of(rig->a);
    cupool_ptr there = raw_on(rig, rig->a, 64);
    use_pool_with(rig, kinds[PINNED]);
    capture_begin(native);
    cupool_buffer buffer = buffer_on(rig, rig->a, 64);
    memset(ON_CPU(address_of(buffer)), 6, 64);
    OK(cupool_copy(there, address_of(buffer), 64, rig->a, 0));
    OK(cupool_release(buffer));
    CUgraphExec executable = instantiate(capture_end(native, 1));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 64);
    NATIVE(cuGraphLaunch(executable, native));
    CHECK(has_bytes(there, 6, 64, rig->a));
    destroy_and_see_memory_return(rig, executable);
    OK(cupool_free(there, 0));
}

GPU_TEST(kinds, plain_memory_makes_a_stream_wait_for_another_only_at_the_limit) {
    need_no_checks(rig);
    use_pool_with(rig, kinds[PLAIN]);
    hold(native_of(rig->a));
    cupool_ptr first = raw_on(rig, rig->a, 64 * MIB);
    set_bytes(first, 1, MIB, rig->a);
    OK(cupool_free(first, rig->a));
    OK(cupool_stream_flush(rig->a));
    cupool_buffer apart = buffer_on(rig, rig->b, 64 * MIB);
    CHECK(address_of(apart) != first);
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_pool_configure(
        rig->pool, &(cupool_pool_options){sizeof(cupool_pool_options), .limit_bytes = 128 * MIB}));
    cupool_ptr second = raw_on(rig, rig->b, 64 * MIB);
    EQUAL(second, first);
    OK(cupool_release(apart));
    set_bytes(second, 2, MIB, rig->b);
    open_gate_soon();
    OK(cupool_stream_synchronize(rig->b));
    CHECK(gate_is_open() && has_bytes(second, 2, MIB, rig->a));
    OK(cupool_free(second, 0));
}

Test(kinds, a_device_without_pools_works_if_the_caller_opts_in, ALONE("sets the environment")) {
    need_driver_pool();
    setenv("CUPOOL_SIM_POOLS", "0", 1);
    need_simulator();
    CHECK(native_start());
    Rig rig = {0};
    OK(cupool_device_open(0, &rig.device));
    OK(cupool_stream_create(rig.device, 0, &rig.a));
    FAILS(cupool_device_default_pool(rig.device, &rig.pool), NOT_SUPPORTED, "CUPOOL_POOL_PLAIN");
    FAILS(cupool_pool_create(rig.device, NULL, &rig.pool), NOT_SUPPORTED, "CUPOOL_POOL_PLAIN");
    for (int kind = 0; kind < KINDS; kind++) {
        use_pool_with(&rig, kinds[kind]);
        cupool_buffer buffer = buffer_on(&rig, rig.a, MIB);
        set_pattern(address_of(buffer), 1, MIB, rig.a);
        CHECK(has_pattern(address_of(buffer), 1, MIB, rig.a));
        OK(cupool_release(buffer));
    }
    void *context;
    CUdeviceptr foreign;
    cupool_buffer adopted;
    OK(cupool_device_get_native(rig.device, &context));
    CHECK(!cu.cuCtxSetCurrent(context) && !cu.cuMemAlloc(&foreign, 100));
    OK(cupool_buffer_wrap(foreign, 100, rig.a, CUPOOL_OWNED, &adopted));
    OK(cupool_release(adopted));
    OK(cupool_pool_trim(rig.pool, 0));
    CHECK(!strstr(cu.sim->leaks(), "allocation"));
    rig_release(&rig);
}

static uint64_t locked_bytes(void) {
    char line[128];
    uint64_t bytes = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "VmLck:", 6) == 0)
            bytes = strtoull(line + 6, NULL, 10) * KIB;
    (void)fclose(file);
    return bytes;
}

static void lock_up_to_the_limit(Rig *rig) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    rig_skip("a sanitizer makes mlock do nothing");
#endif
    need_no_checks(rig);
    /* No limit holds for root. */
    bool root = geteuid() == 0;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){3 * MIB, 3 * MIB}) == 0);
    CHECK(!root || seteuid(65534) == 0);
    use_pool_with(rig, kinds[LOCKED]);
    cupool_ptr ptr = raw_on(rig, rig->a, 2 * MIB);
    cupool_ptr refused;
    EQUAL(locked_bytes(), 2 * MIB);
    FAILS(cupool_alloc(rig->pool, 2 * MIB, rig->a, &refused), OUT_OF_MEMORY,
          "RLIMIT_MEMLOCK (ulimit -l) is 3145728 bytes");
    OK(cupool_free(ptr, 0));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(locked_bytes(), 0);
    CHECK(!root || seteuid(0) == 0);
}

RIG_TEST(kinds, a_refused_lock_names_the_limit, CUPOOL_HOST, lock_up_to_the_limit,
         ALONE("lowers a resource limit"))

/* ---- Managed memory ---- */

static int advice_of(cupool_ptr ptr, CUmem_range_attribute attribute) {
    int value = 99;
    NATIVE(cuMemRangeGetAttribute(&value, sizeof value, attribute, ptr, 2 * MIB));
    return value;
}

ANY_TEST(kinds, managed_memory_takes_prefetches_and_advice) {
    cupool_ptr unmanaged = raw_on(rig, rig->a, 100);
    use_pool_with(rig, kinds[MANAGED]);
    cupool_ptr ptr = raw_on(rig, rig->a, 2 * MIB);
    memset(ON_CPU(ptr), 4, 2 * MIB);
    bool gpu = rig->ordinal != CUPOOL_HOST;
    for (int32_t target = rig->ordinal; target >= CUPOOL_HOST; target--) {
        OK(cupool_managed_prefetch(ptr, 2 * MIB, target, rig->b));
        OK(cupool_managed_advise(ptr, 2 * MIB, CUPOOL_ADVICE_PREFERRED_LOCATION, target));
        CHECK(has_bytes(ptr, 4, 2 * MIB, rig->b));
        CHECK(!gpu || (advice_of(ptr, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION) == target &&
                       advice_of(ptr, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION) == target));
    }
    for (int on = 1; on >= 0; on--) {
        OK(cupool_managed_advise(ptr, 2 * MIB,
                                 on ? CUPOOL_ADVICE_READ_MOSTLY : CUPOOL_ADVICE_UNSET_READ_MOSTLY,
                                 rig->ordinal));
        CHECK(!gpu || advice_of(ptr, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY) == on);
    }
    FAILS(cupool_managed_advise(ptr, 1, 7, rig->ordinal), INVALID_ARGUMENT, "CUPOOL_ADVICE_");
    FAILS(cupool_managed_advise(ptr + 1, 2 * MIB, 1, rig->ordinal), OUT_OF_BOUNDS, "past the end");
    FAILS(cupool_managed_prefetch(ptr, 2 * MIB + 1, rig->ordinal, rig->a), OUT_OF_BOUNDS, "past");
    if (gpu) {
        FAILS(cupool_managed_prefetch(unmanaged, 1, 0, rig->a), INVALID_POINTER, "not managed");
        FAILS(cupool_managed_advise(unmanaged, 1, 1, 0), INVALID_POINTER, "not managed");
        capture_begin(native_of(rig->a));
        FAILS(cupool_managed_prefetch(ptr, 1, 0, rig->a), CAPTURE, "a prefetch");
        CUgraph graph = capture_end(native_of(rig->a), 0);
        NATIVE(cuGraphDestroy(graph));
    }
    OK(cupool_free(ptr, 0));
    OK(cupool_free(unmanaged, 0));
}

/* ---- Registered ranges ---- */

static void note_return(void *returned, cupool_ptr ptr, uint64_t bytes) {
    CHECK(!cu.cuInit || !driver_knows(ptr));
    *(uint64_t *)returned += bytes;
}

ANY_TEST(kinds, a_registered_range_is_pinned_until_its_callback) {
    uint64_t returned = 0;
    cupool_buffer_wrap_options options = {sizeof options, 0, note_return, &returned};
    uint32_t *words = new_pattern(7, MIB);
    cupool_ptr there = raw_on(rig, rig->b, MIB);
    cupool_buffer buffer;
    cupool_buffer again;
    bool gpu = rig->ordinal != CUPOOL_HOST;
    OK(cupool_buffer_register(HOST(words), MIB, rig->a, &options, &buffer));
    if (gpu) {
        CHECK(driver_knows(HOST(words)) && block_at(HOST(words)).memory == CUPOOL_MEMORY_PINNED);
        CHECK(kernel_finds_pattern(HOST(words), 7, MIB, rig->a));
        FAILS(cupool_buffer_register(HOST(words) + 8, 8, rig->a, &options, &again), OWNERSHIP,
              "registered");
        FAILS(cupool_buffer_register(4096, 8, rig->a, &options, &again), INVALID_POINTER,
              "cannot pin");
        hold(native_of(rig->b));
    }
    FAILS(cupool_buffer_detach(buffer, &again), OWNERSHIP, "cupool_release");
    OK(cupool_copy(there, HOST(words), MIB, rig->b, 0));
    OK(cupool_release(buffer));
    OK(cupool_stream_flush(rig->a));
    EQUAL(returned, gpu ? 0 : MIB);
    open_gate();
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(returned, MIB);
    OK(cupool_buffer_register(HOST(words), MIB, rig->a, NULL, &again));
    OK(cupool_release(again));
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(!gpu || !driver_knows(HOST(words)));
    free(words);
    CHECK(has_pattern(there, 7, MIB, rig->b));
    OK(cupool_free(there, 0));
}
