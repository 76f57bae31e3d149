/* Limits, pressure callbacks and spilling. */
#include "rig.h"

#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

static cupool_status try_alloc(const Rig *rig, uint64_t bytes) {
    cupool_ptr ptr;
    cupool_status status = cupool_alloc(rig->pool, bytes, rig->a, &ptr);
    OK(cupool_free(ptr, 0));
    return status;
}

/* ---- Limits ---- */

ANY_TEST(limits, count_live_bytes_exactly) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1001, .name = "small"});
    cupool_ptr first = raw_on(rig, rig->a, 1000);
    cupool_buffer last = buffer_on(rig, rig->b, 1);
    FAILS(try_alloc(rig, 1), OUT_OF_MEMORY,
          "\"small\" has no room for 1 bytes: it has 1001 bytes live");
    CHECK(strstr(cupool_last_error(), "a limit of 1001") && strstr(cupool_last_error(), "a leak"));
    EQUAL((uint64_t)cupool_last_driver_error(), 0);
    OK(cupool_free(first, rig->b));
    OK(try_alloc(rig, 1000));
    FAILS(try_alloc(rig, 1001), OUT_OF_MEMORY, "fill the limit");
    OK(cupool_release(last));
    OK(try_alloc(rig, 1001));
    FAILS(try_alloc(rig, 1002), OUT_OF_MEMORY, "alone is over the limit");
}

ANY_TEST(limits, do_not_count_idle_memory) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = GIB});
    OK(try_alloc(rig, 512 * MIB));
    OK(try_alloc(rig, 768 * MIB));
    OK(try_alloc(rig, GIB));
}

ANY_TEST(limits, can_be_set_changed_and_lifted_with_blocks_live) {
    cupool_pool_options options = {.struct_size = sizeof options, .limit_bytes = 500};
    cupool_ptr ptrs[] = {raw_on(rig, rig->a, 300), raw_on(rig, rig->b, 300)};
    for (int round = 0; round < 2; round++) {
        options.struct_size = sizeof options;
        options.limit_bytes = 500;
        OK(cupool_pool_configure(rig->pool, &options));
        FAILS(try_alloc(rig, 1), OUT_OF_MEMORY, "a limit of 500");
        options.limit_bytes = 700;
        OK(cupool_pool_configure(rig->pool, &options));
        /* A program that knows of no limit leaves it alone. */
        options.struct_size = offsetof(cupool_pool_options, limit_bytes);
        OK(cupool_pool_configure(rig->pool, &options));
        OK(try_alloc(rig, 100));
        FAILS(try_alloc(rig, 101), OUT_OF_MEMORY, "a limit of 700");
        OK(cupool_pool_configure(rig->pool, NULL));
        EQUAL(info_of(rig->pool).limit_bytes, UINT64_MAX);
        OK(try_alloc(rig, MIB));
    }
    OK(cupool_free(ptrs[0], 0));
    OK(cupool_free(ptrs[1], 0));
}

typedef struct Race {
    Rig *rig;
    cupool_ptr ptrs[1000];
    atomic_int count;
} Race;

static void take_all(void *argument, int index) {
    Race *race = argument;
    cupool_ptr ptr;
    while (!cupool_alloc(race->rig->pool, 1000, index % 2 ? race->rig->a : race->rig->b, &ptr)) {
        CHECK(race->count < 900);
        race->ptrs[race->count++] = ptr;
    }
}

ANY_TEST(limits, hold_among_threads) {
    static Race race;
    race.rig = rig;
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 500999});
    on_threads(8, take_all, &race);
    EQUAL((uint64_t)race.count, 500);
    while (race.count)
        OK(cupool_free(race.ptrs[--race.count], 0));
}

/* ---- Pressure callbacks ---- */

typedef struct Collector {
    Rig *rig;
    _Atomic cupool_buffer garbage[4][16];
    atomic_int calls, inside, released;
    cupool_hook hook;
} Collector;

static void note_release(void *argument, cupool_ptr ptr, uint64_t bytes) {
    Collector *collector = argument;
    CHECK(!collector->inside && !ptr && !bytes);
    collector->released++;
}

static void attach(Collector *collector, cupool_pressure_callback relieve) {
    cupool_pressure_options options = {sizeof options, 0, relieve, note_release, collector};
    OK(cupool_pool_on_pressure(collector->rig->pool, &options, &collector->hook));
}

static void finalize(void *argument, int unused) {
    Collector *collector = argument;
    (void)unused;
    for (int i = 0; i < 64; i++)
        OK(cupool_release(atomic_exchange(&collector->garbage[i / 16][i % 16], 0)));
}

/* As a runtime would, it waits for a thread that does the releasing. */
static void collect(void *argument, uint64_t bytes, uint32_t round) {
    Collector *collector = argument;
    CHECK(collector->inside++ == 0 && bytes == 16 * MIB && round < 16);
    collector->calls++;
    OK(cupool_release(atomic_exchange(&collector->garbage[0][0], 0)));
    CHECK(stats_of(collector->rig->pool).live_bytes <= 256 * MIB);
    on_threads(1, finalize, collector);
    collector->inside--;
}

