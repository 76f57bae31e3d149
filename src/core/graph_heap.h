/* Graph heaps, which let a capture reuse its temporaries.
 *
 * A graph runs a stream's work in the order of its capture, so a block that is freed during the
 * capture can serve a later allocation on that stream, as it could outside one. But each launch
 * uses the same addresses again, so that memory must go to nobody else. Such blocks therefore come
 * from arenas of their own, which belong to a GraphHeap. While anything holds it, its arenas retire
 * no memory and give none to others. Afterwards they retire all that they can. */
#pragma once

#include "core/objects.h"

/* Returns a heap with one user, or fails the call. */
GraphHeap *graph_heap_create_shared(Call *call);
void graph_heap_drop_user(Call *call, GraphHeap *heap);
void graph_heap_drop_ref(GraphHeap *heap);

/* The next three are for a call whose stream has a capture under way. */

/* Gives the graph that is being captured a hold on a heap, or fails the call. The heap must have
 * some other hold already. */
bool graph_heap_join(Call *call, GraphHeap *heap);

/* The shared heap that the capture has joined, or null. The graph's hold keeps it alive. */
GraphHeap *graph_heap_find_shared(const Call *call);

/* The graph's own heap, which is made on first need, or fails the call. */
GraphHeap *graph_heap_open_own(Call *call);

/* If any heap has lost its last hold since this was last called, this has the call drain the
 * streams that such heaps have arenas on. */
void graph_heaps_schedule_ended(Call *call);

/* Whether the block lies in a heap that the capture has joined. */
static inline bool block_is_in_heap_of(const Block *block, const Capture *capture) {
    const Segment *segment = block_segment(block);
    const GraphHeap *heap = segment->origin == ORIGIN_HEAP ? segment->arena->graph_heap : NULL;
    return heap && heap->capture_id == capture->id;
}

/* Under its stream's lock: whether a block is a temporary of the capture. Freeing one needs no use
 * on the graph's timeline, because the graph holds the block's heap and no other stream can have
 * used the block. */
static inline bool block_is_temporary(const Block *block, const Capture *capture) {
    return block_is_in_heap_of(block, capture) && !block->uses && !(block->extras & BLOCK_EXPORTED);
}
