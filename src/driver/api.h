/* The part of the CUDA driver that cupool uses, as X-macro lists. A test checks them against
 * cuda.h. */
#pragma once

#define DRIVER_MIN_VERSION 12000

/* clang-format off */

/* Name, the version that fixes its signature, and its parameters. Each returns a CUresult. One
 * newer than DRIVER_MIN_VERSION may be missing. */
#define DRIVER_CALLS(X) \
    X(cuInit, 2000, (unsigned)) \
    X(cuGetErrorName, 6000, (CUresult, const char **)) \
    X(cuDeviceGetCount, 2000, (int *)) \
    X(cuDeviceGet, 2000, (CUdevice *, int)) \
    X(cuDeviceGetName, 2000, (char *, int, CUdevice)) \
    X(cuDeviceGetAttribute, 2000, (int *, CUdevice_attribute, CUdevice)) \
    X(cuDeviceGetUuid, 11040, (CUuuid *, CUdevice)) \
    X(cuDeviceCanAccessPeer, 4000, (int *, CUdevice, CUdevice)) \
    X(cuDeviceTotalMem, 3020, (size_t *, CUdevice)) \
    X(cuDeviceGetDefaultMemPool, 11020, (CUmemoryPool *, CUdevice)) \
    X(cuDevicePrimaryCtxRetain, 7000, (CUcontext *, CUdevice)) \
    X(cuDevicePrimaryCtxRelease, 11000, (CUdevice)) \
    X(cuDevicePrimaryCtxGetState, 7000, (CUdevice, unsigned *, int *)) \
    X(cuCtxGetId, 12000, (CUcontext, unsigned long long *)) \
    X(cuCtxGetCurrent, 4000, (CUcontext *)) \
    X(cuCtxPushCurrent, 4000, (CUcontext)) \
    X(cuCtxPopCurrent, 4000, (CUcontext *)) \
    X(cuCtxGetDevice, 2000, (CUdevice *)) \
    X(cuCtxRecordEvent, 12050, (CUcontext, CUevent)) \
    X(cuCtxDestroy, 4000, (CUcontext)) \
    X(cuStreamCreate, 2000, (CUstream *, unsigned)) \
    X(cuStreamDestroy, 4000, (CUstream)) \
    X(cuStreamGetId, 12000, (CUstream, unsigned long long *)) \
    X(cuStreamGetCtx, 9020, (CUstream, CUcontext *)) \
    X(cuStreamGetFlags, 5050, (CUstream, unsigned *)) \
    X(cuStreamQuery, 2000, (CUstream)) \
    X(cuStreamSynchronize, 2000, (CUstream)) \
    X(cuStreamWaitEvent, 3020, (CUstream, CUevent, unsigned)) \
    X(cuStreamIsCapturing, 10000, (CUstream, CUstreamCaptureStatus *)) \
    X(cuStreamGetCaptureInfo, 11030, (CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, \
                                      const CUgraphNode **, size_t *)) \
    X(cuLaunchHostFunc, 10000, (CUstream, CUhostFn, void *)) \
    X(cuThreadExchangeStreamCaptureMode, 10010, (CUstreamCaptureMode *)) \
    X(cuUserObjectCreate, 11030, (CUuserObject *, void *, CUhostFn, unsigned, unsigned)) \
    X(cuUserObjectRelease, 11030, (CUuserObject, unsigned)) \
    X(cuGraphRetainUserObject, 11030, (CUgraph, CUuserObject, unsigned, unsigned)) \
    X(cuGraphCreate, 10000, (CUgraph *, unsigned)) \
    X(cuGraphDestroy, 10000, (CUgraph)) \
    X(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *, CUgraph, unsigned long long)) \
    X(cuGraphLaunch, 10000, (CUgraphExec, CUstream)) \
    X(cuGraphExecDestroy, 10000, (CUgraphExec)) \
    X(cuEventCreate, 2000, (CUevent *, unsigned)) \
    X(cuEventDestroy, 4000, (CUevent)) \
    X(cuEventRecord, 2000, (CUevent, CUstream)) \
    X(cuEventQuery, 2000, (CUevent)) \
    X(cuEventSynchronize, 2000, (CUevent)) \
    X(cuMemGetInfo, 3020, (size_t *, size_t *)) \
    X(cuMemPoolCreate, 11020, (CUmemoryPool *, const CUmemPoolProps *)) \
    X(cuMemPoolDestroy, 11020, (CUmemoryPool)) \
    X(cuMemPoolSetAttribute, 11020, (CUmemoryPool, CUmemPool_attribute, void *)) \
    X(cuMemPoolGetAttribute, 11020, (CUmemoryPool, CUmemPool_attribute, void *)) \
    X(cuMemPoolGetAccess, 11020, (CUmemAccess_flags *, CUmemoryPool, CUmemLocation *)) \
    X(cuMemPoolSetAccess, 11020, (CUmemoryPool, const CUmemAccessDesc *, size_t)) \
    X(cuMemPoolExportToShareableHandle, 11020, (void *, CUmemoryPool, CUmemAllocationHandleType, \
                                                unsigned long long)) \
    X(cuMemPoolImportFromShareableHandle, 11020, (CUmemoryPool *, void *, \
                                                  CUmemAllocationHandleType, unsigned long long)) \
    X(cuMemPoolExportPointer, 11020, (CUmemPoolPtrExportData *, CUdeviceptr)) \
    X(cuMemPoolImportPointer, 11020, (CUdeviceptr *, CUmemoryPool, CUmemPoolPtrExportData *)) \
    X(cuMemPoolTrimTo, 11020, (CUmemoryPool, size_t)) \
    X(cuMemAllocFromPoolAsync, 11020, (CUdeviceptr *, size_t, CUmemoryPool, CUstream)) \
    X(cuMemFreeAsync, 11020, (CUdeviceptr, CUstream)) \
    X(cuMemAlloc, 3020, (CUdeviceptr *, size_t)) \
    X(cuMemAllocManaged, 6000, (CUdeviceptr *, size_t, unsigned)) \
    X(cuMemHostAlloc, 2020, (void **, size_t, unsigned)) \
    X(cuMemHostRegister, 6050, (void *, size_t, unsigned)) \
    X(cuMemHostUnregister, 4000, (void *)) \
    X(cuMemPrefetchAsync, 8000, (CUdeviceptr, size_t, CUdevice, CUstream)) \
    X(cuMemAdvise, 8000, (CUdeviceptr, size_t, CUmem_advise, CUdevice)) \
    X(cuMemFree, 3020, (CUdeviceptr)) \
    X(cuMemFreeHost, 2000, (void *)) \
    X(cuMemGetAllocationGranularity, 10020, (size_t *, const CUmemAllocationProp *, \
                                             CUmemAllocationGranularity_flags)) \
    X(cuMemAddressReserve, 10020, (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
    X(cuMemAddressFree, 10020, (CUdeviceptr, size_t)) \
    X(cuMemCreate, 10020, (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, \
                           unsigned long long)) \
    X(cuMemRelease, 10020, (CUmemGenericAllocationHandle)) \
    X(cuMemMap, 10020, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, \
                        unsigned long long)) \
    X(cuMemRetainAllocationHandle, 11000, (CUmemGenericAllocationHandle *, void *)) \
    X(cuMemExportToShareableHandle, 10020, (void *, CUmemGenericAllocationHandle, \
                                            CUmemAllocationHandleType, unsigned long long)) \
    X(cuMemImportFromShareableHandle, 10020, (CUmemGenericAllocationHandle *, void *, \
                                              CUmemAllocationHandleType)) \
    X(cuMemUnmap, 10020, (CUdeviceptr, size_t)) \
    X(cuMemSetAccess, 10020, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)) \
    X(cuPointerGetAttributes, 7000, (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
    X(cuMemcpyAsync, 4000, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
    X(cuMemcpy2DAsync, 3020, (const CUDA_MEMCPY2D *, CUstream)) \
    X(cuMemcpyPeerAsync, 4000, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream)) \
    X(cuMemsetD8Async, 3020, (CUdeviceptr, unsigned char, size_t, CUstream)) \
    X(cuMemsetD16Async, 3020, (CUdeviceptr, unsigned short, size_t, CUstream)) \
    X(cuMemsetD32Async, 3020, (CUdeviceptr, unsigned, size_t, CUstream))

/* These are found by their exported names. The rest come from cuGetProcAddress. */
#define DRIVER_ENTRIES(X) \
    X(cuStreamGetCtx_v2, 12050, (CUstream, CUcontext *, CUgreenCtx *)) \
    X(cuDriverGetVersion, 2020, (int *)) \
    X(cuGetProcAddress, 12000, (const char *, void **, int, cuuint64_t, \
                                CUdriverProcAddressQueryResult *))

/* After one of these, a context can do no more work. */
#define DRIVER_FATAL_ERRORS(X) \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214) \
    X(CUDA_ERROR_NVLINK_UNCORRECTABLE, 220) \
    X(CUDA_ERROR_CONTAINED, 226) \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702) \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709) \
    X(CUDA_ERROR_ASSERT, 710) \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714) \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715) \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716) \
    X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717) \
    X(CUDA_ERROR_INVALID_PC, 718) \
    X(CUDA_ERROR_LAUNCH_FAILED, 719) \
    X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721) \
    X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810) \
    X(CUDA_ERROR_EXTERNAL_DEVICE, 911)

