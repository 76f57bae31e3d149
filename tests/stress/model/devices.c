/* Devices, and the check that a program leaves nothing behind on them. */
#include "model.h"

#include <unistd.h>

/* A real driver reports a graph's death from a thread of its own, a little later. */
#define MAX_CLEANUPS 500

cupool_device device_open(const Device *device) {
    cupool_device handle;
    if (device->lost || device->kind < CONTEXT_RETAINED ||
        (device->kind == CONTEXT_RETAINED && one_in(2)))
        OK(cupool_device_open, device->ordinal, &handle);
    else
        OK(cupool_device_wrap, device->context, CUPOOL_BORROWED, &handle);
    return handle;
}

static void make_context(Device *device) {
    CUcontext popped;
    if (device->kind == CONTEXT_RETAINED)
        CHECK(!cu.cuDevicePrimaryCtxRetain(&device->context, device->ordinal));
    else if (device->kind > CONTEXT_RETAINED)
        CHECK(!cu.cuCtxCreate(&device->context, 0, device->ordinal) &&
              !cu.cuCtxPopCurrent(&popped));
}

static void start(int32_t ordinal, ContextKind kind) {
    Device *device = &model.devices[model.device_count++];
    *device = (Device){.ordinal = ordinal, .kind = kind};
    make_context(device);
    cupool_device handle;
    void *context;
    if (kind == CONTEXT_OWNED)
        OK(cupool_device_wrap, device->context, CUPOOL_OWNED, &handle);
    else
        handle = device_open(device);
    OK(cupool_device_get_native, handle, &context);
    CHECK(kind == CONTEXT_OPENED ? context != NULL : context == device->context);
    device->context = context;
    OK(cupool_event_create, handle, 0, &device->anchor);
    device->standard = stream_new(device, STREAM_DEFAULT, context ? CU_STREAM_LEGACY : NULL, true);
    if (context) {
        gpu_load_kernels(device);
        CUstream aside;
        NATIVE(device, cuStreamCreate(&aside, CU_STREAM_NON_BLOCKING));
        device->aside = stream_new(device, STREAM_OWNED, aside, false);
        NATIVE(device, cuStreamCreate(&aside, CU_STREAM_NON_BLOCKING));
        device->unseen = stream_new(device, STREAM_OWNED, aside, false);
    }
    handle_add(DEVICE, handle, device);
    let_go(0);
}

void devices_start(void) {
    int32_t gpus = 0;
    if (cu.cuInit)
        OK(cupool_device_count, &gpus);
    start(CUPOOL_HOST, CONTEXT_NONE);
    uint64_t most = one_in(32) ? 0 : cu.sim ? 1 + below(2) : 1;
    gpus = (int32_t)lesser((uint64_t)gpus, model.crowd.room ? 1 : most);
    if (!gpus)
        model.crowd = (Crowd){0};
    for (int32_t ordinal = 0; ordinal < gpus; ordinal++)
        start(ordinal, CONTEXT_OPENED + below(cu.sim || one_in(16) ? 4 : 2));
    if (gpus && cu.sim && one_in(4))
        start(0, CONTEXT_BORROWED + below(2));
}

void act_open_device(void) {
    Device *device = &model.devices[one_in(2) ? model.device_count - 1 : below(model.device_count)];
    if (has_room(DEVICE))
        handle_add(DEVICE, device_open(device), device);
}

void act_ask_device(void) {
    const Handle *handle = handle_to(DEVICE, NULL);
    cupool_device_info info = {.struct_size = sizeof info};
    uint64_t free_bytes;
    uint64_t total_bytes;
    cupool_device refused;
    if (!handle)
        return;
    const Device *device = handle->device;
    OK(cupool_device_get_info, handle->value, &info);
    CHECK(info.ordinal == device->ordinal && info.alignment == 512);
    OK(cupool_device_get_memory, handle->value, &free_bytes, &total_bytes);
    CHECK(free_bytes <= total_bytes && total_bytes);
    if (device->context && device->kind != CONTEXT_BORROWED)
        REFUSED(OWNERSHIP, cupool_device_wrap, device->context, CUPOOL_OWNED, &refused);
}

/* ---- The end ---- */