static void litter(void *argument, int index) {
    Collector *collector = argument;
    for (int i = 0; i < 200; i++) {
        cupool_buffer buffer = buffer_on(collector->rig, collector->rig->a, 16 * MIB);
        int slot = 0;
        while (collector->garbage[index][slot])
            slot++;
        collector->garbage[index][slot] = buffer;
    }
}

ANY_TEST(limits, a_callback_that_frees_and_waits_for_a_thread_lets_the_retry_succeed) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 256 * MIB});
    Collector collector = {.rig = rig};
    attach(&collector, collect);
    litter(&collector, 0);
    EQUAL((uint64_t)collector.calls, 12);
    on_threads(4, litter, &collector);
    OK(cupool_release(collector.hook));
    EQUAL((uint64_t)collector.released, 1);
    finalize(&collector, 0);
}

static void allocate_too(void *argument, uint64_t bytes, uint32_t round) {
    Collector *collector = argument;
    CHECK(collector->inside++ == 0 && round == (uint32_t)collector->calls++);
    FAILS(try_alloc(collector->rig, bytes), OUT_OF_MEMORY, "limit");
    if (collector->garbage[0][0])
        OK(try_alloc(collector->rig, 1));
    collector->inside--;
}

ANY_TEST(limits, callbacks_are_not_reentered_and_their_rounds_end, ALONE("disables callbacks")) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 100});
    Collector collector = {.rig = rig};
    cupool_buffer buffer = buffer_on(rig, rig->a, 60);
    attach(&collector, allocate_too);
    FAILS(try_alloc(rig, 101), OUT_OF_MEMORY, "alone");
    EQUAL((uint64_t)collector.calls, 0);
    FAILS(try_alloc(rig, 50), OUT_OF_MEMORY, "limit");
    EQUAL((uint64_t)atomic_exchange(&collector.calls, 0), 3);
    collector.garbage[0][0] = buffer;
    FAILS(try_alloc(rig, 50), OUT_OF_MEMORY, "limit");
    EQUAL((uint64_t)atomic_exchange(&collector.calls, 0), 16);
    OK(cupool_callbacks_disable());
    FAILS(try_alloc(rig, 50), OUT_OF_MEMORY, "limit");
    EQUAL((uint64_t)collector.calls, 0);
    OK(cupool_release(buffer));
    rig_release(rig);
    OK(cupool_release(collector.hook));
}

static void unhook(void *argument, uint64_t bytes, uint32_t round) {
    Collector *collector = argument;
    CHECK(bytes == 1 && round == 0 && collector->inside++ == 0);
    OK(cupool_release(collector->hook));
    collector->inside--;
}

ANY_TEST(limits, a_hook_released_while_it_runs_ends_afterwards) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1});
    Collector collectors[] = {{.rig = rig}, {.rig = rig}};
    cupool_ptr ptr = raw_on(rig, rig->a, 1);
    FAILS(cupool_pool_on_pressure(rig->pool, NULL, &collectors[0].hook), NULL_ARGUMENT, "relieve");
    attach(&collectors[0], unhook);
    attach(&collectors[1], unhook);
    FAILS(try_alloc(rig, 1), OUT_OF_MEMORY, "limit");
    CHECK(collectors[0].released == 1 && collectors[1].released == 1);
    OK(cupool_free(ptr, 0));
}

static void run_short(void *rig, int unused) {
    (void)unused;
    FAILS(try_alloc(rig, 1), OUT_OF_MEMORY, "limit");
}

static void wait_for_an_allocator(void *argument, uint64_t bytes, uint32_t round) {
    Collector *collector = argument;
    CHECK(bytes == 1 && round == 0 && collector->calls++ == 0);
    on_threads(1, run_short, collector->rig);
    finalize(collector, 0);
}

static void outlast_a_blocked_callback(Rig *rig) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1});
    Collector collector = {.rig = rig, .garbage = {{buffer_on(rig, rig->a, 1)}}};
    attach(&collector, wait_for_an_allocator);
    OK(try_alloc(rig, 1));
    OK(cupool_release(collector.hook));
}

RIG_TEST(limits, a_callback_may_wait_for_a_thread_that_runs_short_too, CUPOOL_HOST,
         outlast_a_blocked_callback)

/* A collection that takes a while, and then pauses again after freeing, as one that waits for
 * finalizers does. Any thread that tries again in that pause can take all that it freed. */
static void collect_slowly(void *argument, uint64_t bytes, uint32_t round) {
    (void)bytes;
    (void)round;
    finalize(argument, 0);
    usleep(25000);
}

static void litter_one_at_a_time(void *argument, int index) {
    Collector *collector = argument;
    for (int i = 0; i < 16; i++)
        collector->garbage[index][i] = buffer_on(collector->rig, collector->rig->a, 1);
}

