/* Copies between pageable memory and a GPU, through staging memory. */
#pragma once

#include "copy/transfer.h"

/* Makes a checked and marked copy on the open stream that the call names, and waits for it, or
 * fails the call. Returns false, having done nothing, where the driver's own copy is the better
 * way. A small copy is worth a wait of its own only if it is the call's only one. */
bool staged_copy_sync(Call *call, const Copy *copy, bool alone);
