/* How a pool fragments. A real one places its allocations in one range of addresses, and needs
 * memory for every step of 32 MiB that a live one touches. It takes the best fit among the holes
 * left by recent frees. If none fits, it merges those with the older holes and takes the best fit
 * there. On eight loads, this rule came within 2% of what an H100's pool reserved. */
#include "sim.h"

#include <stdlib.h>

#define GRAIN 512
#define STEPS (16 * sim_capacity / POOL_STEP)

typedef struct Hole {
    Link link;
    uint64_t start, end;
} Hole;

static void add_hole(List *holes, Hole *hole) {
    LIST_FOR_EACH (Hole, other, holes) {
        if (other->end == hole->start)
            hole->start = other->start;
        else if (other->start == hole->end)
            hole->end = other->end;
        else
            continue;
        list_remove(holes, &other->link);
        free(other);
    }
    list_append(holes, &hole->link);
}

static Hole *best_fit(List *holes, uint64_t bytes) {
    Hole *best = NULL;
    LIST_FOR_EACH (Hole, hole, holes) {
        uint64_t size = hole->end - hole->start;
        if (size >= bytes && (!best || size < best->end - best->start ||
                              (size == best->end - best->start && hole->start < best->start)))
            best = hole;
    }
    return best;
}

static Hole *new_hole(uint64_t start, uint64_t end) {
    Hole *hole = sim_new(sizeof *hole);
    *hole = (Hole){.start = start, .end = end};
    return hole;
}

uint64_t placement_add(Placement *placement, uint64_t bytes) {
    if (!placement->users) {
        placement->users = sim_new(STEPS * sizeof *placement->users);
        add_hole(&placement->older, new_hole(0, STEPS * POOL_STEP));
    }
    bytes = align(bytes, GRAIN);
    List *holes = &placement->recent;
    Hole *hole = best_fit(holes, bytes);
    if (!hole) {
        holes = &placement->older;
        LIST_FOR_EACH (Hole, recent, &placement->recent)
            add_hole(holes, recent);
        placement->recent = (List){0};
        hole = best_fit(holes, bytes);
    }
    if (!hole)
        misuse("a pool's range of addresses is full");
    uint64_t place = hole->start;
    hole->start += bytes;
    if (hole->start == hole->end) {
        list_remove(holes, &hole->link);
        free(hole);
    }
    for (uint64_t step = place / POOL_STEP; step * POOL_STEP < place + bytes; step++)
        placement->steps_used += !placement->users[step]++;
    return place;
}

void placement_remove(Placement *placement, uint64_t place, uint64_t bytes) {
    bytes = align(bytes, GRAIN);
    add_hole(&placement->recent, new_hole(place, place + bytes));
    for (uint64_t step = place / POOL_STEP; step * POOL_STEP < place + bytes; step++)
        placement->steps_used -= !--placement->users[step];
}

void placement_clear(Placement *placement) {
    LIST_FOR_EACH (Hole, hole, &placement->recent)
        free(hole);
    LIST_FOR_EACH (Hole, hole, &placement->older)
        free(hole);
    free(placement->users);
    *placement = (Placement){0};
}
