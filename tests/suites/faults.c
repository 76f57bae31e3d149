/* The driver failing at any call. */
#include "rig.h"

/* A call that fails says why, and works when it is made again. */
#define RETRY(call)                                                                                \
    do {                                                                                           \
        if ((call) != CUPOOL_OK) {                                                                 \
            cr_assert_eq(cupool_last_driver_error(), CUDA_ERROR_UNKNOWN, "%s",                     \
                         cupool_last_error());                                                     \
            OK(call);                                                                              \
        }                                                                                          \
    } while (0)

static void scenario(void) {
    Rig rig = {0};
    cupool_buffer buffer;
    cupool_ptr ptr;
    cupool_event event;
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    uint32_t word = 0;
    RETRY(cupool_device_open(0, &rig.device));
    RETRY(cupool_pool_create(rig.device, NULL, &rig.pool));
    RETRY(cupool_stream_create(rig.device, CUPOOL_STREAM_NON_BLOCKING, &rig.a));
    RETRY(cupool_device_default_stream(rig.device, &rig.b));
    RETRY(cupool_event_create(rig.device, 0, &event));
    RETRY(cupool_buffer_alloc(rig.pool, 64, rig.a, &buffer));
    RETRY(cupool_alloc(rig.pool, 3 * MIB, rig.b, &ptr));
    RETRY(cupool_fill(address_of(buffer), 77, 4, 64, rig.a, 0));
    RETRY(cupool_copy(ptr, address_of(buffer), 64, rig.b, 0));
    OK(cupool_release(buffer));
    RETRY(cupool_event_record(event, rig.b));
    RETRY(cupool_stream_wait_event(rig.a, event));
    RETRY(cupool_copy(HOST(&word), ptr, 4, rig.a, 0));
    EQUAL(word, 77);
    RETRY(cupool_free(ptr, rig.a));
    RETRY(cupool_stream_flush(rig.b));
    for (int i = 0; i < 2; i++)
        RETRY(cupool_pool_trim(rig.pool, 0));
    RETRY(cupool_pool_get_stats(rig.pool, &stats));
    CHECK(stats.alloc_count == 2 && !stats.live_bytes && !stats.queued_bytes &&
          !stats.reserved_bytes);
    OK(cupool_release(event));
    rig_release(&rig);
}

static void scenario_in_host_memory(void) {
    static uint32_t words[64];
    cupool_pool_options pinned = {.struct_size = sizeof pinned, .memory = CUPOOL_MEMORY_PINNED};
    cupool_pool_options spilling = {.struct_size = sizeof spilling,
                                    .limit_bytes = 300,
                                    .spill_bytes = MIB,
                                    .headroom_bytes = 1};
    Rig rig = {0};
    cupool_pool second;
    cupool_scope scope;
    cupool_buffer registered;
    cupool_ptr ptrs[3];
    uint32_t word = 0;
    RETRY(cupool_device_open(0, &rig.device));
    RETRY(cupool_pool_create(rig.device, &spilling, &rig.pool));
    RETRY(cupool_pool_create(rig.device, &pinned, &second));
    RETRY(cupool_stream_create(rig.device, CUPOOL_STREAM_NON_BLOCKING, &rig.a));
    RETRY(cupool_scope_create(rig.pool, rig.a, NULL, &scope));
    RETRY(cupool_buffer_register(HOST(words), sizeof words, rig.a, NULL, &registered));
    RETRY(cupool_scope_upload(scope, HOST((uint32_t[64]){77}), 256, &ptrs[0]));
    RETRY(cupool_scope_upload(scope, ptrs[0], 256, &ptrs[1]));
    RETRY(cupool_alloc(second, 256, rig.a, &ptrs[2]));
    RETRY(cupool_copy(ptrs[2], ptrs[1], 256, rig.a, 0));
    RETRY(cupool_copy(HOST(words), ptrs[2], 256, rig.a, 0));
    RETRY(cupool_copy(HOST(&word), HOST(words), 4, rig.a, 0));
    EQUAL(word, 77);
    OK(cupool_release(scope));
    OK(cupool_release(registered));
    OK(cupool_free(ptrs[2], 0));
    for (int i = 0; i < 4; i++)
        RETRY(cupool_pool_trim(i % 2 ? second : rig.pool, 0));
    OK(cupool_release(second));
    rig_release(&rig);
}

static void fail_each_call(Rig *rig, void (*run)(void)) {
    need_simulator();
    rig_release(rig);
    unsigned call = 0;
    for (bool past_the_end = false; !past_the_end; call++) {
        cu.sim->fail(NULL, call, CUDA_ERROR_UNKNOWN);
        run();
        past_the_end = cu.sim->cancel_failure();
    }
    CHECK(call > 50);
}

GPU_TEST(faults, each_driver_call_can_fail_and_nothing_leaks) {
    fail_each_call(rig, scenario);
}

GPU_TEST(faults, likewise_for_scopes_spills_and_pinned_memory) {
    fail_each_call(rig, scenario_in_host_memory);
}
