/* Loads of one thread on many streams. */
#ifndef CUPOOL_TURNS_H
#define CUPOOL_TURNS_H

#include "subject.h"

#define MAX_LANES 256

/* The same work on each of a number of streams in turn, three times round. Each turn follows the
 * last by an event, holds blocks of 1 to 32 MiB during a kernel, and frees them all. */
typedef struct Turns {
    uint32_t streams;
    uint64_t bytes; /* live in a turn */
    bool named;     /* its frees name the stream */
    bool waits;     /* it ends with a native sync */
} Turns;

/* These make their own pools, and return the most that those reserved. */
uint64_t load_turns(Subject *subject, SubjectKind kind, Turns turns);
uint64_t load_one_block_each(Subject *subject, SubjectKind kind, uint32_t streams, uint64_t bytes);

/* A request to a server that borrows a new stream for each. It uses blocks of 4 KiB and 1 MiB from
 * an open pool, and waits for its stream. */
void load_request(const Subject *subject, uint32_t number, bool named);

#endif
