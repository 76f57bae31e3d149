/* Fills a range on the stream that the call names, after stream_ready. The range is not empty and
 * does not wrap around. */
#pragma once

#include "base/call.h"

bool fill_range(Call *call, uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes,
                uint32_t flags);
