/* A scope's workspace, which other streams may have used before it or beside it. */
#pragma once

#include "base/call.h"

typedef struct Workspace {
    cupool_buffer buffer; /* 0 if the scope has none */
    uint64_t start, end;
    uint64_t top; /* where it is unused from; under the lock of the scope's stream */
    bool rewinds; /* the room that freed members leave at its end can be used again */
} Workspace;

/* Takes a view of a buffer, once the stream that the call names comes after those that have used
 * it. */
bool workspace_take(Call *call, Workspace *workspace, cupool_buffer buffer);

/* Orders that stream after them again. In a capture this may be false without failing the call. */
bool workspace_follow(Call *call, const Workspace *workspace);
