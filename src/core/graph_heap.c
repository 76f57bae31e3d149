#include "core/graph_heap.h"

#include "core/arena.h"
#include "core/capture.h"
#include "core/stream.h"

/* Under registry_lock: the heaps that have users. */
static List shared_heaps;

/* The heaps that have lost their last hold but have arenas. Each still has the holds' ref. */
static GraphHeap *_Atomic ended_heaps;

/* The new heap has one hold. */
static GraphHeap *create(Call *call) {
    GraphHeap *heap = call_alloc(call, sizeof *heap);
    if (heap)
        heap->holds = heap->refs = 1;
    return heap;
}

void graph_heap_drop_ref(GraphHeap *heap) {
    if (--heap->refs == 0)
        os_record_free(heap);
}

/* This also runs on a driver thread when a graph dies, where it may not call CUDA. So it leaves the
 * memory for a later call to retire. */
static void drop_hold(void *argument) {
    GraphHeap *heap = argument;
    if (--heap->holds)
        return;
    if (heap->refs == 1) {
        graph_heap_drop_ref(heap);
        return;
    }
    heap->next_ended = ended_heaps;
    while (!atomic_compare_exchange_weak(&ended_heaps, &heap->next_ended, heap))
        continue;
}

GraphHeap *graph_heap_create_shared(Call *call) {
    GraphHeap *heap = create(call);
    if (!heap)
        return NULL;
    heap->shared = true;
    heap->users = 1;
    WITH_LOCK (&registry_lock)
        list_append(&shared_heaps, &heap->link);
    return heap;
}

void graph_heap_drop_user(Call *call, GraphHeap *heap) {
    lock_take(&registry_lock);
    bool last = --heap->users == 0;
    if (last)
        list_remove(&shared_heaps, &heap->link);
    lock_drop(&registry_lock);
    if (!last)
        return;
    drop_hold(heap);
    graph_heaps_schedule_ended(call);
}

bool graph_heap_join(Call *call, GraphHeap *heap) {
    if (heap->capture_id == call->capture->id)
        return true;
    heap->holds++;
    CUresult result = capture_on_death(call->capture, call->stream->device, drop_hold, heap);
    if (!result)
        heap->capture_id = call->capture->id;
    return driver_ok(call, result, "tie memory to the graph");
}

GraphHeap *graph_heap_find_shared(const Call *call) {
    lock_take(&registry_lock);
    GraphHeap *heap = LIST_FIRST(GraphHeap, &shared_heaps);
    while (heap && heap->capture_id != call->capture->id)
        heap = LIST_NEXT(GraphHeap, heap);
    lock_drop(&registry_lock);
    return heap;
}

GraphHeap *graph_heap_open_own(Call *call) {
    GraphHeap *own = call->capture->heap;
    GraphHeap *fresh = own ? NULL : create(call);
    if (!fresh)
        return own;
    /* If another thread has made one meanwhile, the graph holds both, which is safe. */
    if (graph_heap_join(call, fresh))
        call->capture->heap = own = fresh;
    drop_hold(fresh);
    return own;
}

void graph_heaps_schedule_ended(Call *call) {
    GraphHeap *heap = ended_heaps ? atomic_exchange(&ended_heaps, NULL) : NULL;
    for (GraphHeap *next; heap; heap = next) {
        next = heap->next_ended;
        lock_take(&registry_lock);
        for (Link *link = heap->arenas.first; link; link = link->next) {
            Arena *arena = CONTAINER_OF(Arena, graph_link, link);
            WITH_LOCK (&arena->stream->lock)
                arena_schedule(call, arena);
        }
        lock_drop(&registry_lock);
        graph_heap_drop_ref(heap);
    }
}
