/* What an allocation does besides, in a checked pool; see core/guard.h. */
#pragma once

#include "alloc/attempt.h"

/* Tends the quarantine, and fails the call if the pool has a report. Otherwise it pads the attempt,
 * unless the block is for a graph, which would repeat any fill at each launch. */
bool guarded_prepare(Call *call, Attempt *attempt);

/* With the stream's lock, which it drops meanwhile: gives a new block of that pool its guard, its
 * label and its poison. If it fails the call, the block has only to be freed. */
bool guarded_begin(Call *call, const Attempt *attempt, Block *block, Label label);
