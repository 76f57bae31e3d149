/* Finds out what memory lies at a caller's address, and records that a stream uses it. The ranges
 * are not empty and do not wrap around. */
#pragma once

#include "driver/driver.h"

typedef struct PointerInfo {
    uint64_t address;
    uint32_t memory;   /* a CUPOOL_MEMORY_ value */
    int32_t ordinal;   /* of the device that it was allocated through */
    CUcontext context; /* likewise; null if there is none, or it is gone */
    bool owned, spilled;
    bool pooled; /* one of cupool's pools allocated it */
    /* The memory is not cupool's, and the range runs past the end of the driver's allocation. It
     * may still be valid, so the driver must get the whole copy and decide. */
    bool overruns;
    /* The range starts in a registration that has been released, and runs past its end. It counts
     * as pageable, but the driver takes it only in pieces until it has been unregistered. */
    bool straddles;
    bool at_home; /* a block of the call's own stream, so it needs no stream use */
    bool of_host; /* a block of the host device, whose work is never outstanding */
} PointerInfo;

static inline bool pointer_is_pageable(const PointerInfo *pointer) {
    return pointer->memory == CUPOOL_MEMORY_HOST;
}

static inline bool pointer_is_in_host_memory(const PointerInfo *pointer) {
    return pointer_is_pageable(pointer) || pointer->memory == CUPOOL_MEMORY_PINNED;
}

/* Whether the caller may move or change the memory as soon as the call returns. */
static inline bool pointer_is_transient(const PointerInfo *pointer) {
    return pointer_is_in_host_memory(pointer) && (pointer_is_pageable(pointer) || !pointer->owned);
}

/* Asks the driver about an address, or fails the call. With no driver, all memory is pageable. */
bool pointer_ask_driver(Call *call, uint64_t address, DriverMemory *found);

/* Finds the device and the kind of any memory, or fails the call. */
void pointer_locate(Call *call, uint64_t address, int32_t *ordinal, uint32_t *memory);

/* Describes a range, or fails the call. If it starts in one of cupool's blocks, it must end
 * there. */
bool pointer_find(Call *call, uint64_t address, uint64_t bytes, PointerInfo *pointer);

/* Whether the memory is on a different GPU from the call's stream. pointer_check_local fails the
 * call if it is. */
bool pointer_is_remote(const Call *call, const PointerInfo *pointer);
bool pointer_check_local(Call *call, const PointerInfo *pointer);

/* Fails the call if it is on a host stream, and the CPU could crash on the memory. */
bool pointer_check_cpu_access(Call *call, const PointerInfo *pointer);

/* Does range_order where it is needed. waits says that the call will wait for the work to
 * finish. */
bool pointer_order(Call *call, const PointerInfo *pointer, uint64_t bytes, bool waits);

/* Makes the call's stream wait for a range's allocation, and records a stream use so that its free
 * waits in turn. This covers the block at the range's start, if any, and every loan that overlaps
 * it. */
bool range_order(Call *call, uint64_t start, uint64_t bytes);
