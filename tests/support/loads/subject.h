/* A pool under load: cupool's, or the driver's own. The benchmarks and the tests of memory share
 * these. Any failure but a lack of memory ends the program with a message. */
#ifndef CUPOOL_SUBJECT_H
#define CUPOOL_SUBJECT_H

#include "cupool.h"
#include "native.h"

typedef enum { BARE_DRIVER, CUPOOL, EXPANDABLE, SUBJECT_KINDS } SubjectKind;

typedef struct Subject {
    SubjectKind kind;
    cupool_device device;
    cupool_pool pool;
    CUmemoryPool native;
    CUfunction paint_or_check, dawdle;
    CUdeviceptr report;     /* where a kernel says that it found the wrong bytes */
    uint64_t painted_bytes; /* how much of a block the kernels cover: 4 KiB, unless it is set */
} Subject;

/* A non-blocking stream. The bare driver's has no handle. */
typedef struct Lane {
    CUstream native;
    cupool_stream handle;
} Lane;

/* Every thread that uses a subject needs the device's context current. */
Subject subject_start(cupool_device device);
void subject_stop(Subject *subject);

/* These make a new pool, and end it. Ending it fails if a kernel has found the wrong bytes. */
void subject_open(Subject *subject, SubjectKind kind);
void subject_close(Subject *subject);
uint64_t subject_peak_reserved(const Subject *subject);

/* A borrowed lane is one that cupool only wraps. */
Lane lane_open(const Subject *subject, bool borrowed);
void lane_close(Lane lane, bool borrowed);
/* The first is a native sync, and the second is cupool's own where the lane has a handle. */
void lane_wait(Lane lane);
void lane_synchronize(Lane lane);
void lane_follow(Lane follower, Lane leader, CUevent event);

/* The first returns 0 when memory runs out, and the second fails then. */
uint64_t subject_try_alloc(const Subject *subject, uint64_t bytes, Lane lane);
uint64_t subject_alloc(const Subject *subject, uint64_t bytes, Lane lane);

/* Unless the lane is named, cupool frees on stream 0. */
void subject_free(const Subject *subject, uint64_t ptr, Lane lane, bool named);

/* Kernels: these write and check a pattern at the start of a block, and keep a lane busy. */
void subject_paint(const Subject *subject, uint64_t ptr, uint64_t bytes, uint32_t seed, Lane lane);
void subject_check(const Subject *subject, uint64_t ptr, uint64_t bytes, uint32_t seed, Lane lane);
void subject_dawdle(const Subject *subject, uint64_t microseconds, Lane lane);

/* Waits for the checks so far, and says whether each found its pattern. */
bool subject_found_all_right(const Subject *subject);

uint64_t free_on_device(void);

/* Takes the device's free memory down to that many bytes, as a model's weights would. */
CUdeviceptr ballast_take(uint64_t room);
void ballast_drop(CUdeviceptr ballast);

void subject_require(CUresult result, const char *call);
#define DRIVE(call) subject_require(cu.call, #call)

#endif
