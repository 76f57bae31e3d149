/* What an allocation does when it has found no room. The remedies come in order of their cost, and
 * the allocation tries again after each, so it does the least that will serve. */
#pragma once

#include "alloc/attempt.h"

/* Applies the next remedy. Returns false if none is left, or if it fails the call. */
bool shortage_relieve(Call *call, Attempt *attempt);

/* Gives back what the pool took in vain. */
void shortage_give_up(const Attempt *attempt);
