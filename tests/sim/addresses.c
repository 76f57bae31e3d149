/* The allocations in order of address, as two treaps: the devices' and the host's. */
#include "sim.h"

#define DEVICE_STEP 512

static Allocation *roots[2];

static uint64_t end_of(const Allocation *allocation) {
    return allocation->address + allocation->bytes;
}

static void widen(Allocation *node, uint64_t gap) {
    if (node->tree.gap < gap)
        node->tree.gap = gap;
}

static uint64_t between(uint64_t end, uint64_t start) {
    return (start - end) / DEVICE_STEP * DEVICE_STEP;
}

static Allocation *summed(Allocation *node) {
    const Allocation *left = node->tree.left;
    const Allocation *right = node->tree.right;
    node->tree.low = left ? left->tree.low : node->address;
    node->tree.high = right ? right->tree.high : end_of(node);
    node->tree.gap = left ? left->tree.gap : 0;
    if (left)
        widen(node, between(left->tree.high, node->address));
    if (right) {
        widen(node, right->tree.gap);
        widen(node, between(end_of(node), right->tree.low));
    }
    return node;
}

static Allocation *joined(Allocation *left, Allocation *right) {
    if (!left || !right)
        return left ? left : right;
    if (left->tree.rank > right->tree.rank) {
        left->tree.right = joined(left->tree.right, right);
        return summed(left);
    }
    right->tree.left = joined(left, right->tree.left);
    return summed(right);
}

static void split(Allocation *node, uint64_t address, Allocation **below, Allocation **rest) {
    if (!node) {
        *below = *rest = NULL;
    } else if (node->address < address) {
        split(node->tree.right, address, &node->tree.right, rest);
        *below = summed(node);
    } else {
        split(node->tree.left, address, below, &node->tree.left);
        *rest = summed(node);
    }
}

static Allocation *without(Allocation *node, const Allocation *allocation) {
    if (node == allocation)
        return joined(node->tree.left, node->tree.right);
    Allocation **side = allocation->address < node->address ? &node->tree.left : &node->tree.right;
    *side = without(*side, allocation);
    return summed(node);
}

void addresses_add(Allocation *allocation) {
    static uint64_t ranks;
    Allocation **root = &roots[is_device_address(allocation->address)];
    Allocation *below;
    Allocation *above;
    allocation->tree.rank = random_below(&ranks, INT32_MAX);
    split(*root, allocation->address, &below, &above);
    *root = joined(joined(below, summed(allocation)), above);
}

void addresses_remove(const Allocation *allocation) {
    Allocation **root = &roots[is_device_address(allocation->address)];
    *root = without(*root, allocation);
}

static Allocation *first_past(Allocation *node, uint64_t address) {
    Allocation *found = NULL;
    while (node) {
        found = end_of(node) > address ? node : found;
        node = found == node ? node->tree.left : node->tree.right;
    }
    return found;
}

Allocation *allocation_past(uint64_t address) {
    Allocation *host = first_past(roots[0], address);
    Allocation *device = first_past(roots[1], address);
    return !host || (device && device->address < host->address) ? device : host;
}

Allocation *allocation_around(uint64_t address) {
    Allocation *found = first_past(roots[is_device_address(address)], address);
    return found && found->address <= address ? found : NULL;
}

/* Moves the address past the tree's allocations, or stops at room before or among them. */
static bool fits(const Allocation *node, uint64_t *address, uint64_t bytes, uint64_t step) {
    if (!node || *address + bytes <= node->tree.low)
        return node != NULL;
    if (node->tree.gap < bytes) {
        *address = align(node->tree.high, step);
        return false;
    }
    if (fits(node->tree.left, address, bytes, step) || *address + bytes <= node->address)
        return true;
    *address = align(end_of(node), step);
    return fits(node->tree.right, address, bytes, step);
}

uint64_t addresses_find_room(uint64_t from, uint64_t bytes, uint64_t step) {
    fits(roots[1], &from, bytes, step);
    return from;
}
