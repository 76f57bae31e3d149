/* Prefetch and advice. The ranges are not empty and do not wrap, and the rest has been checked. */
#pragma once

#include "base/call.h"

/* On the stream that the call names, which is ready. */
bool managed_prefetch(Call *call, uint64_t ptr, uint64_t bytes, int32_t ordinal);

bool managed_advise(Call *call, uint64_t ptr, uint64_t bytes, uint32_t advice, int32_t ordinal);
