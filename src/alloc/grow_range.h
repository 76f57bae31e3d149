/* Growing the heap of a paged pool, by mapping pages into one of its ranges. */
#pragma once

#include "alloc/attempt.h"

/* Returns a large block. Otherwise it has failed the call, or left the reason in the attempt. */
Block *grow_range_and_lock(Call *call, AllocAttempt *attempt);