static void share_a_slow_collector(Rig *rig) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1});
    Collector collector = {.rig = rig};
    attach(&collector, collect_slowly);
    on_threads(4, litter_one_at_a_time, &collector);
    OK(cupool_release(collector.hook));
    finalize(&collector, 0);
}

RIG_TEST(limits, a_thread_is_not_robbed_of_what_each_of_its_rounds_frees, CUPOOL_HOST,
         share_a_slow_collector)

/* ---- Spilling ---- */

GPU_TEST(limits, a_pool_that_spills_holds_twice_its_limit) {
    /* The simulator has to move every byte itself. */
    uint64_t limit = cu.sim ? 32 * MIB : GIB;
    uint64_t bytes = limit / 8;
    cupool_ptr ptrs[16];
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = limit, .spill_bytes = limit});
    for (uint32_t i = 0; i < 16; i++) {
        ptrs[i] = raw_on(rig, rig->a, bytes);
        set_pattern(ptrs[i], i << 28, bytes, rig->a);
        cupool_pointer_info info = block_at(ptrs[i]);
        EQUAL(info.flags, i < 8 ? 0 : CUPOOL_POINTER_SPILLED);
        EQUAL(info.memory, i < 8 ? CUPOOL_MEMORY_DEVICE : CUPOOL_MEMORY_PINNED);
        EQUAL(info.pool_id, info_of(rig->pool).id);
    }
    cupool_pool_stats stats = stats_of(rig->pool);
    CHECK(stats.live_bytes == limit && stats.spilled_bytes == limit && stats.spilled_blocks == 8);
    FAILS(try_alloc(rig, 1), OUT_OF_MEMORY, "spilled of at most");
    CHECK(!kernel_finds_pattern(ptrs[15], 1, bytes, rig->a));
    for (uint32_t i = 0; i < 16; i++) {
        CHECK(has_pattern(ptrs[i], i << 28, bytes, rig->a));
        CHECK(kernel_finds_pattern(ptrs[i], i << 28, bytes, rig->a));
        OK(cupool_free(ptrs[i], i % 2 ? rig->a : 0));
    }
    stats = stats_of(rig->pool);
    CHECK(!stats.spilled_bytes && !stats.spilled_blocks && stats.spill_count == 8);
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(!driver_knows(ptrs[15]) && !driver_knows(ptrs[14]));
}

ANY_TEST(limits, a_spilled_block_goes_wherever_a_device_block_does) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 4096, .spill_bytes = 8192});
    cupool_ptr home = raw_on(rig, rig->a, 4096);
    cupool_ptr raw = raw_on(rig, rig->a, 4096);
    cupool_buffer buffer = buffer_on(rig, rig->a, 4096);
    if (rig->ordinal != CUPOOL_HOST)
        hold(native_of(rig->a));
    set_bytes(raw, 9, 4096, rig->a);
    OK(cupool_copy(address_of(buffer), raw, 4096, rig->a, 0));
    OK(cupool_copy(home, address_of(buffer), 4096, rig->a, 0));
    FAILS(cupool_copy(home, raw + 1, 4096, rig->a, 0), OUT_OF_BOUNDS, "4096-byte block");
    OK(cupool_release(buffer));
    OK(cupool_free(raw, rig->a));

    /* Another stream may get the same memory, but only after the copies. */
    raw = raw_on(rig, rig->b, 4096);
    set_bytes(raw, 1, 4096, rig->b);
    open_gate();
    CHECK(has_bytes(raw, 1, 4096, rig->b) && has_bytes(home, 9, 4096, rig->a));
    OK(cupool_buffer_wrap(raw, 4096, rig->b, CUPOOL_OWNED, &buffer));
    OK(cupool_free(home, 0));
    home = raw_on(rig, rig->a, 4096);
    EQUAL(block_at(home).flags, 0);
    OK(cupool_free(home, 0));
    rig_release(rig);
    OK(cupool_release(buffer));
}

ANY_TEST(limits, callbacks_come_before_spilling) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 16 * MIB, .spill_bytes = GIB});
    Collector collector = {.rig = rig, .garbage = {{buffer_on(rig, rig->a, 1)}}};
    attach(&collector, collect);
    OK(try_alloc(rig, 16 * MIB));
    CHECK(collector.calls == 1 && stats_of(rig->pool).spill_count == 0);
    OK(cupool_release(collector.hook));
}

GPU_TEST(limits, freed_spills_that_wait_for_a_stream_count_towards_the_cap) {
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 1, .spill_bytes = 8 * MIB});
    hold(native_of(rig->b));
    for (int i = 0; i < 3; i++) {
        if (i == 2)
            open_gate_soon();
        cupool_ptr ptr = raw_on(rig, rig->a, 4 * MIB);
        CHECK(gate_is_open() == (i == 2));
        set_bytes(ptr, 1, 1, rig->b);
        OK(cupool_free(ptr, 0));
    }
}
