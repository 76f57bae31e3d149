/* CUPOOL_TRACE: a row of CSV for every allocation, free and failure. docs/internals.md has the
 * format.
 *
 * Each row is one write, so a crash loses none. The row of a free is written before the block can
 * be reused, so it always comes before the next allocation at that address. */
#pragma once

#include "core/objects.h"

/* Turns on before the first pool exists, and once off stays off. */
extern atomic_bool tracing;

/* Held while the file is opened, and from measuring a pool until its row is written. */
extern OsMutex tracer_mutex;

static inline bool tracer_is_on(void) {
    return UNLIKELY(atomic_load_explicit(&tracing, memory_order_acquire));
}

/* Opens the file, the first time that it is called. */
void tracer_start(void);

/* Turns the trace off in a forked child. */
void tracer_after_fork(void);

/* Writes the row which says that the process has begun to exit, if the trace is on and has no such
 * row yet. Later rows are still written. */
void tracer_exit(void);

/* The rest are for a trace that is on. */

/* Writes the row of a block's allocation or free. It needs the lock of the block's stream, and
 * drops it for a moment. */
void tracer_block(Block *block, bool allocated, Label label);

/* Writes a row if the pool's reserved bytes have changed. It needs tracer_mutex, unless no other
 * thread can reach the pool. */
void tracer_reserved(Pool *pool, uint64_t bytes);

/* Writes the row of a failed call. For a failed allocation, pool is set and the call names a
 * stream. */
void tracer_failure(const Call *call, const Pool *pool, uint64_t bytes, Label label);
