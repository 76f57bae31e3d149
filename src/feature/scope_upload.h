/* Fills a scope's new members, packing neighbours into one transfer. */
#pragma once

#include "base/call.h"

/* Does scope_add, and copies each source into its member. The ranges do not wrap around. */
bool scope_upload(Call *call, const uint64_t *srcs, const uint64_t *sizes, uint64_t count,
                  uint64_t *addresses);
