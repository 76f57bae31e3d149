/* Blocking copies between pageable memory and a GPU, through the staging slabs. */
#pragma once

#include "copy/staged_ring.h"
#include "copy/transfer.h"

/* Makes a copy on the open stream that the call names, and waits for it. The copy has been checked
 * and its stream uses recorded. Returns false, with nothing copied, if the driver's own copy should
 * be used instead. Otherwise call->status tells whether it succeeded.
 *
 * alone says that this is the call's only copy. Staging a small copy costs a synchronization, which
 * is not worth it in a batch. */
bool staged_copy_sync(Call *call, const Copy *copy, bool alone);

/* The same for a copy that is known to be large. */
bool staged_copy_large(Call *call, const StagedCopy *job);
