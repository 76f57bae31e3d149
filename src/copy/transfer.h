/* Moves the bytes of a copy, once it has been checked and its stream uses recorded. */
#pragma once

#include "copy/pointer_info.h"
#include "core/objects.h"

/* Rows of width bytes. With one row, the pitches are the width. */
typedef struct Copy {
    PointerInfo to, from;
    uint64_t width, rows, to_pitch, from_pitch;
    bool is_done; /* so a batch that is tried again must not repeat it */
} Copy;

static inline Copy copy_of_range(uint64_t dst, uint64_t src, uint64_t bytes) {
    return (Copy){{.address = dst}, {.address = src}, bytes, 1, bytes, bytes, false};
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

/* The same for a copy that involves no other GPU, on any stream of the device that is not
 * capturing. The device's context is current. */
CUresult transfer_enqueue_on(const Copy *copy, const Device *device, CUstream on);

/* A side stream is a temporary stream that does part of another stream's work. transfer_fork
 * creates one in the context `there`, which is current, and makes it wait for the stream's work so
 * far. transfer_join makes the stream wait for it in turn, and destroys it. */
CUresult transfer_fork(const Stream *stream, CUcontext there, CUstream *out);
void transfer_join(const Stream *stream, CUstream side_stream);

void transfer_by_cpu(const Copy *copy);
