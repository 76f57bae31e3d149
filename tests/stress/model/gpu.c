/* The model's own driver calls, and its kernels. */
#include "model.h"

#include <stdatomic.h>

static const char code[] = {
#include "kernels.inc"
};

/* Where a kernel puts the serial of a block that it finds wrong. */
static _Atomic uint32_t simulated_report, *report = &simulated_report;

/* A real context is slow to make, so the primary one and its module serve every program. */
static CUcontext lasting_context;
static CUmodule lasting_module;

static _Thread_local CUstreamCaptureMode mode_before;

bool gpu_start(void) {
    if (!native_start()) {
        cu.cuInit = NULL;
        return false;
    }
    if (cu.sim)
        return true;
    Device first = {0};
    void *memory;
    CHECK(!cu.cuDevicePrimaryCtxRetain(&first.context, 0));
    NATIVE(&first, cuMemHostAlloc(&memory, sizeof *report,
                                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    NATIVE(&first, cuModuleLoadData(&lasting_module, code));
    lasting_context = first.context;
    report = memory;
    *report = 0;
    return true;
}

void gpu_load_kernels(Device *device) {
    CUmodule module = lasting_module;
    if (device->context != lasting_context)
        NATIVE(device, cuModuleLoadData(&module, code));
    NATIVE(device, cuModuleGetFunction(&device->paint_or_check, module, "paint_or_check"));
    NATIVE(device, cuModuleGetFunction(&device->dawdle, module, "dawdle"));
}

/* Relaxed, so as to spoil no capture. Calls to cupool are made in the strictest mode. */
void gpu_enter(const Device *device) {
    mode_before = CU_STREAM_CAPTURE_MODE_RELAXED;
    CHECK(!cu.cuCtxPushCurrent(device->context));
    CHECK(!cu.cuThreadExchangeStreamCaptureMode(&mode_before));
}

void gpu_leave(CUresult result, const char *call, const char *file, int line) {
    const char *name = NULL;
    CUcontext popped;
    if (result) {
        cu.cuGetErrorName(result, &name);
        fail(file, line, "%s gave %d, %s", call, result, name ? name : "an unknown error");
    }
    CHECK(!cu.cuThreadExchangeStreamCaptureMode(&mode_before));
    CHECK(!cu.cuCtxPopCurrent(&popped));
}

void gpu_launch(const Device *device, CUstream on, cupool_ptr ptr, Run run, uint32_t serial) {
    uint64_t at = ptr + run.offset;
    uint64_t to = serial ? (uintptr_t)report : 0;
    unsigned blocks = (unsigned)lesser(run.bytes / 4096 + 1, 256);
    void *parameters[] = {
        &at, &run.bytes, &run.pattern.first, &run.pattern.step, &run.pattern.phase, &serial, &to};
    NATIVE(device, cuLaunchKernel(device->paint_or_check, blocks, 1, 1, 256, 1, 1, 0, on,
                                  parameters, NULL));
}

void gpu_heed_checks(void) {
    uint32_t serial = atomic_load_explicit(report, memory_order_relaxed);
    if (serial)
        FAIL("a kernel found the wrong bytes in block %" PRIu32, serial);
}

void stream_dawdle(const Stream *stream) {
    uint64_t cycles = size_within(21);
    void *parameters[] = {&cycles};
    for (uint64_t count = cu.sim ? size_within(4) : 1; count; count--)
        NATIVE(stream->device, cuLaunchKernel(stream->device->dawdle, 1, 1, 1, 1, 1, 1, 0,
                                              stream->native, parameters, NULL));
}

void act_dawdle(void) {
    const Handle *handle = stream_pick(NULL);
    if (handle && handle->stream->native)
        stream_dawdle(handle->stream);
}
