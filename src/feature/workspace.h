/* A scope's workspace: a caller's buffer that members are carved from. Other streams may have used
 * it before the scope, or may be using it still. */
#pragma once

#include "base/call.h"

/* Of the members of a workspace or a batch. Callers size their workspaces by it. */
#define MEMBER_ALIGN 256

typedef struct Workspace {
    cupool_buffer buffer; /* 0 if the scope has none */
    uint64_t start, end;
    uint64_t top; /* the start of the unused part; under the lock of the scope's stream */
    bool rewinds; /* top may move back down when the last members are freed */
} Workspace;

/* Makes a buffer the workspace, with a handle of its own, or fails the call. The stream that the
 * call names waits for every stream that has used the buffer. */
bool workspace_take(Call *call, Workspace *workspace, cupool_buffer buffer);

/* Makes the call's stream wait for those streams again. During a capture it cannot, and may return
 * false without failing the call. */
bool workspace_follow(Call *call, const Workspace *workspace);

/* Fails the call if the workspace lies in a paused pool. */
bool workspace_check_running(Call *call, const Workspace *workspace);
