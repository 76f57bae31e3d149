/* Waiting for the whole GPU beside a capture, which must stay valid. */
#include "rig.h"

#include <pthread.h>

#define BYTES (64 * MIB)

/* How much cupool knows of the capture. */
typedef enum { UNKNOWN_STREAM, UNNAMED, NAMED, ON_OWNED, ON_BLOCKING, SIGHTS } Sight;

typedef struct Scene {
    CUstream natives[2];
    cupool_stream borrowed;
    CUstream capturing;
    cupool_ptr older;
} Scene;

/* Leaves idle memory and a block on a borrowed stream, and begins a capture. */
static Scene scene_begin(Rig *rig, Sight sight, uint64_t idle_bytes) {
    Scene scene = {.natives = {new_native_stream(), NULL}};
    NATIVE(cuStreamCreate(&scene.natives[1], sight == ON_BLOCKING ? 0 : CU_STREAM_NON_BLOCKING));
    scene.borrowed = borrow(rig, scene.natives[0], 0);
    scene.older = raw_on(rig, scene.borrowed, 4096);
    set_bytes(scene.older, 5, 4096, scene.borrowed);
    OK(cupool_free(raw_on(rig, scene.borrowed, idle_bytes), 0));
    scene.capturing = sight == ON_OWNED                    ? native_of(rig->a)
                      : sight == UNNAMED || sight == NAMED ? scene.natives[0]
                                                           : scene.natives[1];
    capture_begin(scene.capturing);
    if (sight == NAMED)
        OK(cupool_stream_flush(scene.borrowed));
    return scene;
}

static void scene_end(const Rig *rig, Scene scene) {
    NATIVE(cuGraphDestroy(capture_end(scene.capturing, 0)));
    OK(cupool_free(scene.older, 0));
    OK(cupool_release(scene.borrowed));
    for (int i = 0; i < 2; i++)
        NATIVE(cuStreamDestroy(scene.natives[i]));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
}

GPU_TEST(spoiling, a_trim_gives_memory_back_beside_any_capture) {
    for (int round = 0; round < 2 * SIGHTS; round++) {
        use_pool_with(rig,
                      (cupool_pool_options){.flags = round % 2 ? CUPOOL_POOL_UNMARKED_STREAMS : 0});
        Scene scene = scene_begin(rig, (Sight)(round / 2), 4 * BYTES);
        OK(cupool_pool_trim(rig->pool, 0));
        CHECK(stats_of(rig->pool).reserved_bytes <= BYTES);
        scene_end(rig, scene);
    }
}

/* The first round is the one that cupool cannot see coming. */
GPU_TEST(spoiling, a_shortage_finds_memory_or_fails_beside_any_capture) {
    CUdeviceptr ballast = leave_room(GIB);
    for (int round = 0; round < 2 * SIGHTS; round++) {
        use_pool_with(rig,
                      (cupool_pool_options){.flags = round % 2 ? 0 : CUPOOL_POOL_UNMARKED_STREAMS});
        Scene scene = scene_begin(rig, (Sight)(round / 2), 600 * MIB);
        cupool_ptr ptr;
        FAILS(cupool_alloc(rig->pool, 2 * GIB, rig->b, &ptr), OUT_OF_MEMORY, "no room");
        OK(cupool_free(raw_on(rig, rig->b, 600 * MIB), 0));
        scene_end(rig, scene);
    }
    drop_ballast(ballast);
}

GPU_TEST(spoiling, a_pause_refuses_a_capture_that_it_can_ask_about_and_spares_any_other) {
    use_expandable_pool(rig);
    for (Sight sight = 0; sight < SIGHTS; sight++) {
        Scene scene = scene_begin(rig, sight, BYTES);
        if (sight >= ON_OWNED)
            FAILS(cupool_pool_pause(rig->pool, 0), CAPTURE, "capturing");
        else
            OK(cupool_pool_pause(rig->pool, 0));
        OK(cupool_pool_resume(rig->pool));
        scene_end(rig, scene);
    }
}

