/* The driver failing at any call. */
#include "rig.h"

/* A call that fails says why, and works when it is made again. */
#define RETRY(call)                                                                                \
    do {                                                                                           \
        if ((call) != CUPOOL_OK) {                                                                 \
            CHECK(cupool_last_driver_error() == CUDA_ERROR_UNKNOWN);                               \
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

GPU_TEST(faults, each_driver_call_can_fail_and_nothing_leaks) {
    need_simulator();
    rig_release(rig);
    unsigned call = 0;
    for (bool past_the_end = false; !past_the_end; call++) {
        cu.sim->fail(NULL, call, CUDA_ERROR_UNKNOWN);
        scenario();
        past_the_end = cu.sim->cancel_failure();
    }
    CHECK(call > 50);
}
