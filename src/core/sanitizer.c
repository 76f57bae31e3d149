#include "core/sanitizer.h"

#include "os/os.h"

#ifdef CUPOOL_HAS_NVTX

#include <nvtx3/nvToolsExtMem.h>
#include <stdatomic.h>
#include <string.h>

/* The profilers set this variable too, each to a library of its own. */
bool sanitizer_is_attached(void) {
    const char *tool = os_setting("NVTX_INJECTION64_PATH");
    return tool && strstr(tool, "sanitizer");
}

/* Threads that race here are given the same domain, since it has the same name. */
static nvtxDomainHandle_t domain(void) {
    static _Atomic nvtxDomainHandle_t made;
    if (!made)
        made = nvtxDomainCreateA("cupool");
    return made;
}

void *sanitizer_begin_chunk(uint64_t address, uint64_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)(uintptr_t)address};
    nvtxMemHeapDesc_t heap = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                              .structSize = sizeof heap,
                              .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                              .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                              .typeSpecificDescSize = sizeof range,
                              .typeSpecificDesc = &range};
    return nvtxMemHeapRegister(domain(), &heap);
}

void sanitizer_end_chunk(void *chunk) {
    nvtxMemHeapUnregister(domain(), chunk);
}

void sanitizer_begin_block(void *chunk, uint64_t address, uint64_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)(uintptr_t)address};
    nvtxMemRegionsRegisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                           .structSize = sizeof batch,
                                           .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           .heap = chunk,
                                           .regionCount = 1,
                                           .regionDescElementSize = sizeof range,
                                           .regionDescElements = &range};
    nvtxMemRegionsRegister(domain(), &batch);
}

void sanitizer_end_block(uint64_t address) {
    nvtxMemRegionRef_t region = {.pointer = (void *)(uintptr_t)address};
    nvtxMemRegionsUnregisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof batch,
                                             .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                             .refCount = 1,
                                             .refElementSize = sizeof region,
                                             .refElements = &region};
    nvtxMemRegionsUnregister(domain(), &batch);
}

#else

bool sanitizer_is_attached(void) {
    return false;
}

void *sanitizer_begin_chunk(uint64_t address, uint64_t bytes) {
    (void)address, (void)bytes;
    return NULL;
}

void sanitizer_end_chunk(void *chunk) {
    (void)chunk;
}

void sanitizer_begin_block(void *chunk, uint64_t address, uint64_t bytes) {
    (void)chunk, (void)address, (void)bytes;
}

void sanitizer_end_block(uint64_t address) {
    (void)address;
}

#endif