static void wait_for_the_gpus(void) {
    for (Device *device = model.devices + 1; device < model.devices + model.device_count; device++)
        if (!device->lost)
            NATIVE(device, cuCtxSynchronize());
}

/* Ends a context while cupool still has its objects. */
void devices_lose_one(void) {
    Device *device = &model.devices[below(model.device_count)];
    cupool_ptr ptr;
    if (!cu.sim || (device->kind != CONTEXT_BORROWED && device->kind != CONTEXT_RETAINED))
        return;
    while (model.graphs.count)
        graph_destroy(model.graphs.items[0]);
    foreign_free_all();
    wait_for_the_gpus();
    EACH (Stream, stream, model.streams)
        moment_passed(moment_now(stream));
    SAY("device %" PRId32 " loses its context", device->ordinal);
    CHECK(device->kind == CONTEXT_BORROWED ? !cu.cuCtxDestroy(device->context)
                                           : !cu.cuDevicePrimaryCtxReset(device->ordinal));
    device->lost = true;
    const Handle *pool = pool_pick(device);
    const Handle *stream = stream_pick(device);
    if (pool && stream && one_in(2))
        REFUSED(DEVICE_LOST, cupool_alloc, pool->value, 1, stream->value, &ptr);
    let_go(0);
}

/* What was left on a borrowed stream comes back only through a trim. */
static void trim(const Device *device) {
    cupool_pool pool;
    cupool_device handle = device_open(device);
    OK(cupool_device_default_pool, handle, &pool);
    OK(cupool_pool_trim, pool, 0);
    OK(cupool_release, pool);
    OK(cupool_release, handle);
}

static bool is_unkept(const void *promise, const void *unused) {
    (void)unused;
    return !((const Promise *)promise)->kept;
}

static void finish_closed_devices(void) {
    cupool_device host = device_open(model.devices);
    OK(cupool_release, host);
}

static void finish_work(void) {
    Device *end = model.devices + model.device_count;
    for (int tries = 0; tries < (cu.sim ? 1 : MAX_CLEANUPS); tries++) {
        wait_for_the_gpus();
        if (!cu.sim && model.had_graphs)
            usleep(10000);
        for (Device *device = model.devices; device < end; device++)
            trim(device);
        finish_closed_devices();
        if (!set_pick(&model.promises, is_unkept, NULL))
            return;
    }
    const Promise *promise = set_pick(&model.promises, is_unkept, NULL);
    FAIL("the release callback of %#" PRIx64 " never ran", promise->ptr);
}

/* A context takes its streams, events and plain memory with it, so this looks before and after. */
static void check_driver_has_only(unsigned contexts) {
    static const char expected[] = "context context context ";
    const char *alive = cu.sim ? cu.sim->leaks() : NULL;
    if (alive && strcmp(alive, expected + (3 - contexts) * strlen("context ")) != 0)
        FAIL("with %u contexts of the model's own, the driver still has: %s", contexts, alive);
}

void devices_end(void) {
    Device *end = model.devices + model.device_count;
    streams_destroy_borrowed();
    finish_work();
    foreign_free_all();
    streams_end();
    /* A real driver cannot safely destroy a pool sooner. */
    wait_for_the_gpus();
    pools_end();
    unsigned contexts = 0;
    for (Device *device = model.devices; device < end; device++) {
        if (device->context && !device->lost) {
            NATIVE(device, cuStreamSynchronize(device->aside->native));
            NATIVE(device, cuStreamDestroy(device->aside->native));
            NATIVE(device, cuStreamDestroy(device->unseen->native));
        }
        OK(cupool_release, device->anchor);
        contexts +=
            device->kind == CONTEXT_RETAINED || (device->kind == CONTEXT_BORROWED && !device->lost);
    }
    finish_closed_devices();
    check_driver_has_only(contexts);
    for (Device *device = model.devices; device < end; device++) {
        if (device->kind == CONTEXT_RETAINED)
            CHECK(!cu.cuDevicePrimaryCtxRelease(device->ordinal));
        else if (device->kind == CONTEXT_BORROWED && !device->lost)
            CHECK(!cu.cuCtxDestroy(device->context));
    }
    check_driver_has_only(0);
}
