/* Stands in for compute-sanitizer beside the simulated driver. NVTX loads it as it would the tool.
 * It follows the tool's manual: a heap allows access only to its regions, and an allocation whose
 * heap has been unregistered cannot be used again until it has been freed. */
#include "simulated_sanitizer.h"

#include "native.h"

#include <nvtx3/nvToolsExtMem.h>
#include <stdlib.h>

#define MAX_AREAS 4096

typedef enum { UNUSED, HEAP, DEAD_HEAP, REGION } Kind;

typedef struct Area {
    Kind kind;
    uint64_t start, end;
    uint64_t serial; /* of the allocation that it lies in, and ends with */
} Area;

static Area areas[MAX_AREAS];

static Area *find(Kind kind, uint64_t start, uint64_t end) {
    for (Area *area = areas; area < areas + MAX_AREAS; area++) {
        bool overlaps = area->kind && area->start < end && start < area->end;
        if (overlaps && area->serial != cu.sim->serial_at(area->start))
            area->kind = UNUSED;
        if (area->kind == kind && (overlaps || kind == UNUSED))
            return area;
    }
    return NULL;
}

static Area *find_at(Kind kind, const void *start) {
    Area *area = find(kind, (uintptr_t)start, (uintptr_t)start + 1);
    return area && area->start == (uintptr_t)start ? area : NULL;
}

/* The tool would print a warning. */
static void require(bool is_valid) {
    if (!is_valid)
        abort();
}

static void add(Kind kind, const nvtxMemVirtualRangeDesc_t *range) {
    uint64_t start = (uintptr_t)range->ptr;
    uint64_t end = start + range->size;
    Area *area = find(UNUSED, 0, 0);
    require(area && !find(kind, start, end) && !find(DEAD_HEAP, start, end));
    *area = (Area){kind, start, end, cu.sim->serial_at(start)};
}

static const void *register_heap(void *domain, const nvtxMemHeapDesc_t *heap) {
    (void)domain;
    const nvtxMemVirtualRangeDesc_t *range = heap->typeSpecificDesc;
    add(HEAP, range);
    return range->ptr;
}

static void reset_heap(void *domain, const void *handle) {
    (void)domain;
    const Area *heap = find_at(HEAP, handle);
    require(heap);
    for (Area *region; (region = find(REGION, heap->start, heap->end));)
        region->kind = UNUSED;
}

static void unregister_heap(void *domain, const void *handle) {
    reset_heap(domain, handle);
    find_at(HEAP, handle)->kind = DEAD_HEAP;
}

static void register_region(void *domain, const nvtxMemRegionsRegisterBatch_t *batch) {
    (void)domain;
    const nvtxMemVirtualRangeDesc_t *range = batch->regionDescElements;
    const Area *heap = find_at(HEAP, batch->heap);
    require(heap && heap->start <= (uintptr_t)range->ptr &&
            (uintptr_t)range->ptr + range->size <= heap->end);
    add(REGION, range);
}

static void unregister_region(void *domain, const nvtxMemRegionsUnregisterBatch_t *batch) {
    (void)domain;
    Area *region = find_at(REGION, batch->refElements->pointer);
    require(region);
    region->kind = UNUSED;
}

bool sanitizer_allows(uint64_t address, uint64_t bytes) {
    const Area *region = find(REGION, address, address + 1);
    if (region)
        return address + bytes <= region->end;
    return !find(HEAP, address, address + bytes) && !find(DEAD_HEAP, address, address + bytes);
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module);

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
    intptr_t *slots = module->segments->functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)register_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapReset] = (intptr_t)reset_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)unregister_heap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)register_region;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)unregister_region;
    return native_load();
}