#define DRIVER_CONSTANTS(X) \
    DRIVER_FATAL_ERRORS(X) \
    X(CUDA_SUCCESS, 0) \
    X(CUDA_ERROR_INVALID_VALUE, 1) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_NOT_INITIALIZED, 3) \
    X(CUDA_ERROR_DEINITIALIZED, 4) \
    X(CUDA_ERROR_NO_DEVICE, 100) \
    X(CUDA_ERROR_INVALID_DEVICE, 101) \
    X(CUDA_ERROR_NOT_READY, 600) \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713) \
    X(CUDA_ERROR_NOT_SUPPORTED, 801) \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
    X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908) \
    X(CU_GET_PROC_ADDRESS_LEGACY_STREAM, 1) \
    X(CU_DEVICE_ATTRIBUTE_MAX_PITCH, 11) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89) \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91) \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102) \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115) \
    X(CU_STREAM_DEFAULT, 0) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1) \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1) \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1) \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0) \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1) \
    X(CU_MEM_ATTACH_GLOBAL, 1) \
    X(CU_MEMHOSTALLOC_PORTABLE, 1) \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1) \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2) \
    X(CU_DEVICE_CPU, -1) \
    X(CU_MEM_ADVISE_SET_READ_MOSTLY, 1) \
    X(CU_MEM_ADVISE_UNSET_READ_MOSTLY, 2) \
    X(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, 3) \
    X(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, 4) \
    X(CU_MEM_ADVISE_SET_ACCESSED_BY, 5) \
    X(CU_MEM_ADVISE_UNSET_ACCESSED_BY, 6) \
    X(CU_MEM_ACCESS_FLAGS_PROT_NONE, 0) \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1) \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3) \
    X(CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, 1) \
    X(CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 2) \
    X(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 3) \
    X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4) \
    X(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 5) \
    X(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 6) \
    X(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 7) \
    X(CU_MEMORYTYPE_HOST, 1) \
    X(CU_MEMORYTYPE_DEVICE, 2) \
    X(CU_MEMORYTYPE_UNIFIED, 4) \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1) \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12) \
    X(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, 17)

/* Enumerations, each passed as 32 bits. */
#define DRIVER_ENUMS(X) \
    X(CUresult) X(CUdevice_attribute) X(CUstreamCaptureStatus) X(CUstreamCaptureMode) \
    X(CUmemPool_attribute) X(CUmemAccess_flags) X(CUpointer_attribute) \
    X(CUdriverProcAddressQueryResult) X(CUmemAllocationHandleType) X(CUmem_advise) \
    X(CUmemAllocationGranularity_flags)

/* Pointers to the driver's own objects. */
#define DRIVER_OBJECTS(X) \
    X(CUcontext) X(CUstream) X(CUevent) X(CUmemoryPool) X(CUgraph) X(CUgraphNode) X(CUuserObject) \
    X(CUgraphExec) X(CUgreenCtx)

/* clang-format on */
