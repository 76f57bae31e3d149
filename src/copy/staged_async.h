/* Copies of pageable memory that do not block the caller. Each burst passes through a pinned block,
 * in stream order: a host function copies the pageable side, and the driver copies the GPU's. */
#pragma once

#include "copy/transfer.h"

/* transfer_enqueue for a copy that has one pageable side, on an open stream. */
bool staged_copy_async(Call *call, const Copy *copy);
