#include "base/heap_blocks.h"

#include <stdlib.h>

/* One granule covers any span. */
#define WHOLE_SHIFT   40
#define BATCH_RECORDS 127

typedef struct RecordBatch {
    Block blocks[BATCH_RECORDS];
    struct RecordBatch *next;
} RecordBatch;

NOINLINE bool heap_add_records(Heap *heap) {
    RecordBatch *batch = os_record_alloc(sizeof *batch);
    if (!batch)
        return false;
    batch->next = heap->batches;
    heap->batches = batch;
    for (int i = BATCH_RECORDS - 1; i >= 0; i--)
        record_put(heap, &batch->blocks[i]);
    return true;
}

void heap_free_records(Heap *heap) {
    while (heap->batches) {
        RecordBatch *batch = heap->batches;
        heap->batches = batch->next;
        os_record_free(batch);
    }
}

bool heap_begin_span(Heap *heap, Span *span, HeapClass size_class) {
    static const uint8_t shifts[] = {HEAP_UNIT_SHIFT, LARGE_SHIFT, WHOLE_SHIFT};
    span->shift = shifts[size_class];
    if (!records_reserve(heap, 3))
        return false;
    span->starts = calloc(span_granules(span), sizeof(Block *));
    if (!span->starts)
        return false;
    span->size_class = (uint8_t)size_class;
    span->used = span->recent = 0;
    span->first = record_take(heap);
    *span->first = (Block){.span = span,
                           .units = (uint32_t)(span->bytes >> HEAP_UNIT_SHIFT),
                           .before = &heap->sentinel,
                           .after = &heap->sentinel};
    return true;
}

void heap_end_span(Heap *heap, Span *span) {
    record_put(heap, span->first);
    free((void *)span->starts);
    span->starts = NULL;
    span->first = NULL;
}
