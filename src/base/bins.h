/* Blocks, and the bins that find a free one by size in constant time (two-level segregated fit). */
#pragma once

#include "base/tuning.h"

/* Sizes and offsets count units of 512 bytes, which is how the driver aligns its own blocks. */
#define HEAP_UNIT_SHIFT 9
#define HEAP_UNIT       (UINT64_C(1) << HEAP_UNIT_SHIFT)

#define BIN_LEVELS     27
#define BIN_STEP_SHIFT 5
#define BIN_STEPS      (1U << BIN_STEP_SHIFT)

/* The bits of a block's `extras`. Any of them sends its free to the slow path. */
enum {
    /* It has a label, is traced, or is in a checked pool. */
    BLOCK_LABELLED_OR_TRACED = 1,
    BLOCK_EXPORTED = 2, /* once freed, it waits for the whole GPU */
    BLOCK_RETIRED = 4,  /* it is a hole on its way back to the provider */
};

/* A block's record fills exactly one cache line. A free block is also called a hole. */
typedef struct Block {
    struct SegmentLayout *segment;
    uint32_t offset, units;       /* the offset is from the start of its chunk */
    struct Block *before, *after; /* by address, within the segment */
    union {
        struct {
            struct Block **from; /* of a hole: what points to it in its bin */
            struct Block *next;
        };
        struct {
            uint64_t bytes; /* while in use, the heap leaves these to its caller */
            union {
                struct StreamUse *uses;
                struct Block *next_queued;
            };
        };
    };
    /* The epoch in which the block was allocated or freed. A hole's epoch is called its stamp: no
     * other stream may have the hole until that epoch has completed. Merged holes keep the later
     * stamp. */
    uint64_t epoch;
    union {
        uint32_t handle_count; /* of a buffer */
        uint32_t scope_index;  /* of a scope's member: its index in the scope's blocks */
        uint32_t uses_left;    /* of a freed block: how many of its uses have yet to complete */
        uint32_t bin;          /* while it is binned */
    };
    uint8_t state;
    uint8_t extras; /* BLOCK_ bits */
    bool binned;    /* it is free and in a bin, so it can be merged */
    bool in_use;    /* its heap has handed it out */
} Block;

typedef struct Bins {
    uint32_t levels, steps[BIN_LEVELS]; /* which bins hold a block */
    /* Each bin's list ends with this, and not with null. Writing to it needlessly is cheaper than a
     * null check that the processor cannot predict. */
    Block sentinel;
    Block *first[BIN_LEVELS * BIN_STEPS];
} Bins;

static inline uint64_t block_extent(const Block *block) {
    return (uint64_t)block->units << HEAP_UNIT_SHIFT;
}

static inline void bins_init(Bins *bins) {
    for (unsigned bin = 0; bin < BIN_LEVELS * BIN_STEPS; bin++)
        bins->first[bin] = &bins->sentinel;
}

static inline unsigned bin_of(uint32_t units) {
    unsigned shift = highest_bit(units | BIN_STEPS) - BIN_STEP_SHIFT;
    return (shift << BIN_STEP_SHIFT) + (units >> shift);
}

static ALWAYS_INLINE void bins_insert(Bins *bins, Block *block) {
    unsigned bin = bin_of(block->units);
    block->binned = true;
    block->bin = bin;
    block->from = &bins->first[bin];
    block->next = bins->first[bin];
    block->next->from = &block->next;
    bins->first[bin] = block;
    bins->steps[bin / BIN_STEPS] |= 1U << bin % BIN_STEPS;
    bins->levels |= 1U << bin / BIN_STEPS;
}

static ALWAYS_INLINE void bins_remove(Bins *bins, Block *block) {
    unsigned bin = block->bin;
    unsigned level = bin / BIN_STEPS;
    block->binned = false;
    block->next->from = block->from;
    *block->from = block->next;
    bins->steps[level] &= ~((uint32_t)(bins->first[bin] == &bins->sentinel) << bin % BIN_STEPS);
    bins->levels &= ~((uint32_t)!bins->steps[level] << level);
}

/* The first block of the lowest bin, from `bin` up, that is not empty; or null. */
static ALWAYS_INLINE Block *bins_first_from(const Bins *bins, unsigned bin) {
    unsigned level = bin / BIN_STEPS;
    uint32_t here = bins->steps[level] & (~0U << bin % BIN_STEPS);
    /* If this level has no bin that fits, take the first bin of the next level that has any. Masks
     * do this without a branch. */
    uint32_t none_here = !here;
    uint32_t levels = bins->levels & (~none_here << level);
    if (UNLIKELY(!levels))
        return NULL;
    level = lowest_bit(levels);
    uint32_t steps = here | (bins->steps[level] & (0U - none_here));
    return bins->first[level * BIN_STEPS + lowest_bit(steps)];
}

/* About the smallest block of at least that size, or null. Trying the request's own bin first finds
 * a block just freed at the same size, which rounding up to the next bin would miss. */
static inline Block *bins_find(const Bins *bins, uint32_t units) {
    unsigned bin = bin_of(units);
    return bins_first_from(bins, bin + (bins->first[bin]->units < units));
}

/* The next block in a walk towards the larger bins, or null. */
static inline Block *bins_next_up(const Bins *bins, const Block *after) {
    return after->next != &bins->sentinel ? after->next : bins_first_from(bins, after->bin + 1);
}

/* Walks the blocks from the largest bin down, starting from null. */
static inline Block *bins_next(const Bins *bins, const Block *after) {
    if (after && after->next != &bins->sentinel)
        return after->next;
    unsigned level = after ? after->bin / BIN_STEPS : BIN_LEVELS;
    uint32_t steps = after ? bins->steps[level] & ((1U << after->bin % BIN_STEPS) - 1) : 0;
    if (!steps) {
        uint32_t levels = bins->levels & ((1U << level) - 1);
        if (!levels)
            return NULL;
        level = highest_bit(levels);
        steps = bins->steps[level];
    }
    return bins->first[level * BIN_STEPS + highest_bit(steps)];
}

/* The body may take out the hole that it is given, or a part of it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define BINS_FOR_EACH(hole, bins)                                                                  \
    for (Block *hole = bins_next(bins, NULL), *hole##_next;                                        \
         hole && (hole##_next = bins_next(bins, hole), 1); hole = hole##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
