/* Scopes. All members are on the scope's stream, whose lock guards both them and the scope. */
#pragma once

#include "core/objects.h"
#include "feature/workspace.h"

/* A member that is part of the workspace or of a batch's block, and not a block of its own. */
typedef struct Piece {
    uint64_t address, bytes;
    Block *batch; /* null in the workspace */
} Piece;

/* The unused rest of a part of a staging slab, which a scope fills with one upload after another.
 * The part is wrapped in a borrowed buffer, whose release callback returns it to its slab
 * once the stream has completed those uploads. */
typedef struct StagingCursor {
    cupool_buffer loan;
    char *next;
    uint64_t left;
} StagingCursor;

typedef struct Scope {
    /* Fixed. It is a user of the pool and the stream. */
    Pool *pool;
    Stream *stream;
    bool overflows, named;
    char name[NAME_BYTES];

    uint32_t users;
    StagingCursor cursor; /* a thread swaps it for an empty one while it uses it */
    Workspace workspace;
    Block **blocks; /* each block's scope_index is its index here */
    Piece *pieces;  /* in the order they were made */
    size_t block_count, block_room, piece_count, piece_room;
} Scope;

/* Makes a scope with one user, on the pool and the stream that the call names, after
 * stream_ready. */
Scope *scope_create(Call *call, const cupool_scope_options *options);

/* The last user frees the members. call->stream must be null. */
void scope_drop_user(Call *call, Scope *scope);

/* The rest work on the scope that the call names, and report errors by failing the call. */

/* Makes a member for each size that is not 0, side by side, and sets addresses. */
bool scope_add(Call *call, const uint64_t *sizes, uint64_t count, uint64_t *addresses);

void scope_free(Call *call, uint64_t address);
void scope_detach(Call *call, uint64_t address);
