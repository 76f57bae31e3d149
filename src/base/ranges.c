#include "base/ranges.h"

#include "os/os.h"

static bool precedes(RangeKey a, RangeKey b) {
    return a.start != b.start ? a.start < b.start : a.node < b.node;
}

/* A treap needs a random priority for each node. A hash of its address will do. */
static uint64_t priority(const Range *range) {
    uint64_t bits = (uintptr_t)range * UINT64_C(0x9E3779B97F4A7C15);
    return (bits ^ bits >> 32) * UINT64_C(0xD6E8FEB86659FD93);
}

static Range *updated(Range *range) {
    uint64_t left = range->left ? range->left->subtree_end : 0;
    uint64_t right = range->right ? range->right->subtree_end : 0;
    range->subtree_end = max_u64(range->end, max_u64(left, right));
    return range;
}

static void split(Range *root, RangeKey key, Range **before, Range **after) {
    if (!root) {
        *before = *after = NULL;
    } else if (precedes(range_key(root), key)) {
        split(root->right, key, &root->right, after);
        *before = updated(root);
    } else {
        split(root->left, key, before, &root->left);
        *after = updated(root);
    }
}

static Range *join(Range *before, Range *after) {
    if (!before || !after)
        return before ? before : after;
    if (priority(before) > priority(after)) {
        before->right = join(before->right, after);
        return updated(before);
    }
    after->left = join(before, after->left);
    return updated(after);
}

static Range **side_of(Range *root, const Range *range) {
    return precedes(range_key(range), range_key(root)) ? &root->left : &root->right;
}

Range *ranges_insert(Range *root, Range *range) {
    if (!root || priority(range) > priority(root)) {
        split(root, range_key(range), &range->left, &range->right);
        return updated(range);
    }
    Range **side = side_of(root, range);
    *side = ranges_insert(*side, range);
    return updated(root);
}

Range *ranges_remove(Range *root, Range *range) {
    if (root == range)
        return join(root->left, root->right);
    Range **side = side_of(root, range);
    *side = ranges_remove(*side, range);
    return updated(root);
}

Range *ranges_find(Range *root, uint64_t start, uint64_t end, RangeKey after) {
    for (; root && root->subtree_end > start; root = root->right) {
        if (!precedes(after, range_key(root)))
            continue;
        Range *found = ranges_find(root->left, start, end, after);
        if (found || root->start >= end)
            return found;
        if (root->end > start)
            return root;
    }
    return NULL;
}
