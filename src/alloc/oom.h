/* The message of an allocation that has run out of memory. */
#pragma once

#include "alloc/grow.h"

/* Fails the call with the figures, and what they point to. */
void oom_explain(Call *call, const AllocAttempt *attempt);
