/* Loads that fill or fragment a device, on one stream. Each makes its own pools. */
#ifndef CUPOOL_PACKING_H
#define CUPOOL_PACKING_H

#include "subject.h"
#include "trace.h"

/* The share of the device's free memory that blocks of one size fill, with nothing freed. */
double load_fill(Subject *subject, SubjectKind kind, uint64_t bytes);

/* Blocks of random sizes up to max_bytes. Three steps in four allocate, while the live bytes stay
 * under a cap, and the others free a block at random. */
Trace trace_of_random_blocks(uint64_t seed, uint64_t max_bytes, uint64_t cap, uint32_t count);

/* A cache that grows by a step at a time, by allocating a larger one and freeing the old. Each step
 * also leaves a result of kept_bytes that stays. */
Trace trace_of_growing_cache(uint64_t step_bytes, uint64_t kept_bytes, uint32_t count);

/* Replays a trace in an open pool, and returns false if memory runs out. With kernels, one block in
 * 16 is painted, and is checked when it is freed. */
bool load_replay(const Subject *subject, const Trace *trace, Lane lane, bool kernels);

/* Whether a new pool gets through a trace when the device has only that many bytes free. */
bool load_fits(Subject *subject, SubjectKind kind, const Trace *trace, uint64_t room);

/* The least room for that, found by bisection to within 1% or 32 MiB. It is 0 if the device's free
 * memory is not enough. */
uint64_t load_least_room(Subject *subject, SubjectKind kind, const Trace *trace);

#endif
