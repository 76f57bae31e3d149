/* CUPOOL_TRACE: a row of CSV for every allocation, free and failure. docs/leaks.md has the format.
 *
 * Each row is one write, so a crash loses none. A block's rows are written under its stream's lock,
 * which puts a free before the next use of its address. */
#ifndef CUPOOL_CORE_TRACER_H
#define CUPOOL_CORE_TRACER_H

#include "core/objects.h"

/* Turns on before the first pool exists, and once off stays off. */
extern atomic_bool tracing;

static inline bool tracer_is_on(void) {
    return UNLIKELY(atomic_load_explicit(&tracing, memory_order_acquire));
}

/* Opens the file, the first time that it is called. */
void tracer_start(void);

/* The rest are for a trace that is on. */

void tracer_alloc(const Block *block, Label label);
void tracer_free(const Block *block);

/* Under registry_lock, or for a pool that nothing else can reach. It writes a row if the bytes are
 * news. */
void tracer_reserved(Pool *pool, uint64_t bytes);

/* A failed call. With a request for memory, the call names its stream. */
void tracer_failure(const Call *call, const Pool *pool, uint64_t bytes, Label label);

#endif
