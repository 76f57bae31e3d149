/* Why an allocation has run out of memory. */
#pragma once

#include "alloc/attempt.h"

/* Whether a request would not fit on a GPU even if every cache were emptied and every free
 * finished. */
bool oom_is_past_reclaiming(Pool *pool, uint64_t bytes);

/* Fails the call with the pool's and the device's figures, and the likeliest cause. */
void oom_explain(Call *call, const Attempt *attempt);
