#include "contenders.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

cupool_device device;
cupool_stream stream;
CUstream native_stream;
static void *context;
static cupool_pool pool;
static CUmemoryPool native_pool;

_Noreturn void contenders_fail(void) {
    (void)fprintf(stderr, "%s\n", cupool_last_error());
    exit(1);
}

_Noreturn void contenders_fail_driver(CUresult result) {
    (void)fprintf(stderr, "the driver gave error %d\n", result);
    exit(1);
}

void contenders_start(void) {
    must(cupool_device_open(0, &device));
    must(cupool_device_get_native(device, &context));
    must(cupool_stream_create(device, CUPOOL_STREAM_NON_BLOCKING, &stream));
    must(cupool_stream_get_native(stream, (void **)&native_stream));
    must_drive(native_start() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED);
    contenders_enter_context();
}

void contenders_enter_context(void) {
    must_drive(cu.cuCtxSetCurrent(context));
}

void contenders_synchronize(void) {
    must_drive(cu.cuStreamSynchronize(native_stream));
}

const Torch *contender_load_torch(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    const Torch *(*get)(void *) = NULL;
    if (library)
        *(void **)&get = dlsym(library, "torch_contender");
    if (!get) {
        (void)fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return get(native_stream);
}

static uint64_t native_peak(void) {
    uint64_t bytes = 0;
    must_drive(cu.cuMemPoolGetAttribute(native_pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes));
    return bytes;
}

/* ---- The driver's pool ---- */

static void driver_open(void) {
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    uint64_t keep_all = UINT64_MAX;
    must_drive(cu.cuMemPoolCreate(&native_pool, &props));
    must_drive(cu.cuMemPoolSetAttribute(native_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
}

/* The driver may corrupt its own lists if a pool is destroyed while the GPU has any work. */
static void driver_close(void) {
    must_drive(cu.cuCtxSynchronize());
    must_drive(cu.cuMemPoolDestroy(native_pool));
}

DEFINE_REPLAY(driver_replay,
              must_drive(cu.cuMemAllocFromPoolAsync((CUdeviceptr *)slot, step->bytes, native_pool,
                                                    native_stream)),
              must_drive(cu.cuMemFreeAsync(*slot, native_stream)))

const Contender driver_pool = {"driver pool", driver_open, driver_replay, native_peak,
                               driver_close};

/* ---- cupool ---- */

static void open_with(uint32_t flags) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = flags};
    must(cupool_pool_create(device, &options, &pool));
    must(cupool_pool_get_native(pool, (void **)&native_pool));
}

static void cached_open(void) {
    open_with(0);
}

static void direct_open(void) {
    open_with(CUPOOL_POOL_DIRECT);
}

static void expandable_open(void) {
    open_with(CUPOOL_POOL_EXPANDABLE);
}

static void shareable_open(void) {
    open_with(CUPOOL_POOL_EXPANDABLE | CUPOOL_POOL_SHAREABLE);
}

static uint64_t pool_peak(void) {
    cupool_pool_stats stats = {.struct_size = sizeof stats};
    must(cupool_pool_get_stats(pool, &stats));
    return stats.peak_reserved_bytes;
}

static void pool_close(void) {
    must(cupool_pool_trim(pool, 0));
    must(cupool_release(pool));
}

DEFINE_REPLAY(raw_replay, must(cupool_alloc(pool, step->bytes, stream, slot)),
              must(cupool_free(*slot, 0)))
DEFINE_REPLAY(named_replay, must(cupool_alloc(pool, step->bytes, stream, slot)),
              must(cupool_free(*slot, stream)))
DEFINE_REPLAY(buffer_replay, must(cupool_buffer_alloc(pool, step->bytes, stream, slot)),
              must(cupool_release(*slot)))

const Contender raw = {"cupool", cached_open, raw_replay, native_peak, pool_close};
const Contender named = {"cupool, stream named", cached_open, named_replay, native_peak,
                         pool_close};
const Contender buffers = {"cupool buffers", cached_open, buffer_replay, native_peak, pool_close};
const Contender direct = {"cupool direct", direct_open, named_replay, native_peak, pool_close};
const Contender expandable = {"cupool expandable", expandable_open, raw_replay, pool_peak,
                              pool_close};
const Contender shareable = {"cupool shareable", shareable_open, raw_replay, pool_peak, pool_close};

/* ---- Pinned memory ---- */

static void nothing(void) {
}

static void pinned_open(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .memory = CUPOOL_MEMORY_PINNED};
    must(cupool_pool_create(device, &options, &pool));
}

DEFINE_REPLAY(driver_pinned_replay, must_drive(cu.cuMemHostAlloc((void **)slot, step->bytes, 0)),
              must_drive(cu.cuMemFreeHost((void *)(uintptr_t)*slot)))

const Contender driver_pinned = {"driver", nothing, driver_pinned_replay, NULL, nothing};
const Contender pinned = {"cupool", pinned_open, raw_replay, pool_peak, pool_close};
