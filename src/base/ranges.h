/* An ordered set of address ranges, which may overlap. It is an interval tree: a treap in which
 * each node keeps the highest end in its subtree. */
#pragma once

#include <stdint.h>

typedef struct Range {
    uint64_t start, end; /* start < end */
    uint64_t subtree_end;
    struct Range *left, *right;
} Range;

/* Ranges are ordered by start, and then by the address of their node. A zeroed key comes first. */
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

/* The first range that comes after a key and overlaps [start, end), or null. */
Range *ranges_find(Range *root, uint64_t start, uint64_t end, RangeKey after);
