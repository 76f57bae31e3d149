/* Taking an expandable pool off its GPU, and bringing it back. */
#pragma once

#include "core/objects.h"

/* keep says that the contents are kept in host memory. */
bool pool_pause(Call *call, Pool *pool, bool keep);
bool pool_resume(Call *call, Pool *pool);
