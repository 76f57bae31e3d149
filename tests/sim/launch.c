/* Kernels and host functions. The simulator runs no GPU code: it knows the tests' kernels by name.
 */
#include "sim.h"

#include <string.h>

/* With this many to come on a stream, the caller waits. */
#define MAX_CALLS 56

static Op count_wrong(void **parameters) {
    return (Op){.kind = OP_COUNT,
                .src = *(uint64_t *)parameters[0],
                .bytes = *(uint64_t *)parameters[1],
                .value = *(uint32_t *)parameters[2],
                .dst = *(uint64_t *)parameters[3]};
}

static Op paint_or_check(void **parameters) {
    return (Op){.kind = OP_PATTERN,
                .src = *(uint64_t *)parameters[0],
                .bytes = *(uint64_t *)parameters[1],
                .pattern = {*(uint32_t *)parameters[2], *(uint32_t *)parameters[3],
                            *(uint32_t *)parameters[4]},
                .value = *(uint32_t *)parameters[5],
                .dst = *(uint64_t *)parameters[6]};
}

static Op dawdle(void **parameters) {
    (void)parameters;
    return (Op){.kind = OP_NOTHING};
}

/* Any other kernel is the last, which takes no parameters and faults. */
static struct CUfunctionObject {
    const char *name;
    Op (*read)(void **parameters);
} kernels[] = {
    {"count_wrong", count_wrong}, {"paint_or_check", paint_or_check}, {"dawdle", dawdle}, {0}};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    if (!strstr((const char *)module, name))
        return CUDA_ERROR_INVALID_VALUE;
    *function = kernels;
    while ((*function)->name && strcmp((*function)->name, name) != 0)
        ++*function;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream handle, void **parameters, void **extra) {
    ENTER();
    if (!function || grid_x * grid_y * grid_z * block_x * block_y * block_z == 0 || shared ||
        !function->read != !parameters || extra)
        return CUDA_ERROR_INVALID_VALUE;
    Op op = parameters ? function->read(parameters) : (Op){.kind = OP_FAULT};
    op.is_kernel = true;
    if (op.kind != OP_NOTHING && !allocation_around(op.src))
        op.kind = OP_FAULT;
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (is_virtual_address(op.src) && !stream->capture &&
        !virtual_is_usable(op.src, op.bytes, stream->context->ordinal))
        op.kind = OP_FAULT;
    return stream_submit(stream, op, true);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument) {
    ENTER();
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    while (stream->queue->calls >= MAX_CALLS)
        TRY(point_wait((Point){stream->queue, stream->queue->done + 1}));
    return stream_submit(stream, (Op){.kind = OP_CALL, .function = function, .argument = argument},
                         true);
}
