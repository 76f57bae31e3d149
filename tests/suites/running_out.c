/* Running out of memory. These fill the device. */
#include "rig.h"

#include <unistd.h>

#define CHUNK      GIB
#define MAX_CHUNKS 1024

static cupool_ptr chunks[MAX_CHUNKS];
static CUdeviceptr ballast;

/* The ballast leaves about half a chunk free. If nearly a whole one were left, a few MiB that the
 * driver freed later would make room for another. */
static int fill_device(const Rig *rig, cupool_stream stream) {
    int count = 0;
    NATIVE(cuMemAlloc(&ballast, (free_bytes(rig) + CHUNK / 2) % CHUNK + 1));
    uint64_t before = stats_of(rig->pool).live_blocks;
    while (count < MAX_CHUNKS - 1 &&
           cupool_alloc(rig->pool, CHUNK, stream, &chunks[count]) == CUPOOL_OK)
        count++;
    FAILS(cupool_alloc(rig->pool, CHUNK, stream, &chunks[count]), OUT_OF_MEMORY,
          "no room for 1073741824 bytes");
    CHECK(cupool_last_driver_error() == CUDA_ERROR_OUT_OF_MEMORY &&
          strstr(cupool_last_error(), "live in"));
    EQUAL(stats_of(rig->pool).live_blocks, before + (uint64_t)count);
    return count;
}

static void empty_device(int count) {
    while (count)
        OK(cupool_free(chunks[--count], 0));
    NATIVE(cuMemFree(ballast));
}

GPU_TEST(running_out, memory_freed_behind_a_held_stream_serves_another) {
    cupool_pool second;
    CUstream native = new_native_stream();
    OK(cupool_pool_create(rig->device, NULL, &second));
    cupool_stream borrowed = borrow(rig, native, 0);
    cupool_ptr held[] = {raw_on(rig, rig->a, CHUNK), raw_on(rig, rig->a, CHUNK),
                         raw_on(rig, borrowed, CHUNK), raw_on(rig, rig->a, CHUNK)};
    int count = fill_device(rig, rig->b);
    cupool_pool_options spilling = {.struct_size = sizeof spilling, .spill_bytes = UINT64_MAX};
    OK(cupool_pool_configure(rig->pool, &spilling));
    OK(cupool_pool_configure(second, &spilling));

    /* Its own stream, a stream that it is marked for, a borrowed one, and for another pool. */
    for (int way = 0; way < 4; way++) {
        cupool_stream user = way == 1 || way == 2 ? borrowed : rig->a;
        OK(cupool_pointer_mark_used(held[way], user));
        hold(native_of(user));
        set_bytes(held[way], 1, 4096, user);
        OK(cupool_free(held[way], 0));
        open_gate_soon();
        OK(cupool_alloc(way == 3 ? second : rig->pool, CHUNK, rig->b, &held[way]));
        set_bytes(held[way], 2, 4096, rig->b);
        CHECK(has_bytes(held[way], 2, 4096, rig->b));
        bool has_waited = gate_is_open();
        NATIVE(cuStreamSynchronize(native_of(user)));
        CHECK(has_bytes(held[way], 2, 4096, rig->b));
        CHECK(has_waited);
        EQUAL(block_at(held[way]).flags, 0);
    }
    cupool_ptr spilled = raw_on(rig, rig->b, GIB);
    EQUAL(block_at(spilled).flags, CUPOOL_POINTER_SPILLED);
    OK(cupool_free(spilled, 0));
    for (int i = 0; i < 4; i++)
        OK(cupool_free(held[i], 0));
    empty_device(count);
    OK(cupool_release(borrowed));
    OK(cupool_release(second));
    OK(cupool_pool_trim(rig->pool, 0));
    NATIVE(cuStreamDestroy(native));
}

static uint64_t native_free_bytes(void) {
    size_t bytes = 0;
    size_t total = 0;
    NATIVE(cuMemGetInfo(&bytes, &total));
    return bytes;
}

