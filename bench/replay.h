/* Timing contenders on a trace. They take turns within each round, and each figure is a contender's
 * best round, since the machine's other work only ever adds time. */
#ifndef CUPOOL_REPLAY_H
#define CUPOOL_REPLAY_H

#include "contender.h"

#define ROUNDS 9

typedef struct Result {
    double cold_ms, warm_ns, memory;
} Result;

double best(const double times[ROUNDS]);

/* In nanoseconds. */
double time_replay(const Contender *contender, const Step *steps, size_t count, uint64_t *slots);

/* Skips null contenders. */
void measure(const Trace *trace, const Contender *const *contenders, size_t count, Result *results);

#endif
