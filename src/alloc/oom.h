/* The message of an allocation that has run out of memory. */
#ifndef CUPOOL_ALLOC_OOM_H
#define CUPOOL_ALLOC_OOM_H

#include "alloc/grow.h"

/* Fails the call with the figures, and what they point to. */
void oom_explain(Call *call, const AllocAttempt *attempt);

#endif
