/* Contexts: the thread's, the caller's own, and dead ones. */
#include "rig.h"

static CUcontext current(void) {
    CUcontext context;
    CHECK(cu.cuCtxGetCurrent(&context) == 0);
    return context;
}

static CUcontext new_context(void) {
    CUcontext context;
    CHECK(cu.cuCtxCreate(&context, 0, 0) == 0 && cu.cuCtxPopCurrent(&context) == 0);
    return context;
}

static Rig rig_in(CUcontext context, uint32_t ownership) {
    Rig rig = {0};
    OK(cupool_device_wrap(context, ownership, &rig.device));
    OK(cupool_pool_create(rig.device, NULL, &rig.pool));
    OK(cupool_stream_create(rig.device, 0, &rig.a));
    OK(cupool_device_default_stream(rig.device, &rig.b));
    return rig;
}

#define SAME(call)                                                                                 \
    do {                                                                                           \
        OK(call);                                                                                  \
        CHECK(current() == context);                                                               \
    } while (0)

static void call_everything(void *argument, int index) {
    CUcontext context = argument;
    CHECK(index == 0 && cu.cuCtxSetCurrent(context) == 0);
    cupool_handle h[12];
    cupool_ptr ptr;
    uint64_t numbers[2];
    uint32_t done;
    int32_t count;
    void *native;
    cupool_device_info device = {.struct_size = sizeof device};
    cupool_pool_info pool = {.struct_size = sizeof pool};
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    cupool_pointer_info pointer = {.struct_size = sizeof pointer};
    SAME(cupool_device_count(&count));
    SAME(cupool_device_open(0, &h[0]));
    SAME(cupool_device_get_info(h[0], &device));
    SAME(cupool_device_get_memory(h[0], &numbers[0], &numbers[1]));
    SAME(cupool_device_get_native(h[0], &native));
    SAME(cupool_device_wrap(native, CUPOOL_BORROWED, &h[1]));
    SAME(cupool_device_default_pool(h[0], &h[2]));
    SAME(cupool_pool_create(h[0], NULL, &h[3]));
    SAME(cupool_pool_configure(h[3], NULL));
    SAME(cupool_pool_get_info(h[3], &pool));
    SAME(cupool_pool_get_native(h[3], &native));
    SAME(cupool_pool_wrap(h[0], native, CUPOOL_BORROWED, NULL, &h[4]));
    SAME(cupool_device_default_stream(h[0], &h[5]));
    SAME(cupool_stream_create(h[0], 0, &h[6]));
    SAME(cupool_stream_get_native(h[6], &native));
    SAME(cupool_stream_wrap(h[0], native, CUPOOL_BORROWED, 0, &h[7]));
    SAME(cupool_event_create(h[0], 0, &h[8]));
    SAME(cupool_event_get_native(h[8], &native));
    SAME(cupool_event_wrap(h[0], native, CUPOOL_BORROWED, &h[9]));
    for (int i = 0; i < 8; i++) {
        cupool_pool from = h[3 + i / 4];
        cupool_stream stream = h[5 + i % 2];
        cupool_stream other = h[6 - i % 2];
        SAME(cupool_alloc(from, 64, stream, &ptr));
        SAME(cupool_fill(ptr, 7, 4, 64, stream, 0));
        SAME(cupool_pointer_mark_used(ptr, other));
        SAME(cupool_pointer_get_info(ptr, &pointer));
        SAME(cupool_pointer_get_pool(ptr, &h[10]));
        SAME(cupool_release(h[10]));
        SAME(cupool_event_record(h[8], stream));
        SAME(cupool_stream_wait_event(other, h[8]));
        SAME(cupool_copy(HOST(&done), ptr, 4, other, 0));
        EQUAL(done, 7);
        SAME(cupool_event_query(h[8], &done));
        SAME(cupool_event_synchronize(h[8]));
        SAME(cupool_buffer_wrap(ptr, 64, stream, CUPOOL_OWNED, &h[10]));
        SAME(cupool_buffer_view(h[10], 0, 1, &h[11]));
        SAME(cupool_buffer_mark_used(h[11], other));
        SAME(cupool_buffer_release_on(h[11], other));
        SAME(cupool_buffer_detach(h[10], &ptr));
        SAME(cupool_free(ptr, stream));
        SAME(cupool_buffer_alloc(from, 64, stream, &h[10]));
        SAME(cupool_release(h[10]));
        SAME(cupool_stream_flush(stream));
        SAME(cupool_stream_query(stream, &done));
        SAME(cupool_stream_synchronize(stream));
        SAME(cupool_pool_trim(from, 0));
        SAME(cupool_pool_reset_peaks(from));
        SAME(cupool_pool_get_stats(from, &stats));
        EQUAL(stats.live_bytes + stats.queued_bytes, 0);
    }
    for (int i = 9; i >= 0; i--)
        SAME(cupool_release(h[i]));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    cu.cuThreadExchangeStreamCaptureMode(&mode);
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

GPU_TEST(contexts, calls_work_under_any_current_context_and_leave_it) {
    rig_release(rig);
    CUcontext other = new_context();
    on_threads(1, call_everything, NULL);
    on_threads(1, call_everything, other);
    CHECK(cu.cuCtxDestroy(other) == 0);

    CUcontext primary;
    CHECK(cu.cuDevicePrimaryCtxRetain(&primary, 0) == 0);
    on_threads(1, call_everything, primary);
    cu.cuDevicePrimaryCtxRelease(0);
}

static void destroy_context(void *context, int index) {
    CHECK(index == 0 && cu.cuCtxDestroy(context) == 0);
}

GPU_TEST(contexts, a_thread_whose_context_has_died_can_use_another) {
    CUcontext context = new_context();
    Rig own = rig_in(context, CUPOOL_BORROWED);
    cupool_ptr orphan = raw_on(&own, own.a, MIB);
    CHECK(cu.cuCtxSetCurrent(context) == 0);
    on_threads(1, destroy_context, context);
    for (uint8_t i = 0; i < 2; i++) {
        cupool_ptr ptr = raw_on(rig, rig->a, 100);
        set_bytes(ptr, i, 100, rig->a);
        CHECK(has_bytes(ptr, i, 100, rig->a));
        SAME(cupool_free(ptr, rig->a));
    }
    SAME(cupool_free(orphan, 0));
    EQUAL(stats_of(own.pool).free_count, 1);
    rig_release(&own);
    CHECK(current() == context && cu.cuCtxSetCurrent(NULL) == 0);
    CHECK(!driver_knows(orphan));
}

/* A context that was busy goes at a later open. On a shared GPU, an idle one can seem busy. */
static void expect_destroyed(const Rig *rig, CUcontext context) {
    unsigned long long id;
    cupool_device again;
    for (int i = 0; i < 1000 && cu.cuCtxGetId(context, &id) == 0; i++) {
        OK(cupool_device_open(rig->ordinal, &again));
        OK(cupool_release(again));
    }
    CHECK(cu.cuCtxGetId(context, &id) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

GPU_TEST(contexts, an_owned_context_goes_with_its_last_block) {
    cupool_device again;
    cupool_stream stream;
    cupool_event event;
    unsigned long long id;
    void *primary;
    CUcontext context = new_context();
    Rig own = rig_in(context, CUPOOL_OWNED);
    FAILS(cupool_device_wrap(context, CUPOOL_OWNED, &again), OWNERSHIP, "already owns");
    OK(cupool_device_get_native(rig->device, &primary));
    FAILS(cupool_device_wrap(primary, CUPOOL_OWNED, &again), OWNERSHIP, "primary");
    FAILS(cupool_stream_wrap(own.device, native_of(rig->a), CUPOOL_BORROWED, 0, &stream),
          WRONG_DEVICE, "another context");
    OK(cupool_event_create(own.device, 0, &event));
    FAILS(cupool_event_record(event, rig->a), WRONG_DEVICE, "different devices");
    OK(cupool_release(event));

    cupool_ptr ptr = raw_on(&own, own.b, 100);
    set_bytes(ptr, 5, 100, own.b);
    CHECK(has_bytes(ptr, 5, 100, own.b));
    rig_release(&own);
    CHECK(cu.cuCtxGetId(context, &id) == 0);
    OK(cupool_free(ptr, 0));
    expect_destroyed(rig, context);
}

GPU_TEST(contexts, releasing_a_busy_owned_context_does_not_wait) {
    unsigned long long id;
    uint32_t *gate;
    CUcontext context = new_context();
    Rig own = rig_in(context, CUPOOL_OWNED);
    cupool_event last;
    OK(cupool_event_create(own.device, 0, &last));
    rig_release(&own);
    CHECK(cu.cuCtxPushCurrent(context) == 0 && cu.cuMemHostAlloc((void **)&gate, 4, 0) == 0);
    *gate = 0;
    CHECK(cu.cuStreamWaitValue32(CU_STREAM_LEGACY, HOST(gate), 1, CU_STREAM_WAIT_VALUE_GEQ) == 0);
    OK(cupool_release(last));
    *gate = 1;
    CHECK(cu.cuCtxSynchronize() == 0 && cu.cuCtxPopCurrent(&context) == 0);
    CHECK(cu.cuCtxGetId(context, &id) == 0);
    expect_destroyed(rig, context);
}

GPU_TEST(contexts, adopted_memory_that_died_with_its_context_claims_nothing) {
    CUdeviceptr foreign;
    cupool_buffer buffer;
    cupool_pointer_info info = {.struct_size = sizeof info};
    CUcontext context = new_context();
    Rig own = rig_in(context, CUPOOL_BORROWED);
    CHECK(cu.cuCtxPushCurrent(context) == 0 && cu.cuMemAlloc(&foreign, 256) == 0);
    OK(cupool_buffer_wrap(foreign, 256, own.a, CUPOOL_OWNED, &buffer));
    CHECK(cu.cuCtxDestroy(context) == 0);
    FAILS(cupool_pointer_get_info(foreign, &info), INVALID_POINTER, "not in a block");
    NATIVE(cuMemAlloc(&foreign, 4096));
    set_bytes(foreign, 1, 4096, rig->a);
    OK(cupool_release(buffer));
    rig_release(&own);
    CHECK(has_bytes(foreign, 1, 4096, rig->a));
    NATIVE(cuMemFree(foreign));
}

/* Leaves a rig with everything in flight, ends its context, and releases what is left. */
static void survive(Rig *rig, void (*end_context)(Rig *), CUresult code) {
    cupool_event event;
    cupool_ptr ptr;
    uint64_t live = stats_of(rig->pool).live_bytes;
    OK(cupool_event_create(rig->device, 0, &event));
    OK(cupool_event_record(event, rig->a));
    cupool_buffer buffer = buffer_on(rig, rig->a, 3 * MIB);
    cupool_ptr raws[] = {raw_on(rig, rig->b, 100), raw_on(rig, rig->a, 100),
                         raw_on(rig, rig->a, 100)};
    set_bytes(address_of(buffer), 1, 3 * MIB, rig->b);
    OK(cupool_free(raws[2], rig->b));
    OK(cupool_free(raw_on(rig, rig->a, 100), 0));
    end_context(rig);

    const char *words = code == CUDA_ERROR_ILLEGAL_ADDRESS ? "(700)" : "open the device again";
    OK(cupool_release(buffer));
    FAILS(cupool_alloc(rig->pool, 100, rig->a, &ptr), DEVICE_LOST, words);
    CHECK(cupool_last_driver_error() == code);
    FAILS(cupool_alloc(rig->pool, 100, rig->b, &ptr), DEVICE_LOST, words);
    FAILS(cupool_fill(raws[0], 0, 1, 1, rig->b, 0), DEVICE_LOST, words);
    FAILS(cupool_stream_synchronize(rig->a), DEVICE_LOST, words);
    FAILS(cupool_event_synchronize(event), DEVICE_LOST, words);
    FAILS(cupool_stream_create(rig->device, 0, &ptr), DEVICE_LOST, words);
    OK(cupool_free(raws[0], 0));
    OK(cupool_free(raws[1], rig->a));
    EQUAL(stats_of(rig->pool).live_bytes, live);
    OK(cupool_release(event));
    rig_release(rig);
    FAILS(cupool_free(raws[0], 0), INVALID_POINTER, "not in a block that cupool owns");
}

static void destroy_own(Rig *rig) {
    void *context;
    OK(cupool_device_get_native(rig->device, &context));
    destroy_context(context, 0);
}

GPU_TEST(contexts, a_borrowed_context_may_be_destroyed_first) {
    Rig own = rig_in(new_context(), CUPOOL_BORROWED);
    cupool_ptr ptr = raw_on(&own, own.a, 100 * MIB);
    survive(&own, destroy_own, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(driver_knows(ptr));
    OK(cupool_free(ptr, rig->a));
    OK(cupool_stream_synchronize(rig->a));
    CHECK(!driver_knows(ptr));
}

GPU_TEST(contexts, every_kind_of_pool_outlives_its_context) {
    const cupool_pool_options kinds[] = {{.memory = CUPOOL_MEMORY_PINNED},
                                         {.memory = CUPOOL_MEMORY_MANAGED},
                                         {.memory = CUPOOL_MEMORY_HOST},
                                         {.flags = CUPOOL_POOL_PLAIN},
                                         {.limit_bytes = 1, .spill_bytes = GIB}};
    cupool_ptr ptr = raw_on(rig, rig->a, 8 * MIB);
    for (uint32_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        Rig own = rig_in(new_context(), CUPOOL_BORROWED);
        use_pool_with(&own, kinds[i]);
        cupool_buffer buffer = buffer_on(&own, own.a, 8 * MIB);
        set_pattern(address_of(buffer), i, 8 * MIB, own.a);
        OK(cupool_release(buffer));
        survive(&own, destroy_own, CUDA_ERROR_CONTEXT_IS_DESTROYED);
        /* Staging memory was pinned in that context. */
        set_pattern(ptr, i, 8 * MIB, rig->a);
        CHECK(has_pattern(ptr, i, 8 * MIB, rig->a));
    }
    OK(cupool_free(ptr, 0));
}

GPU_TEST(contexts, a_dead_pools_addresses_may_become_anothers) {
    Rig own = rig_in(new_context(), CUPOOL_BORROWED);
    use_pool_with(&own, (cupool_pool_options){.flags = CUPOOL_POOL_PLAIN});
    cupool_buffer forgotten = buffer_on(&own, own.a, 8 * MIB);
    destroy_own(&own);
    use_pool_with(rig, (cupool_pool_options){.flags = CUPOOL_POOL_PLAIN | CUPOOL_POOL_DIRECT});
    cupool_ptr ptr = raw_on(rig, rig->a, 4 * MIB);
    CHECK(!cu.sim || ptr == address_of(forgotten));
    EQUAL(block_at(ptr).pool_id, info_of(rig->pool).id);
    OK(cupool_free(ptr, 0));
    OK(cupool_release(forgotten));
    rig_release(&own);
}

static void reset_and_reopen(Rig *rig) {
    Rig fresh = {0};
    CHECK(cu.cuDevicePrimaryCtxReset(rig->ordinal) == 0);
    OK(cupool_device_open(0, &fresh.device));
    OK(cupool_device_default_pool(fresh.device, &fresh.pool));
    OK(cupool_stream_create(fresh.device, 0, &fresh.a));
    cupool_ptr ptr = raw_on(&fresh, fresh.a, 100);
    set_bytes(ptr, 2, 100, fresh.a);
    CHECK(has_bytes(ptr, 2, 100, fresh.a));
    OK(cupool_free(ptr, 0));
    rig_release(&fresh);
}

GPU_TEST(contexts, after_a_reset_the_device_opens_afresh, ALONE("resets the context")) {
    survive(rig, reset_and_reopen, CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

/* The context is back under its old value, and only its id shows that it is another. */
static void reset_and_retain(Rig *rig) {
    CUcontext context;
    CHECK(cu.cuDevicePrimaryCtxReset(rig->ordinal) == 0 &&
          cu.cuDevicePrimaryCtxRetain(&context, rig->ordinal) == 0);
    cu.cuDevicePrimaryCtxRelease(rig->ordinal);
}

GPU_TEST(contexts, a_context_restarted_by_another_library_is_lost, ALONE("resets the context")) {
    survive(rig, reset_and_retain, CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static void fault(Rig *rig) {
    static const char code[] =
        ".version 7.0\n.target sm_50\n.address_size 64\n"
        ".visible .entry fault() { .reg .b64 %a; mov.u64 %a, 16; st.global.u64 [%a], %a; ret; }";
    CUmodule module;
    CUfunction function;
    CUstream stream = native_of(rig->b);
    NATIVE(cuModuleLoadData(&module, code));
    NATIVE(cuModuleGetFunction(&function, module, "fault"));
    NATIVE(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    CHECK(cu.cuStreamSynchronize(stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

GPU_TEST(contexts, after_a_sticky_error_release_succeeds_and_alloc_reports_it,
         ALONE("poisons the context")) {
    OK(cupool_release(rig->a));
    rig->a = borrow(rig, NULL, 0);
    use_pool_with(rig, (cupool_pool_options){.limit_bytes = 3 * MIB + 400, .spill_bytes = GIB});
    survive(rig, fault, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void count_call(void *calls, uint64_t bytes, uint32_t round) {
    (void)bytes;
    (void)round;
    ++*(int *)calls;
}

/* The first that cupool hears of the fault is an allocation that would otherwise spill. */
GPU_TEST(contexts, a_full_pool_reports_a_sticky_error_and_does_not_spill,
         ALONE("poisons the context")) {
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
    fault(rig);

    OK(cupool_release(buffers[1]));
    OK(cupool_release(buffers[2]));
    FAILS(cupool_alloc(rig->pool, 100, legacy, &ptr), DEVICE_LOST, "(700)");
    CHECK(cupool_last_driver_error() == CUDA_ERROR_ILLEGAL_ADDRESS && !calls);
    EQUAL(stats_of(rig->pool).spill_count, 1);
    OK(cupool_release(buffers[0]));
    OK(cupool_release(hook));
    OK(cupool_release(legacy));
}

GPU_TEST(contexts, a_graph_holds_no_block_once_its_context_is_gone_and_its_device_released,
         ALONE("destroys a context that has a graph")) {
    use_pool_with(rig, (cupool_pool_options){.memory = CUPOOL_MEMORY_PINNED});
    cupool_ptr ptr = raw_on(rig, rig->a, MIB);
    CUcontext context = new_context();
    Rig other = rig_in(context, CUPOOL_BORROWED);
    CUgraph graph;
    capture_begin(native_of(other.a));
    OK(cupool_pointer_mark_used(ptr, other.a));
    NATIVE(cuStreamEndCapture(native_of(other.a), &graph));
    OK(cupool_free(ptr, 0));
    OK(cupool_stream_synchronize(other.a));
    rig_release(&other);
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, MIB);
    NATIVE(cuCtxDestroy(context));
    OK(cupool_pool_trim(rig->pool, 0));
    EQUAL(stats_of(rig->pool).queued_bytes, 0);
    if (cu.sim)
        NATIVE(cuGraphDestroy(graph));
}
