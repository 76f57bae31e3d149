#include "latency.h"

/* A time is shifted right until five bits remain. The shift and those bits name its bucket. */
static unsigned bucket_of(uint64_t ns) {
    unsigned shift = 59 - (unsigned)__builtin_clzll(ns | 16);
    return shift * 16 + (unsigned)(ns >> shift);
}

static uint64_t last_in_bucket(unsigned bucket) {
    unsigned shift = bucket < 32 ? 0 : bucket / 16 - 1;
    return ((uint64_t)(bucket - shift * 16 + 1) << shift) - 1;
}

void latency_add(Latency *latency, double ns) {
    uint64_t whole = (uint64_t)ns;
    latency->buckets[bucket_of(whole)]++;
    latency->calls++;
    if (whole > latency->longest_ns)
        latency->longest_ns = whole;
}

void latency_merge(Latency *into, const Latency *from) {
    for (unsigned i = 0; i < LATENCY_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->calls += from->calls;
    if (from->longest_ns > into->longest_ns)
        into->longest_ns = from->longest_ns;
}

double latency_quantile_us(const Latency *latency, double share) {
    unsigned bucket = 0;
    uint64_t seen = latency->buckets[0];
    while ((double)seen < share * (double)latency->calls)
        seen += latency->buckets[++bucket];
    uint64_t ns = last_in_bucket(bucket);
    return (double)(ns < latency->longest_ns ? ns : latency->longest_ns) / 1e3;
}
