/* One attempt to find memory for a block: in the heap, by growing it, or straight from a store. */
#ifndef CUPOOL_ALLOC_OBTAIN_H
#define CUPOOL_ALLOC_OBTAIN_H

#include "core/objects.h"

/* Why there was no memory. */
typedef enum { SHORT_OF_MEMORY, SHORT_OF_CAPACITY, SHORT_OF_LIMIT, SHORT_OF_HEADROOM } Shortage;

typedef struct Request {
    Arena *arena;
    uint64_t bytes, alignment;
    Origin origin;
    bool aside;      /* the stream cannot be enqueued on */
    CUresult result; /* of the last attempt that failed */
    Shortage shortage;
    bool overshot; /* the store grew into the headroom, and has yet to be trimmed */
    bool spill_failed;
    bool sparing; /* it has done so before, so a heap takes as little as will do */
} Request;

/* Returns a block with the stream locked. Otherwise it has failed the call, or left the reason in
 * the request. */
Block *obtain(Call *call, Request *request);

/* Returns to a store memory that was just taken, and for which there is no record. */
void obtain_undo(Device *device, Store *store, uint64_t base, uint64_t bytes, CUstream on);

#endif
