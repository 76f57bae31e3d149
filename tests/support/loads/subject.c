#include "subject.h"

#include <stdio.h>
#include <stdlib.h>

#define PAINTED_BYTES 4096
/* Of an H100 or an H200. */
#define CYCLES_PER_US 1980

static const char kernels[] = {
#include "kernels.inc"
};

static _Noreturn void fail(const char *what, const char *why) {
    (void)fprintf(stderr, "%s: %s\n", what, why);
    abort();
}

void subject_require(CUresult result, const char *call) {
    const char *name = "an unknown error";
    if (!result)
        return;
    cu.cuGetErrorName(result, &name);
    fail(call, name);
}

static void require(cupool_status status) {
    if (status)
        fail("a load failed", cupool_last_error());
}

Subject subject_start(cupool_device device) {
    Subject subject = {.device = device, .painted_bytes = PAINTED_BYTES};
    CUmodule module;
    DRIVE(cuModuleLoadData(&module, kernels));
    DRIVE(cuModuleGetFunction(&subject.paint_or_check, module, "paint_or_check"));
    DRIVE(cuModuleGetFunction(&subject.dawdle, module, "dawdle"));
    DRIVE(cuMemAlloc(&subject.report, sizeof(uint32_t)));
    DRIVE(cuMemsetD32Async(subject.report, 0, 1, CU_STREAM_LEGACY));
    DRIVE(cuCtxSynchronize());
    return subject;
}

void subject_stop(Subject *subject) {
    DRIVE(cuMemFree(subject->report));
}

