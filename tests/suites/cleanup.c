/* What a release or a free leaves for a later call, because the driver could block it. */
#include "rig.h"

/* ---- Calls that stall behind another thread's pageable copy ---- */

static uint64_t stalling_calls(void) {
    return cu.sim->calls("cuEventCreate") + cu.sim->calls("cuEventDestroy") +
           cu.sim->calls("cuStreamCreate") + cu.sim->calls("cuStreamDestroy");
}

#define STREAMS 40
#define BLOCKS  (10 * STREAMS)

GPU_TEST(cleanup, frees_on_busy_streams_make_no_call_that_stalls_behind_a_copy) {
    need_simulator();
    cupool_stream streams[STREAMS];
    cupool_ptr blocks[BLOCKS];
    for (int i = 0; i < STREAMS; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
        hold(native_of(streams[i]));
    }
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = raw_on(rig, rig->a, 256);
    uint64_t before = stalling_calls();
    /* The first stream asks for far more than its share of fences before the others have any. */
    for (int i = 0; i < BLOCKS; i++) {
        cupool_stream stream = streams[i < BLOCKS / 2 ? 0 : i % STREAMS];
        OK(cupool_pointer_mark_used(blocks[i], stream));
        OK(cupool_free(blocks[i], stream));
        /* Frees this small would otherwise share a fence. */
        OK(cupool_stream_flush(stream));
    }
    EQUAL(stats_of(rig->pool).queued_bytes, BLOCKS * UINT64_C(256));
    open_gate();
    for (int i = 0; i < STREAMS; i++) {
        NATIVE(cuStreamSynchronize(native_of(streams[i])));
        OK(cupool_release(streams[i]));
    }
    EQUAL(stalling_calls(), before);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

GPU_TEST(cleanup, a_fence_that_is_recorded_again_holds_its_blocks_until_the_later_work_ends) {
    cupool_ptr blocks[200];
    for (int i = 0; i < 200; i++)
        blocks[i] = raw_on(rig, rig->a, 256);
    hold(native_of(rig->b));
    for (int i = 0; i < 200; i++)
        OK(cupool_free(blocks[i], rig->b));
    OK(cupool_stream_flush(rig->b));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).queued_bytes, 200 * UINT64_C(256));
    open_gate();
    OK(cupool_stream_synchronize(rig->b));
    OK(cupool_stream_synchronize(rig->a));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

GPU_TEST(cleanup, early_frees_do_not_wait_for_later_work_when_fences_are_scarce) {
    cupool_ptr blocks[128];
    CUevent early;
    for (int i = 0; i < 128; i++)
        blocks[i] = raw_on(rig, rig->a, MIB);
    uint32_t *gates;
    NATIVE(cuMemHostAlloc((void **)&gates, sizeof *gates, 0));
    NATIVE(cuEventCreate(&early, CU_EVENT_DISABLE_TIMING));
    *gates = 0;
    NATIVE(cuStreamWaitValue32(native_of(rig->b), HOST(gates), 1, CU_STREAM_WAIT_VALUE_GEQ));
    for (int i = 0; i < 127; i++)
        OK(cupool_free(blocks[i], rig->b));
    NATIVE(cuEventRecord(early, native_of(rig->b)));
    hold(native_of(rig->b));
    OK(cupool_free(blocks[127], rig->b));
    *gates = 1;
    NATIVE(cuEventSynchronize(early));
    OK(cupool_stream_flush(rig->b));
    OK(cupool_stream_flush(rig->a));
    CHECK(stats_of(rig->pool).queued_bytes <= 12 * MIB);
    open_gate();
    NATIVE(cuEventDestroy(early));
    NATIVE(cuMemFreeHost(gates));
}

static void create_streams(const Rig *rig, cupool_stream *streams, int count) {
    for (int i = 0; i < count; i++)
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &streams[i]));
}

static void create_and_release_streams(const Rig *rig) {
    cupool_stream streams[BLOCKS];
    create_streams(rig, streams, BLOCKS);
    for (int i = 0; i < BLOCKS; i++)
        OK(cupool_release(streams[i]));
}

GPU_TEST(cleanup, new_streams_get_fences_though_a_busy_one_has_those_of_released_streams) {
    need_simulator();
    create_and_release_streams(rig);
    hold(native_of(rig->b));
    for (int i = 0; i < 3 * BLOCKS; i++)
        OK(cupool_free(raw_on(rig, rig->a, 256), rig->b));
    cupool_stream streams[STREAMS];
    create_streams(rig, streams, STREAMS);
    uint64_t before = stalling_calls();
    for (int i = 0; i < STREAMS; i++) {
        hold(native_of(streams[i]));
        OK(cupool_free(raw_on(rig, rig->a, 256), streams[i]));
    }
    EQUAL(stalling_calls(), before);
    open_gate();
    for (int i = 0; i < STREAMS; i++)
        OK(cupool_release(streams[i]));
}

