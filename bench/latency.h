/* A histogram of how long calls took. Its buckets are a sixteenth of a power of two wide. */
#ifndef CUPOOL_LATENCY_H
#define CUPOOL_LATENCY_H

#include <stdint.h>

#define LATENCY_BUCKETS 1024

typedef struct Latency {
    uint64_t buckets[LATENCY_BUCKETS];
    uint64_t calls, longest_ns;
} Latency;

void latency_add(Latency *latency, double ns);
void latency_merge(Latency *into, const Latency *from);

/* The microseconds within which a share of the calls returned, rounded up to a bucket's end. */
double latency_quantile_us(const Latency *latency, double share);

#endif
