#include "core/graph_heap.h"

#include "core/capture.h"
#include "core/stream.h"

/* Under registry_lock: the heaps that have users. */
static List shared_heaps;

static atomic_bool any_ended;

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
    any_ended = true;
    graph_heap_drop_ref(heap);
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

static bool has_ended_heap(const Stream *stream) {
    const Arena *arena = stream->arenas;
    while (arena && (!arena->graph_heap || arena->graph_heap->holds))
        arena = arena->next;
    return arena != NULL;
}

void graph_heaps_schedule_ended(Call *call) {
    if (!any_ended || !atomic_exchange(&any_ended, false))
        return;
    lock_take(&registry_lock);
    LIST_FOR_EACH (Device, device, &devices) {
        LIST_FOR_EACH (Stream, stream, &device->streams)
            WITH_LOCK (&stream->lock)
                if (has_ended_heap(stream))
                    stream_schedule(call, stream);
    }
    lock_drop(&registry_lock);
}
