/* Fills a scope's new members, packing neighbours into one transfer. */
#pragma once

#include "base/call.h"

/* scope_add, and fills the members. The ranges have been checked for wrapping. */
bool scope_upload(Call *call, const uint64_t *srcs, const uint64_t *sizes, uint64_t count,
                  uint64_t *addresses);