void subject_open(Subject *subject, SubjectKind kind) {
    subject->kind = kind;
    if (kind != BARE_DRIVER) {
        cupool_pool_options options = {.struct_size = sizeof options,
                                       .flags = kind == EXPANDABLE ? CUPOOL_POOL_EXPANDABLE : 0};
        require(cupool_pool_create(subject->device, &options, &subject->pool));
        return;
    }
    CUmemPoolProps props = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    uint64_t keep_all = UINT64_MAX;
    DRIVE(cuMemPoolCreate(&subject->native, &props));
    DRIVE(cuMemPoolSetAttribute(subject->native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
}

bool subject_found_all_right(const Subject *subject) {
    uint32_t wrong = 0;
    DRIVE(cuCtxSynchronize());
    DRIVE(cuMemcpyAsync((uintptr_t)&wrong, subject->report, sizeof wrong, CU_STREAM_LEGACY));
    DRIVE(cuCtxSynchronize());
    return !wrong;
}

void subject_close(Subject *subject) {
    if (!subject_found_all_right(subject))
        fail("a load failed", "a kernel found the wrong bytes in a block");
    if (subject->kind != BARE_DRIVER) {
        require(cupool_pool_trim(subject->pool, 0));
        require(cupool_release(subject->pool));
    } else {
        DRIVE(cuMemPoolTrimTo(subject->native, 0));
        DRIVE(cuMemPoolDestroy(subject->native));
    }
}

uint64_t subject_peak_reserved(const Subject *subject) {
    if (subject->kind != BARE_DRIVER) {
        cupool_pool_stats stats = {.struct_size = sizeof stats};
        require(cupool_pool_get_stats(subject->pool, &stats));
        return stats.peak_reserved_bytes;
    }
    uint64_t bytes;
    DRIVE(cuMemPoolGetAttribute(subject->native, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes));
    return bytes;
}

/* ---- Lanes ---- */

Lane lane_open(const Subject *subject, bool borrowed) {
    Lane lane = {0};
    if (subject->kind != BARE_DRIVER && !borrowed) {
        require(cupool_stream_create(subject->device, CUPOOL_STREAM_NON_BLOCKING, &lane.handle));
        require(cupool_stream_get_native(lane.handle, (void **)&lane.native));
        return lane;
    }
    DRIVE(cuStreamCreate(&lane.native, CU_STREAM_NON_BLOCKING));
    if (subject->kind != BARE_DRIVER)
        require(cupool_stream_wrap(subject->device, lane.native, CUPOOL_BORROWED, 0, &lane.handle));
    return lane;
}

void lane_close(Lane lane, bool borrowed) {
    require(cupool_release(lane.handle));
    if (borrowed || !lane.handle)
        DRIVE(cuStreamDestroy(lane.native));
}

void lane_wait(Lane lane) {
    DRIVE(cuStreamSynchronize(lane.native));
}

void lane_synchronize(Lane lane) {
    if (lane.handle)
        require(cupool_stream_synchronize(lane.handle));
    else
        lane_wait(lane);
}

void lane_follow(Lane follower, Lane leader, CUevent event) {
    DRIVE(cuEventRecord(event, leader.native));
    DRIVE(cuStreamWaitEvent(follower.native, event, 0));
}

/* ---- Blocks ---- */

uint64_t subject_try_alloc(const Subject *subject, uint64_t bytes, Lane lane) {
    if (subject->kind != BARE_DRIVER) {
        cupool_ptr ptr;
        cupool_status status = cupool_alloc(subject->pool, bytes, lane.handle, &ptr);
        require(status == CUPOOL_ERROR_OUT_OF_MEMORY ? CUPOOL_OK : status);
        return ptr;
    }
    CUdeviceptr ptr;
    CUresult result = cu.cuMemAllocFromPoolAsync(&ptr, bytes, subject->native, lane.native);
    subject_require(result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result, "an allocation");
    return result ? 0 : ptr;
}

uint64_t subject_alloc(const Subject *subject, uint64_t bytes, Lane lane) {
    uint64_t ptr = subject_try_alloc(subject, bytes, lane);
    if (!ptr)
        fail("a load ran out of memory",
             subject->kind != BARE_DRIVER ? cupool_last_error() : "in the driver's pool");
    return ptr;
}

void subject_free(const Subject *subject, uint64_t ptr, Lane lane, bool named) {
    if (subject->kind != BARE_DRIVER)
        require(cupool_free(ptr, named ? lane.handle : 0));
    else
        DRIVE(cuMemFreeAsync(ptr, lane.native));
}

/* ---- Kernels ---- */

static void launch_pattern(const Subject *subject, uint64_t ptr, uint64_t bytes, uint32_t seed,
                           uint64_t report, Lane lane) {
    uint32_t step = 2654435761U;
    uint32_t phase = 0;
    uint32_t serial = 1;
    bytes = bytes < subject->painted_bytes ? bytes : subject->painted_bytes;
    unsigned blocks = bytes > PAINTED_BYTES ? 1024 : 4;
    void *parameters[] = {&ptr, &bytes, &seed, &step, &phase, &serial, &report};
    DRIVE(cuLaunchKernel(subject->paint_or_check, blocks, 1, 1, 256, 1, 1, 0, lane.native,
                         parameters, NULL));
}

void subject_paint(const Subject *subject, uint64_t ptr, uint64_t bytes, uint32_t seed, Lane lane) {
    launch_pattern(subject, ptr, bytes, seed, 0, lane);
}

void subject_check(const Subject *subject, uint64_t ptr, uint64_t bytes, uint32_t seed, Lane lane) {
    launch_pattern(subject, ptr, bytes, seed, subject->report, lane);
}

void subject_dawdle(const Subject *subject, uint64_t microseconds, Lane lane) {
    uint64_t cycles = microseconds * CYCLES_PER_US;
    void *parameters[] = {&cycles};
    DRIVE(cuLaunchKernel(subject->dawdle, 1, 1, 1, 1, 1, 1, 0, lane.native, parameters, NULL));
}

/* ---- The device ---- */

uint64_t free_on_device(void) {
    size_t bytes;
    size_t total;
    DRIVE(cuMemGetInfo(&bytes, &total));
    return bytes;
}

CUdeviceptr ballast_take(uint64_t room) {
    /* The driver rounds the ballast up to this, and takes a little more to map it. */
    const uint64_t slack = 4 << 20;
    CUdeviceptr ballast = 0;
    uint64_t bytes = free_on_device();
    if (bytes > room + slack)
        DRIVE(cuMemAlloc(&ballast, bytes - room - slack));
    return ballast;
}

void ballast_drop(CUdeviceptr ballast) {
    if (ballast)
        DRIVE(cuMemFree(ballast));
}
