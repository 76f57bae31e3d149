/* What the kernel paint_or_check computes, for the simulator and for the CPU's side of a test. */
#ifndef CUPOOL_PATTERN_H
#define CUPOOL_PATTERN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The little-endian words first, first + step and so on, from byte `phase` of them. */
typedef struct Pattern {
    uint32_t first, step, phase;
} Pattern;

static inline uint32_t pattern_word(Pattern pattern, uint64_t i) {
    return pattern.first + (uint32_t)((pattern.phase + i) / 4) * pattern.step;
}

static inline unsigned char pattern_byte(Pattern pattern, uint64_t i) {
    return (unsigned char)(pattern_word(pattern, i) >> (pattern.phase + i) % 4 * 8);
}

static inline void pattern_paint(unsigned char *to, uint64_t bytes, Pattern pattern) {
    uint64_t i = 0;
    for (; i < bytes && (pattern.phase + i) % 4; i++)
        to[i] = pattern_byte(pattern, i);
    for (uint32_t word = pattern_word(pattern, i); i + 4 <= bytes; i += 4, word += pattern.step)
        memcpy(to + i, &word, sizeof word);
    for (; i < bytes; i++)
        to[i] = pattern_byte(pattern, i);
}

static inline bool pattern_holds(const unsigned char *at, uint64_t bytes, Pattern pattern) {
    uint32_t wrong = 0;
    uint64_t i = 0;
    for (; i < bytes && (pattern.phase + i) % 4; i++)
        wrong |= (uint32_t)(at[i] ^ pattern_byte(pattern, i));
    for (uint32_t word = pattern_word(pattern, i); i + 4 <= bytes; i += 4, word += pattern.step) {
        uint32_t found;
        memcpy(&found, at + i, sizeof found);
        wrong |= found ^ word;
    }
    for (; i < bytes; i++)
        wrong |= (uint32_t)(at[i] ^ pattern_byte(pattern, i));
    return !wrong;
}

#endif
