/* Allocation traces, gzipped or not: CSV files of `action,id,bytes`, or from CUPOOL_TRACE. Of
 * those, only the blocks of a device's own memory are read. */
#ifndef CUPOOL_TRACE_H
#define CUPOOL_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A free has no bytes. Slots are the ids renumbered, and reused, to keep a replay's table small. */
typedef struct Step {
    uint64_t bytes;
    uint32_t slot;
    bool is_free;
} Step;

/* Blocks that the file never frees are freed at the end, so a trace can be replayed in a loop. */
typedef struct Trace {
    Step *steps;
    size_t count, allocations, slots;
    uint64_t peak_bytes;
} Trace;

/* On failure, prints the file, the line and the cause. */
bool trace_read(const char *path, Trace *trace);
void trace_free(Trace *trace);

/* A trace's name for a table: its file's, up to the first dot. */
#define TRACE_NAME_BYTES 128
void trace_name(const char *path, char name[TRACE_NAME_BYTES]);

#endif
