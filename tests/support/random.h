/* A seeded generator, so that a failure can be run again. */
#ifndef CUPOOL_RANDOM_H
#define CUPOOL_RANDOM_H

#include <stdint.h>

static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33) % limit;
}

/* From 1 to 1 << bits, as likely in each power of two. */
static inline uint64_t random_size(uint64_t *state, uint32_t bits) {
    return 1 + (uint64_t)random_below(state, 1U << random_below(state, bits + 1));
}

#endif
