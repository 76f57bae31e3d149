/* What memory lies at an address that the caller gives. The ranges are not empty, and do not wrap.
 */
#pragma once

#include "driver/driver.h"

typedef struct PointerInfo {
    uint64_t address;
    uint32_t memory;   /* a CUPOOL_MEMORY_ value */
    int32_t ordinal;   /* of the device that it was allocated through */
    CUcontext context; /* likewise; null if there is none, or it is gone */
    bool owned, spilled;
    bool overruns; /* it is foreign and passes its allocation's end, so the driver must judge it
                      whole */
    bool at_home;  /* a block of the stream that the call names, which needs no use for it */
    bool of_host;  /* a block of the host device, whose work is never outstanding */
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

/* Finds a range, and checks it against the bounds of its block if it is in one of cupool's. */
bool pointer_find(Call *call, uint64_t address, uint64_t bytes, PointerInfo *pointer);

/* Whether it is the memory of a GPU that the call's stream is not on. The check fails if so. */
bool pointer_is_remote(const Call *call, const PointerInfo *pointer);
bool pointer_check_local(Call *call, const PointerInfo *pointer);

/* Marks a range as used on the call's stream. waits says that the use is over when the call is. */
bool pointer_order(Call *call, const PointerInfo *pointer, uint64_t bytes, bool waits);

/* Marks as used the block at the start of a range, if there is one, and every loan within it. */
bool range_order(Call *call, uint64_t start, uint64_t bytes);
