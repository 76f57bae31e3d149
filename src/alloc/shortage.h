/* What an allocation does when it has found no room. The remedies come in order of their cost, and
 * the allocation tries again after each, so it does the least that will serve. */
#pragma once

#include "alloc/attempt.h"

/* Applies the next remedy. Returns false if none is left, or if it fails the call. */
bool shortage_relieve(Call *call, Attempt *attempt);

/* A driver pool that has refused a request is left holding all of the device's free memory. This
 * trims it back to its size before the refusal. */
void shortage_give_up(const Attempt *attempt);

/* ---- Calls that are no allocation ----
 *
 * Streams, events and pools take the GPU's memory too. UNTIL_IT_FITS runs its statement, and runs
 * it again for as long as the driver has no memory for it and some remedy is left. The first trims
 * the GPU's pools, and the others are those pools' pressure callbacks. The statement must be safe
 * to repeat after a failure, and must not leave the loop. */

typedef struct Relief {
    bool has_begun, has_trimmed;
    Pool *pool; /* whose callbacks are running; holds a ref */
    Pressure pressure;
} Relief;

bool shortage_try_again(Call *call, const Device *device, Relief *relief);

#define UNTIL_IT_FITS(call, device)                                                                \
    for (Relief relief = {0}; !relief.has_begun || shortage_try_again(call, device, &relief);      \
         relief.has_begun = true)
