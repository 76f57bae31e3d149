/* Moves the bytes of a copy, once it has been checked and its stream uses recorded. */
#pragma once

#include "copy/pointer_info.h"

/* Rows of width bytes. With one row, the pitches are the width. */
typedef struct Copy {
    PointerInfo to, from;
    uint64_t width, rows, to_pitch, from_pitch;
} Copy;

static inline Copy copy_of_range(uint64_t dst, uint64_t src, uint64_t bytes) {
    return (Copy){{.address = dst}, {.address = src}, bytes, 1, bytes, bytes};
}

/* From the first row's start to the last one's end. */
static inline uint64_t copy_extent(const Copy *copy, uint64_t pitch) {
    return (copy->rows - 1) * pitch + copy->width;
}

/* Whether both sides are known to be in bounds, so that cupool may split the copy or use the
 * CPU. */
static inline bool copy_is_known_to_fit(const Copy *copy) {
    return !copy->to.overruns && !copy->from.overruns;
}

static inline bool copy_is_within_host_memory(const Copy *copy) {
    return pointer_is_in_host_memory(&copy->to) && pointer_is_in_host_memory(&copy->from) &&
           copy_is_known_to_fit(copy);
}

/* Checks that the stream that the call names can copy to or from another GPU's memory. */
bool transfer_check_reach(Call *call, const PointerInfo *remote);

/* Enqueues the copy on the GPU stream that the call names, or fails the call. */
bool transfer_enqueue(Call *call, const Copy *copy);

void transfer_by_cpu(const Copy *copy);