GPU_TEST(running_out, releasing_everything_gives_the_device_its_memory_back) {
    need_no_checks(rig);
    cupool_stream legacy = borrow(rig, NULL, 0);
    uint64_t before = native_free_bytes();
    cupool_buffer buffers[] = {buffer_on(rig, rig->a, GIB), buffer_on(rig, legacy, GIB)};
    CHECK(native_free_bytes() <= before - 2 * GIB);
    OK(cupool_release(legacy));
    rig_release(rig);
    OK(cupool_release(buffers[0]));
    OK(cupool_release(buffers[1]));
    NATIVE(cuCtxSynchronize());
    /* A release leaves an expandable pool's pages to another thread. */
    for (int i = 0; i < 5000 && rig_pool_flags() && native_free_bytes() <= before - 64 * MIB; i++)
        usleep(1000);
    CHECK(native_free_bytes() > before - 64 * MIB);
}

GPU_TEST(running_out, a_pool_leaves_its_headroom_free) {
    uint64_t total = 0;
    uint64_t before = 0;
    OK(cupool_device_get_memory(rig->device, &before, &total));
    for (int way = 0; way < 3; way++) {
        uint64_t headroom = before - 500 * MIB;
        cupool_pool_options options = {.flags = way == 2 ? CUPOOL_POOL_PLAIN : 0};
        if (way == 1)
            options.headroom_ppm = (uint32_t)(headroom * 1000000 / total);
        else
            options.headroom_bytes = headroom;
        use_pool_with(rig, options);
        cupool_pool_info info = info_of(rig->pool);
        uint64_t kept = info.headroom_bytes + info.headroom_ppm * total / 1000000;
        CHECK(kept <= headroom && kept > headroom - MIB);

        int count = 0;
        while (cupool_alloc(rig->pool, 10 * MIB, rig->a, &chunks[count]) == CUPOOL_OK)
            CHECK(++count <= 50 && free_bytes(rig) >= kept);
        CHECK(count >= 40 && strstr(cupool_last_error(), "but for the headroom"));
        CHECK(free_bytes(rig) >= kept);

        /* A heap's usual segment would make the driver's pool grow too far, and its least does not.
         */
        cupool_pool tight =
            pool_with(rig, (cupool_pool_options){.headroom_bytes = free_bytes(rig) - 70 * MIB});
        cupool_ptr ptrs[2];
        OK(cupool_alloc(tight, 1, rig->a, &ptrs[0]));
        OK(cupool_alloc(tight, MIB, rig->a, &ptrs[1]));
        CHECK(free_bytes(rig) >= info_of(tight).headroom_bytes);
        OK(cupool_free(ptrs[0], 0));
        OK(cupool_free(ptrs[1], 0));
        OK(cupool_pool_trim(tight, 0));
        OK(cupool_release(tight));

        /* What it has already stays usable when others take the rest. */
        CUdeviceptr others;
        NATIVE(cuMemAlloc(&others, GIB));
        OK(cupool_free(chunks[0], rig->a));
        chunks[0] = raw_on(rig, rig->a, 10 * MIB);
        NATIVE(cuMemFree(others));
        while (count)
            OK(cupool_free(chunks[--count], 0));
        OK(cupool_pool_trim(rig->pool, 0));
    }
}

GPU_TEST(running_out, the_message_tells_a_leak_from_fragments_and_from_others) {
    need_cache(rig);
    cupool_pool second = pool_with(rig, (cupool_pool_options){0});
    cupool_ptr ptr;
    CUdeviceptr outside;
    NATIVE(cuMemAlloc(&outside, free_bytes(rig) - 512 * MIB));
    FAILS(cupool_alloc(rig->pool, GIB, rig->a, &ptr), OUT_OF_MEMORY, "other processes");
    NATIVE(cuMemFree(outside));

    int count = fill_device(rig, rig->a);
    CHECK(strstr(cupool_last_error(), "look for a leak") &&
          strstr(cupool_last_error(), "no limit"));
    FAILS(cupool_alloc(second, GIB, rig->a, &ptr), OUT_OF_MEMORY, "held by other pools");

    /* Every second block of 16 MiB stays in the room that two chunks leave. */
    cupool_ptr pieces[124];
    OK(cupool_free(chunks[--count], 0));
    OK(cupool_free(chunks[--count], 0));
    for (int i = 0; i < 124; i++)
        pieces[i] = raw_on(rig, rig->a, 16 * MIB);
    for (int i = 0; i < 124; i += 2)
        OK(cupool_free(pieces[i], 0));
    OK(cupool_pool_trim(rig->pool, 0));
    FAILS(cupool_alloc(rig->pool, free_bytes(rig) + 512 * MIB, rig->a, &ptr), OUT_OF_MEMORY,
          "fragmented");
    for (int i = 1; i < 124; i += 2)
        OK(cupool_free(pieces[i], 0));
    empty_device(count);
    OK(cupool_release(second));
}

