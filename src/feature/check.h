/* Examining all of a checked pool at once; see core/guard.h. */
#pragma once

#include "core/objects.h"

/* Waits for the GPU, examines everything, and fails the call with the pool's oldest report. */
void check_pool(Call *call, Pool *pool);

/* Arranges for every checked pool to be examined when the process exits. Call it once a checked
 * pool has been made. */
void check_watch_exit(void);

/* A pause calls check_await_fills once it has set its flag, to wait for threads that are filling or
 * reading the pool. If it drops the contents, it calls check_before_discard once the GPU has
 * finished. A resume calls check_after_resume, which poisons the red zones again. All three do
 * nothing for an unchecked pool. */
void check_await_fills(const Pool *pool);
void check_before_discard(Pool *pool);
void check_after_resume(Pool *pool);

/* Waits for the stream that the call names, as a synchronize does. Then it examines the blocks of
 * checked pools that were freed there, and fails the call if its device has a report. */
void synchronize_and_check(Call *call);