GPU_TEST(cleanup, a_trim_destroys_the_fences_of_released_streams) {
    need_simulator();
    uint64_t events = cu.sim->calls("cuEventCreate") - cu.sim->calls("cuEventDestroy");
    create_and_release_streams(rig);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(cu.sim->calls("cuEventCreate") - cu.sim->calls("cuEventDestroy"), events);
}

GPU_TEST(cleanup, a_released_event_that_was_exposed_is_destroyed_by_the_next_that_is_made) {
    need_simulator();
    cupool_event event;
    void *native;
    uint64_t destroyed = cu.sim->calls("cuEventDestroy");
    for (uint64_t i = 0; i < 10; i++) {
        OK(cupool_event_create(rig->device, 0, &event));
        OK(cupool_event_get_native(event, &native));
        OK(cupool_release(event));
        EQUAL(cu.sim->calls("cuEventDestroy"), destroyed + i);
    }
}

GPU_TEST(cleanup, a_finished_event_is_reused_and_an_unfinished_one_is_not) {
    cupool_event event;
    void *native;
    uint64_t created = cu.sim ? cu.sim->calls("cuEventCreate") : 0;
    for (int i = 0; i < 10; i++) {
        OK(cupool_event_create(rig->device, 0, &event));
        OK(cupool_event_record(event, rig->a));
        OK(cupool_event_synchronize(event));
        OK(cupool_release(event));
    }
    CHECK(!cu.sim || cu.sim->calls("cuEventCreate") == created + 1);
    hold(native_of(rig->a));
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_event_record(event, rig->a));
    OK(cupool_release(event));
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_event_get_native(event, &native));
    NATIVE(cuEventQuery(native));
    open_gate();
    OK(cupool_release(event));
}

GPU_TEST(cleanup, closed_streams_whose_buffers_live_on_give_up_their_native_streams) {
    enum { COUNT = 400 };
    cupool_buffer kept[COUNT];
    cupool_stream stream;
    for (int i = 0; i < COUNT; i++) {
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
        set_bytes(address_of(kept[i] = buffer_on(rig, stream, 100)), (uint8_t)i, 100, stream);
        OK(cupool_stream_synchronize(stream));
        OK(cupool_release(stream));
    }
    CHECK(!cu.sim || cu.sim->calls("cuStreamDestroy") > COUNT / 2);

    for (int i = 0; i < COUNT; i++) {
        unsigned flags;
        OK(cupool_buffer_get_stream(kept[i], &stream));
        NATIVE(cuStreamGetFlags(native_of(stream), &flags));
        CHECK(flags == CU_STREAM_NON_BLOCKING &&
              has_bytes(address_of(kept[i]), (uint8_t)i, 100, stream));
        OK(cupool_release(stream));
    }

    /* One that is opened again is a stream of its own, and stays one while it has work. */
    OK(cupool_buffer_get_stream(kept[COUNT - 1], &stream));
    CUstream busy = native_of(stream);
    hold(busy);
    OK(cupool_release(stream));
    OK(cupool_buffer_get_stream(kept[COUNT - 1], &stream));
    CHECK(native_of(stream) == busy);
    open_gate();
    OK(cupool_release(stream));
    for (int i = 0; i < COUNT; i++)
        OK(cupool_release(kept[i]));
}

enum { PARKED = 100, PARKERS = 4 };

typedef struct Parked {
    const Rig *rig;
    cupool_buffer kept[PARKED];
} Parked;

static void reopen_and_use(void *argument, int index) {
    const Parked *parked = argument;
    for (int i = 0; i < 300; i++) {
        cupool_stream stream;
        OK(cupool_buffer_get_stream(parked->kept[PARKED - 1 - i % 3], &stream));
        cupool_ptr ptr = raw_on(parked->rig, stream, 1000);
        set_bytes(ptr, (uint8_t)(i + index), 1000, stream);
        CHECK(has_bytes(ptr, (uint8_t)(i + index), 1000, stream));
        OK(cupool_release(stream));
        OK(cupool_free(ptr, 0));
        if (i % 16 == index)
            OK(cupool_pool_trim(parked->rig->pool, 0));
    }
}

