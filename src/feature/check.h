/* Examining all of a checked pool at once; see core/guard.h. */
#pragma once

#include "core/objects.h"

/* Waits for the GPU, examines everything, and fails the call with the pool's oldest report. */
void check_pool(Call *call, Pool *pool);

/* Has every checked pool examined when the process exits. It comes once one has been made. */
void check_watch_exit(void);

/* A pause calls the first once it has set its flag, and the second once the GPU has finished, if it
 * drops the contents. The third comes after a resume. They do nothing for an unchecked pool. */
void check_await_fills(const Pool *pool);
void check_before_discard(Pool *pool);
void check_after_resume(Pool *pool);