GPU_TEST(spoiling, a_copy_from_a_borrowed_stream_spares_each_capture_that_cupool_knows_of) {
    for (Sight sight = 0; sight < SIGHTS; sight++) {
        cupool_announcement announcement = 0;
        if (sight < NAMED)
            OK(cupool_device_announce_capture(rig->device, &announcement));
        Scene scene = scene_begin(rig, sight, BYTES);
        CHECK(has_bytes(scene.older, 5, 4096, rig->b));
        scene_end(rig, scene);
        OK(cupool_release(announcement));
    }
}

static CUstream about_to_capture;

static void begin_on_a(void) {
    capture_begin(about_to_capture);
}

GPU_TEST(spoiling, a_capture_that_begins_just_as_a_trim_turns_to_its_stream_stays_valid) {
    need_simulator();
    about_to_capture = native_of(rig->a);
    OK(cupool_free(raw_on(rig, rig->a, BYTES), 0));
    cu.sim->before("cuEventRecord", begin_on_a);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).reserved_bytes, 0);
    NATIVE(cuGraphDestroy(capture_end(about_to_capture, 0)));
}

/* ---- Growing, which records an event after the whole context ---- */

static void grow_past_an_export(const Rig *rig) {
    cupool_ptr ptr = raw_on(rig, rig->b, BYTES);
    OK(cupool_pointer_mark_exported(ptr));
    OK(cupool_free(ptr, 0));
    OK(cupool_free(raw_on(rig, rig->b, 4 * BYTES), 0));
    OK(cupool_stream_synchronize(rig->b));
}

GPU_TEST(spoiling, growth_spares_an_announced_capture_and_goes_on_asking_after_it) {
    need_context_events(rig);
    cupool_announcement announcement;
    cupool_announcement shared;
    OK(cupool_device_announce_capture(rig->device, &announcement));
    OK(cupool_share(announcement, &shared));
    OK(cupool_release(announcement));
    for (Sight sight = 0; sight < SIGHTS; sight++) {
        Scene scene = scene_begin(rig, sight, BYTES);
        grow_past_an_export(rig);
        scene_end(rig, scene);
    }
    OK(cupool_release(shared));
    grow_past_an_export(rig);
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
}

static void *announce(void *rig) {
    static cupool_announcement announcement;
    OK(cupool_device_announce_capture(((Rig *)rig)->device, &announcement));
    return &announcement;
}

GPU_TEST(spoiling, growth_spares_a_named_capture_that_outlasts_another_threads_announcement) {
    pthread_t thread;
    void *announcement;
    CHECK(!pthread_create(&thread, NULL, announce, rig));
    CHECK(!pthread_join(thread, &announcement));
    Scene scene = scene_begin(rig, NAMED, BYTES);
    OK(cupool_release(*(cupool_announcement *)announcement));
    grow_past_an_export(rig);
    scene_end(rig, scene);
}

static void grow_after_one_capture(Rig *rig, Sight first) {
    for (int round = 0; round < 2; round++) {
        Scene scene = scene_begin(rig, round ? UNKNOWN_STREAM : first, BYTES);
        grow_past_an_export(rig);
        scene_end(rig, scene);
    }
}

GPU_TEST(spoiling, growth_spares_a_capture_that_a_call_has_named_and_all_later_ones) {
    grow_after_one_capture(rig, NAMED);
}

GPU_TEST(spoiling, growth_spares_a_capture_on_an_owned_stream_and_all_later_ones) {
    grow_after_one_capture(rig, ON_OWNED);
}

GPU_TEST(spoiling, growth_spares_a_capture_on_a_blocking_stream_and_all_later_ones) {
    grow_after_one_capture(rig, ON_BLOCKING);
}

GPU_TEST(spoiling, a_trim_can_wait_on_a_device_with_no_byte_left) {
    need_simulator();
    Scene scene = scene_begin(rig, UNKNOWN_STREAM, 4 * BYTES);
    cu.sim->fail("cuMemAlloc", 0, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cupool_pool_trim(rig->pool, 0));
    CHECK(stats_of(rig->pool).reserved_bytes <= BYTES);
    scene_end(rig, scene);
}
