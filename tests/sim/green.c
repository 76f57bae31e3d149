/* Green contexts, as far as their streams go: those belong to the primary context in all but name.
 */
#include "sim.h"

#include <stdlib.h>

struct CUgreenCtxObject {
    Context *primary;
};

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    ENTER();
    *resource = (CUdevResource){{(uint64_t)type}};
    return device_check(device);
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *parts, unsigned *count,
                                     const CUdevResource *whole, CUdevResource *rest,
                                     unsigned flags, unsigned least) {
    ENTER();
    *parts = *whole;
    *count = 1;
    return rest || flags || !least ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *out, CUdevResource *resources,
                                   unsigned count) {
    ENTER();
    *out = (CUdevResourceDesc)resources;
    return count == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGreenCtxCreate(CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device,
                          unsigned flags) {
    ENTER();
    Context *context;
    TRY(context_current(&context));
    if (!resources || flags != CU_GREEN_CTX_DEFAULT_STREAM || !context->primary ||
        context->ordinal != device)
        misuse("the simulator makes a green context only while its primary one is current");
    *out = sim_new(sizeof **out);
    (*out)->primary = context;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *out, CUgreenCtx green, unsigned flags, int priority) {
    ENTER();
    if (flags != CU_STREAM_NON_BLOCKING || priority)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(stream_create(green->primary, flags, out));
    (*out)->green = green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    ENTER();
    free(green);
    return CUDA_SUCCESS;
}
