/* The extra steps of an allocation from a checked pool; see core/guard.h. */
#pragma once

#include "alloc/attempt.h"

/* Tends the quarantine, and fails the call if the pool has a report. Otherwise it pads the attempt,
 * unless the block is for a graph, which would repeat any fill at each launch. */
bool guarded_prepare(Call *call, Attempt *attempt);

/* Gives a new block of that pool its guard, its label and its poison. It needs the stream's lock,
 * and drops it for a moment. If it fails the call, the caller must free the block. */
bool guarded_begin(Call *call, const Attempt *attempt, Block *block, Label label);
