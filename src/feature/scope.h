/* Scopes. Every member is on the scope's stream, so that stream's lock guards them and the scope.
 */
#pragma once

#include "core/objects.h"
#include "feature/workspace.h"

/* A member that is no block of its own. */
typedef struct Piece {
    uint64_t address, bytes;
    Block *batch; /* null in the workspace */
} Piece;

/* Staging memory that a scope fills with one upload after another. It is held as a loan, so it goes
 * back once it is released and the stream has passed them. */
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
    StagingCursor cursor; /* a thread takes it out to use it */
    Workspace workspace;
    Block **blocks; /* each has its place here in `scope_index` */
    Piece *pieces;  /* in the order they were made */
    size_t block_count, block_room, piece_count, piece_room;
} Scope;

/* Makes a scope on the pool and the ready stream that the call names, with one user. */
Scope *scope_create(Call *call, const cupool_scope_options *options);

/* The call names no stream. */
void scope_drop_user(Call *call, Scope *scope);

/* The rest work on the scope that the call names, and fail the call. */

/* Makes a member for each size that is not 0, side by side, and sets addresses. */
bool scope_add(Call *call, const uint64_t *sizes, uint64_t count, uint64_t *addresses);

void scope_free(Call *call, uint64_t address);
void scope_detach(Call *call, uint64_t address);
