/* The allocators that the benchmark compares, behind one interface. */
#ifndef CUPOOL_CONTENDER_H
#define CUPOOL_CONTENDER_H

#include "trace.h"

typedef struct Contender {
    const char *name;
    /* Starts with no memory reserved. A contender has one pool open at a time. */
    void (*open)(void);
    /* The whole loop is the contender's, so that no call through a pointer is timed. */
    void (*replay)(const Step *steps, size_t count, uint64_t *slots);
    uint64_t (*peak_reserved)(void);
    void (*close)(void);
} Contender;

/* What PyTorch has to set beside cupool. */
typedef struct Torch {
    const Contender *device, *expandable, *pinned;
    /* Enqueues a copy a number of times, and runs between after each. */
    void (*copy)(uint64_t dst, bool to_gpu, uint64_t src, bool from_gpu, uint64_t bytes, int times,
                 void (*between)(void));
} Torch;

/* Defines a replay from the expressions that allocate step->bytes into *slot, and free *slot. */
#define DEFINE_REPLAY(name, allocate, release)                                                     \
    static void name(const Step *steps, size_t count, uint64_t *slots) {                           \
        for (const Step *step = steps; step < steps + count; step++) {                             \
            uint64_t *slot = &slots[step->slot];                                                   \
            if (step->is_free)                                                                     \
                (release);                                                                         \
            else                                                                                   \
                (allocate);                                                                        \
        }                                                                                          \
    }

#endif
