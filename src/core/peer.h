/* Which devices may touch a pool's memory. The ordinals have been checked. */
#pragma once

#include "core/objects.h"

bool peer_get_access(Call *call, Pool *pool, int32_t ordinal, uint32_t *access);
bool peer_set_access(Call *call, Pool *pool, int32_t ordinal, uint32_t access);
