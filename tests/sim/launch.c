/* Kernels and host functions. The simulator runs no GPU code: it knows the tests' kernels by name.
 */
#include "sim.h"

#include <string.h>

/* With this many to come on a stream, the caller waits. */
#define MOST_CALLS 56

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    if (!strstr((const char *)module, name))
        return CUDA_ERROR_INVALID_VALUE;
    *function = (CUfunction)(uintptr_t)(strcmp(name, "count_wrong") == 0 ? OP_COUNT : OP_FAULT);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream handle, void **parameters, void **extra) {
    ENTER();
    Op op = {.kind = (OpKind)(uintptr_t)function};
    if (!function || grid_x * grid_y * grid_z * block_x * block_y * block_z == 0 || shared ||
        (op.kind == OP_COUNT) != (parameters != NULL) || extra)
        return CUDA_ERROR_INVALID_VALUE;
    if (parameters) {
        op.src = *(uint64_t *)parameters[0];
        op.bytes = *(uint64_t *)parameters[1];
        op.value = *(uint32_t *)parameters[2];
        op.dst = *(uint64_t *)parameters[3];
        if (!allocation_around(op.src))
            op.kind = OP_FAULT;
    }
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    return stream_submit(stream, op, true);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    while (stream->queue->calls >= MOST_CALLS)
        TRY(point_wait((Point){stream->queue, stream->queue->done + 1}));
    return stream_submit(stream, (Op){.kind = OP_CALL, .function = function, .argument = argument},
                         true);
}
