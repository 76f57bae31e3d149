/* Loads of many streams, holes or graphs. Each runs in the subject's open pool, frees all that it
 * has allocated, and returns the microseconds that each of its steps took, unless it says
 * otherwise.
 */
#ifndef CUPOOL_STREAMS_H
#define CUPOOL_STREAMS_H

#include "subject.h"

/* Each request has a new stream and 16 MiB of temporaries, and leaves a result that stays. */
double load_results(const Subject *subject, uint32_t requests, uint64_t kept_bytes);

/* Jobs of 16 temporaries from 8 to 200 MiB take turns on the streams, and each leaves 1 MiB.
 * Returns the share of the device's free memory that those and blocks of 256 MiB can then fill. */
double load_jobs(const Subject *subject, uint32_t streams, uint32_t jobs);

/* In a step, each stream uses so many bytes for a kernel of 5 ms, and then all are waited for. */
double load_side_by_side(const Subject *subject, uint32_t streams, uint64_t bytes, uint32_t steps);

/* A step is a pair of 1 MiB, among so many holes of 3 MiB. */
double load_holes(const Subject *subject, uint32_t holes, uint32_t steps);

/* A step is a pair of 4 KiB and a sync, beside so many graphs that each have temporaries. */
double load_graphs(const Subject *subject, uint32_t graphs, uint32_t steps);

/* A server under a garbage collector. A request allocates 8 blocks from 4 KiB to 64 MiB on one of
 * the borrowed streams and waits for it. One block in 8 stays for a while. Another thread frees the
 * rest in bursts on stream 0, and all the blocks together stay within max_bytes. Unless kernel_us
 * is 0, kernels of that length run all the while. The first third of the requests are not timed. */
typedef struct Collected {
    uint32_t streams, requests;
    uint64_t max_bytes, kernel_us;
} Collected;

double load_collected(const Subject *subject, Collected load);

#endif
