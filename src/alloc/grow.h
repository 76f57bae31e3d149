/* Getting new memory from a pool's provider: a chunk, pages for a range, or a single block. */
#pragma once

#include "alloc/attempt.h"

Block *grow_and_lock(Call *call, Attempt *attempt);
