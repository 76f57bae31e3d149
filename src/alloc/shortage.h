/* The message of an allocation that has run out of memory. */
#ifndef CUPOOL_ALLOC_SHORTAGE_H
#define CUPOOL_ALLOC_SHORTAGE_H

#include "alloc/obtain.h"

/* Fails the call with the figures, and what they point to. */
void shortage_explain(Call *call, const Request *request);

#endif
