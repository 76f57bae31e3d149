/* Pageable copies that keep nobody waiting. The stream itself moves each chunk between pageable
 * memory and a pinned block, by a host function, and between that block and the GPU. */
#pragma once

#include "copy/transfer.h"

/* transfer_enqueue for a copy that has one pageable side, on an open stream. */
bool staged_copy_async(Call *call, const Copy *copy);
