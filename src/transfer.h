/* Moves the bytes of a copy that has been checked and marked. */
#ifndef CUPOOL_TRANSFER_H
#define CUPOOL_TRANSFER_H

#include "copy.h"

/* Checks that the stream that the call names can copy to or from another GPU's memory. */
bool transfer_check_reach(Call *call, const Place *remote);

/* Enqueues it on the GPU stream that the call names, or fails the call. */
bool transfer_enqueue(Call *call, const Copy *copy);

void transfer_by_cpu(const Copy *copy);

/* Whether any stream has yet to finish a copy that it runs on the CPU. */
bool transfer_has_errands(void);

#endif
