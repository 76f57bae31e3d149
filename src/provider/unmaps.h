/* Unmapping pages for a release.
 *
 * cuda.h allows cuMemUnmap to wait for the GPU, which a release must never do. But the program may
 * make no further call, and the memory must still go back. So a release lists its pages here, and a
 * short-lived thread unmaps them. That thread needs no context and touches no pool, so the caller
 * may destroy either at once. */
#pragma once

#include "driver/types.h"

#include <stdbool.h>

/* unmaps_add_page lists a page to be unmapped. unmaps_add_addresses lists a reservation to be
 * freed, after all that is listed so far. They return false if there is no memory for the
 * record. */
bool unmaps_add_page(uint64_t address, uint64_t bytes);
bool unmaps_add_addresses(uint64_t address, uint64_t bytes);

/* Whether anything is listed, or is being unmapped. */
bool unmaps_are_due(void);

/* Does all that is listed, on this thread. Call it before mapping anything, since the new page may
 * have the address of a listed one. Call it too wherever a call promises that memory has gone
 * back. */
CUresult unmaps_finish(void);
