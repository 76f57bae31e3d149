/* The driver calls that the tests make and the library does not, in the form of driver_api.h. */
#ifndef CUPOOL_NATIVE_API_H
#define CUPOOL_NATIVE_API_H

/* clang-format off */
#define NATIVE_CALLS(X) \
    X(cuCtxCreate, 3020, (CUcontext *, unsigned, CUdevice)) \
    X(cuCtxSetCurrent, 4000, (CUcontext)) \
    X(cuCtxSynchronize, 2000, (void)) \
    X(cuDevicePrimaryCtxReset, 11000, (CUdevice)) \
    X(cuStreamWaitValue32, 11070, (CUstream, CUdeviceptr, uint32_t, unsigned)) \
    X(cuStreamBeginCapture, 10010, (CUstream, CUstreamCaptureMode)) \
    X(cuStreamEndCapture, 10000, (CUstream, CUgraph *)) \
    X(cuGraphGetNodes, 10000, (CUgraph, CUgraphNode *, size_t *)) \
    X(cuMemRangeGetAttribute, 8000, (void *, size_t, CUmem_range_attribute, CUdeviceptr, size_t)) \
    X(cuDeviceGetDevResource, 12040, (CUdevice, CUdevResource *, CUdevResourceType)) \
    X(cuDevSmResourceSplitByCount, 12040, (CUdevResource *, unsigned *, const CUdevResource *, \
                                           CUdevResource *, unsigned, unsigned)) \
    X(cuDevResourceGenerateDesc, 12040, (CUdevResourceDesc *, CUdevResource *, unsigned)) \
    X(cuGreenCtxCreate, 12040, (CUgreenCtx *, CUdevResourceDesc, CUdevice, unsigned)) \
    X(cuGreenCtxStreamCreate, 12050, (CUstream *, CUgreenCtx, unsigned, int)) \
    X(cuGreenCtxDestroy, 12040, (CUgreenCtx)) \
    X(cuModuleLoadData, 2000, (CUmodule *, const void *)) \
    X(cuModuleGetFunction, 2000, (CUfunction *, CUmodule, const char *)) \
    X(cuLaunchKernel, 4000, (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, \
                             unsigned, unsigned, CUstream, void **, void **))

#define NATIVE_CONSTANTS(X) \
    X(CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(CUDA_ERROR_INVALID_HANDLE, 400) \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
    X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905) \
    X(CUDA_ERROR_CAPTURED_EVENT, 907) \
    X(CUDA_ERROR_UNKNOWN, 999) \
    X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2) \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0) \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) \
    X(CU_STREAM_WAIT_VALUE_GEQ, 0) \
    X(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1) \
    X(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 2) \
    X(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 3) \
    X(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 4) \
    X(CU_DEV_RESOURCE_TYPE_SM, 1) \
    X(CU_GREEN_CTX_DEFAULT_STREAM, 1) \
    X(CU_DEVICE_INVALID, -2)

#define NATIVE_ENUMS(X) X(CUmem_range_attribute) X(CUdevResourceType)

#define NATIVE_OBJECTS(X) X(CUmodule) X(CUfunction) X(CUdevResourceDesc)
/* clang-format on */

#endif