/* ---- Calls that are no allocation ---- */

static struct {
    const char *call; /* that the driver refuses for as long as the garbage is there */
    cupool_ptr garbage;
} full;

static void refuse_while_full(void) {
    if (!full.garbage)
        return;
    cu.sim->fail(full.call, 0, CUDA_ERROR_OUT_OF_MEMORY);
    cu.sim->before(full.call, refuse_while_full);
}

static void free_garbage(void *unused, uint64_t bytes, uint32_t round) {
    (void)unused;
    CHECK(bytes && round == 0);
    OK(cupool_free(full.garbage, 0));
    full.garbage = 0;
}

static cupool_status make_one(const Rig *rig, int kind, cupool_handle *out) {
    static const char *const calls[] = {"cuStreamCreate", "cuEventCreate", "cuMemPoolCreate"};
    cu.sim->before(full.call = calls[kind], refuse_while_full);
    return kind == 0   ? cupool_stream_create(rig->device, 0, out)
           : kind == 1 ? cupool_event_create(rig->device, 0, out)
                       : cupool_pool_create(rig->device, NULL, out);
}

GPU_TEST(running_out, making_a_stream_an_event_or_a_pool_runs_the_callbacks_and_trims) {
    need_simulator();
    cupool_pressure_options options = {.struct_size = sizeof options, .relieve = free_garbage};
    for (int kind = 0; kind < 3; kind++) {
        cupool_handle made;
        cupool_hook hook;
        full.garbage = raw_on(rig, rig->a, 64 * MIB);
        FAILS(make_one(rig, kind, &made), OUT_OF_MEMORY, "could not create");
        OK(cupool_pool_on_pressure(rig->pool, &options, &hook));
        OK(make_one(rig, kind, &made));
        EQUAL(stats_of(rig->pool).reserved_bytes, 0);
        OK(cupool_release(made));
        OK(cupool_release(hook));
    }
}

GPU_TEST(running_out, a_batch_that_is_tried_again_repeats_none_of_its_copies) {
    need_simulator();
    cupool_ptr blocks[3];
    for (int i = 0; i < 3; i++)
        set_bytes(blocks[i] = raw_on(rig, rig->a, KIB), (uint8_t)i, KIB, rig->a);
    const cupool_ptr dsts[] = {blocks[0], blocks[1], blocks[2]};
    const cupool_ptr srcs[] = {blocks[1], blocks[2], blocks[0]};
    const uint64_t sizes[] = {KIB, KIB, KIB};
    cu.sim->fail("cuMemcpyAsync", 2, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cupool_copy_batch(dsts, srcs, sizes, 3, rig->a, 0));
    CHECK(!cu.sim->cancel_failure());
    for (int i = 0; i < 3; i++) {
        CHECK(has_bytes(blocks[i], i == 1 ? 2 : 1, KIB, rig->a));
        OK(cupool_free(blocks[i], 0));
    }
}

GPU_TEST(running_out, a_record_a_wait_and_a_scopes_upload_are_tried_again_too) {
    need_simulator();
    cupool_event event;
    cupool_scope scope;
    cupool_ptr member;
    uint8_t byte = 7;
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_scope_create(rig->pool, rig->a, NULL, &scope));
    cu.sim->fail("cuEventRecord", 0, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cupool_event_record(event, rig->a));
    cu.sim->fail("cuStreamWaitEvent", 0, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cupool_stream_wait_event(rig->b, event));
    cu.sim->fail("cuMemcpyAsync", 0, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cupool_scope_upload(scope, HOST(&byte), 1, &member));
    CHECK(!cu.sim->cancel_failure() && has_bytes(member, 7, 1, rig->a));
    EQUAL(stats_of(rig->pool).live_blocks, 1);
    OK(cupool_release(scope));
    OK(cupool_release(event));
}
