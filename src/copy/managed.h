/* Prefetch and advice for managed memory. The caller has checked the arguments, and the ranges are
 * not empty. */
#pragma once

#include "base/call.h"

/* Enqueues on the stream that the call names, after stream_ready. */
bool managed_prefetch(Call *call, uint64_t ptr, uint64_t bytes, int32_t ordinal);

bool managed_advise(Call *call, uint64_t ptr, uint64_t bytes, uint32_t advice, int32_t ordinal);
