/* An ordered set of address ranges, which may overlap: a treap that keeps each subtree's end. */
#pragma once

#include <stdint.h>

typedef struct Range {
    uint64_t start, end; /* start < end */
    uint64_t subtree_end;
    struct Range *left, *right;
} Range;

/* Ranges are ordered by start, then by their own address. Zero comes before all of them. */
typedef struct RangeKey {
    uint64_t start;
    uintptr_t node;
} RangeKey;

static inline RangeKey range_key(const Range *range) {
    return (RangeKey){range->start, (uintptr_t)range};
}

/* These return the new root. */
Range *ranges_insert(Range *root, Range *range);
Range *ranges_remove(Range *root, Range *range);

/* The first range after a key that overlaps start to end, or null. */
Range *ranges_find(Range *root, uint64_t start, uint64_t end, RangeKey after);
