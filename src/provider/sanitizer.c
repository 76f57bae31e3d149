#include "provider/sanitizer.h"

#include "base/list.h"
#include "base/lock.h"
#include "base/ranges.h"
#include "os/os.h"

#ifdef CUPOOL_HAS_NVTX

#include <nvtx3/nvToolsExtMem.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct ToolHeap {
    Range range;
    nvtxMemHeapHandle_t handle;
    bool allows_all;
} ToolHeap;

/* Under table_lock, which also keeps the calls to the tool in order. */
static Range *heaps;
static atomic_bool has_had_heaps;

/* The profilers set this variable too, each to a library of its own. */
bool sanitizer_is_attached(void) {
    const char *tool = os_setting("NVTX_INJECTION64_PATH");
    return tool && strstr(tool, "sanitizer");
}

static nvtxDomainHandle_t domain(void) {
    static nvtxDomainHandle_t made;
    if (!made)
        made = nvtxDomainCreateA("cupool");
    return made;
}

static ToolHeap *first_in(uint64_t start, uint64_t end) {
    return CONTAINER_OF(ToolHeap, range, ranges_find(heaps, start, end, (RangeKey){0}));
}

/* The heap around an address if the tool knows its blocks, and otherwise null. */
static ToolHeap *chunk_around(uint64_t address) {
    ToolHeap *heap = first_in(address, address + 1);
    return heap && !heap->allows_all ? heap : NULL;
}

/* With no memory for a record, the tool goes on seeing one ordinary allocation. */
static void add_heap(uint64_t address, uint64_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)(uintptr_t)address};
    nvtxMemHeapDesc_t description = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                     .structSize = sizeof description,
                                     .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                     .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                     .typeSpecificDescSize = sizeof range,
                                     .typeSpecificDesc = &range};
    ToolHeap *heap = malloc(sizeof *heap);
    if (!heap)
        return;
    *heap = (ToolHeap){.range = {.start = address, .end = address + bytes},
                       .handle = nvtxMemHeapRegister(domain(), &description)};
    heaps = ranges_insert(heaps, &heap->range);
    has_had_heaps = true;
}

static void add_region(const ToolHeap *heap, uint64_t address, uint64_t bytes) {
    nvtxMemVirtualRangeDesc_t range = {bytes, (void *)(uintptr_t)address};
    nvtxMemRegionsRegisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                           .structSize = sizeof batch,
                                           .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           .heap = heap->handle,
                                           .regionCount = 1,
                                           .regionDescElementSize = sizeof range,
                                           .regionDescElements = &range};
    nvtxMemRegionsRegister(domain(), &batch);
}

void sanitizer_begin_chunk(uint64_t address, uint64_t bytes) {
    lock_take(&table_lock);
    ToolHeap *heap = first_in(address, address + 1);
    if (heap) {
        nvtxMemHeapReset(domain(), heap->handle);
        heap->allows_all = false;
    } else {
        add_heap(address, bytes);
    }
    lock_drop(&table_lock);
}

void sanitizer_begin_block(uint64_t address, uint64_t bytes) {
    lock_take(&table_lock);
    const ToolHeap *heap = chunk_around(address);
    if (heap)
        add_region(heap, address, bytes);
    lock_drop(&table_lock);
}

void sanitizer_end_block(uint64_t address) {
    nvtxMemRegionRef_t region = {.pointer = (void *)(uintptr_t)address};
    nvtxMemRegionsUnregisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof batch,
                                             .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                             .refCount = 1,
                                             .refElementSize = sizeof region,
                                             .refElements = &region};
    WITH_LOCK (&table_lock)
        if (chunk_around(address))
            nvtxMemRegionsUnregister(domain(), &batch);
}

void sanitizer_allow_all(uint64_t address) {
    if (!has_had_heaps)
        return;
    lock_take(&table_lock);
    ToolHeap *heap = chunk_around(address);
    if (heap) {
        nvtxMemHeapReset(domain(), heap->handle);
        add_region(heap, heap->range.start, heap->range.end - heap->range.start);
        heap->allows_all = true;
    }
    lock_drop(&table_lock);
}

void sanitizer_forget(uint64_t address, uint64_t bytes) {
    if (has_had_heaps)
        WITH_LOCK (&table_lock)
            for (ToolHeap *heap; (heap = first_in(address, address + bytes)); free(heap))
                heaps = ranges_remove(heaps, &heap->range);
}

#else

bool sanitizer_is_attached(void) {
    return false;
}

void sanitizer_begin_chunk(uint64_t address, uint64_t bytes) {
    (void)address, (void)bytes;
}

void sanitizer_begin_block(uint64_t address, uint64_t bytes) {
    (void)address, (void)bytes;
}

void sanitizer_end_block(uint64_t address) {
    (void)address;
}

void sanitizer_allow_all(uint64_t address) {
    (void)address;
}

void sanitizer_forget(uint64_t address, uint64_t bytes) {
    (void)address, (void)bytes;
}

#endif
