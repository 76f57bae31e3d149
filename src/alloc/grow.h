/* One attempt to find a block: in the heap, by growing the heap, or straight from a provider. */
#pragma once

#include "alloc/attempt.h"

/* Returns a block. Otherwise it has failed the call, or left the reason in the attempt. */
Block *grow_and_lock(Call *call, AllocAttempt *attempt);
