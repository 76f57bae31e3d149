/* Copies and fills, on the stream that the call names, which is ready. The ranges are not empty
 * and do not wrap. */
#ifndef CUPOOL_COPY_H
#define CUPOOL_COPY_H

#include "place.h"

/* Rows of width bytes. With one row, the pitches are the width. */
typedef struct Copy {
    Place to, from;
    uint64_t width, rows, to_pitch, from_pitch;
} Copy;

static inline Copy copy_of_range(uint64_t dst, uint64_t src, uint64_t bytes) {
    return (Copy){{.address = dst}, {.address = src}, bytes, 1, bytes, bytes};
}

/* From the first row's start to the last one's end. */
static inline uint64_t copy_extent(const Copy *copy, uint64_t pitch) {
    return (copy->rows - 1) * pitch + copy->width;
}

/* Whether cupool may move the bytes its own way: in parts, or by the CPU. */
static inline bool copy_is_known_to_fit(const Copy *copy) {
    return !copy->to.overruns && !copy->from.overruns;
}

static inline bool copy_is_within_host_memory(const Copy *copy) {
    return place_is_in_host_memory(&copy->to) && place_is_in_host_memory(&copy->from) &&
           copy_is_known_to_fit(copy);
}

/* Finds the places at a copy's addresses, and checks that the stream can copy between them. */
bool copy_check(Call *call, Copy *copy);

/* Makes checked copies in order. With none, it still waits if it is told to. */
bool copies_run(Call *call, const Copy *copies, uint64_t count, uint32_t flags);

/* Both steps, for one range. */
bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags);

bool fill_range(Call *call, uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes,
                uint32_t flags);

#endif
