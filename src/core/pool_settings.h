/* Checking, applying and reading back a pool's settings. */
#pragma once

#include "core/objects.h"

/* A new pool gets its defaults, and then has its options applied. pool_configure changes them
 * later. */
void pool_set_defaults(Pool *pool);
bool pool_apply(Call *call, Pool *pool, const cupool_pool_options *options);
bool pool_configure(Call *call, Pool *pool, const cupool_pool_options *options);
void pool_describe(const Pool *pool, cupool_pool_info *info);
