/* What the fuzzers share: libFuzzer's entry points, a check, and a reader of the input. */
#ifndef CUPOOL_FUZZ_H
#define CUPOOL_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

/* libFuzzer saves the input that led to an abort. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition);    \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

typedef struct Input {
    const uint8_t *next;
    size_t left;
} Input;

/* A little-endian number of so many bytes. Past its end, the input is zeros. */
static inline uint64_t take(Input *input, unsigned bytes) {
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes && input->left; i++, input->left--)
        value |= (uint64_t)*input->next++ << 8 * i;
    return value;
}

#endif
