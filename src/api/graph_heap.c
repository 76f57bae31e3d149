/* Entry points for graph heaps. */
#include "core/graph_heap.h"
#include "api/abi.h"

cupool_status cupool_graph_heap_create(uint32_t flags, cupool_graph_heap *out) {
    BEGIN_CALL(call, __func__);
    if (reserve_handle(call, out) && check_flags(call, flags, 0))
        issue_handle(call, KIND_GRAPH_HEAP, graph_heap_create_shared(call), out);
    return call_end(call);
}

cupool_status cupool_graph_heap_join(cupool_graph_heap heap, cupool_stream stream) {
    BEGIN_CALL(call, __func__);
    if (use_graph_heap(call, heap) && use_ready_stream(call, stream) &&
        (call->capture || FAIL(call, INVALID_ARGUMENT,
                               "the stream has no valid capture under way; begin the capture, and "
                               "then join the heap")))
        graph_heap_join(call, call->graph_heap);
    return call_end(call);
}