GPU_TEST(cleanup, threads_open_a_parked_stream_again_while_others_drain_it) {
    Parked parked = {.rig = rig};
    for (int i = 0; i < PARKED; i++) {
        cupool_stream stream;
        OK(cupool_stream_create(rig->device, CUPOOL_STREAM_NON_BLOCKING, &stream));
        parked.kept[i] = buffer_on(rig, stream, 100);
        OK(cupool_release(stream));
    }
    on_threads(PARKERS, reopen_and_use, &parked);
    for (int i = 0; i < PARKED; i++)
        OK(cupool_release(parked.kept[i]));
}

/* ---- Devices that no call names again ---- */

GPU_TEST(cleanup, an_open_frees_the_pinned_memory_of_a_closed_device_that_a_buffer_keeps_alive) {
    need_simulator();
    cupool_device host;
    cupool_buffer kept = buffer_on(rig, rig->a, 256);
    uint64_t before = cu.sim->pinned_bytes();
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    OK(cupool_free(raw_on(rig, rig->b, 8 * MIB), 0));
    OK(cupool_stream_synchronize(rig->b));
    rig_release(rig);
    CHECK(cu.sim->pinned_bytes() > before);
    OK(cupool_device_open(CUPOOL_HOST, &host));
    EQUAL(cu.sim->pinned_bytes(), before);
    OK(cupool_release(host));
    OK(cupool_release(kept));
}

GPU_TEST(cleanup, an_open_finishes_every_closed_device_that_has_pinned_memory) {
    need_simulator();
    rig_release(rig);
    uint64_t before = cu.sim->pinned_bytes();
    cupool_device devices[2];
    for (int32_t ordinal = 0; ordinal < 2; ordinal++) {
        cupool_pool pool;
        cupool_stream stream;
        cupool_ptr ptr;
        OK(cupool_device_open(ordinal, &devices[ordinal]));
        OK(cupool_device_pinned_pool(devices[ordinal], &pool));
        OK(cupool_device_default_stream(devices[ordinal], &stream));
        OK(cupool_alloc(pool, 4096, stream, &ptr));
        OK(cupool_free(ptr, stream));
        OK(cupool_stream_synchronize(stream));
        OK(cupool_release(pool));
        OK(cupool_release(stream));
    }
    OK(cupool_release(devices[0]));
    OK(cupool_release(devices[1]));
    OK(cupool_device_open(CUPOOL_HOST, &devices[0]));
    EQUAL(cu.sim->pinned_bytes(), before);
    OK(cupool_release(devices[0]));
}

/* ---- Pools that are dropped with no sync ---- */

#define POOLS 1000

static void use_and_drop_a_pool(Rig *rig, cupool_stream stream, uint32_t flags) {
    cupool_pool pool = pool_with(rig, (cupool_pool_options){.flags = flags});
    cupool_scope scope;
    cupool_ptr ptr;
    OK(cupool_scope_create(pool, stream, NULL, &scope));
    OK(cupool_scope_alloc(scope, 4096, &ptr));
    set_bytes(ptr, 1, 4096, stream);
    OK(cupool_release(scope));
    OK(cupool_release(pool));
}

/* Drops many pools, and returns the most memory that they ever held. A pool holds 32 MiB. */
static uint64_t most_held(Rig *rig, cupool_stream stream, uint32_t flags, int pools) {
    uint64_t at_first = free_bytes(rig);
    uint64_t least = at_first;
    for (int i = 0; i < pools; i++) {
        use_and_drop_a_pool(rig, stream, flags);
        uint64_t now = free_bytes(rig);
        least = now < least ? now : least;
    }
    OK(cupool_stream_synchronize(stream));
    return at_first - least;
}

GPU_TEST(cleanup, pools_dropped_with_no_sync_give_back_their_memory_without_a_wait) {
    CUstream native = new_native_stream();
    cupool_stream streams[] = {rig->a, borrow(rig, NULL, 0), borrow(rig, native, 0)};
    uint64_t waits = cu.sim ? cu.sim->calls("cuMemFreeHost") : 0;
    for (int i = 0; i < 3; i++)
        CHECK(most_held(rig, streams[i], 0, cu.sim || !i ? POOLS : POOLS / 10) <= 16 * (32 * MIB));
    CHECK(!cu.sim || cu.sim->calls("cuMemFreeHost") == waits);
    OK(cupool_release(streams[1]));
    OK(cupool_release(streams[2]));
    NATIVE(cuStreamDestroy(native));
}

#ifndef _WIN32
/* Only a wait for the whole GPU lets one of these go. */
GPU_TEST(cleanup, shareable_pools_dropped_with_no_sync_do_not_pile_up) {
    CHECK(most_held(rig, rig->a, CUPOOL_POOL_SHAREABLE, 100) <= 36 * (32 * MIB));
}

#endif
