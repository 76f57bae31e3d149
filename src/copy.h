/* Copies and fills, on the stream that the call names, which is ready. The ranges are not empty
 * and do not wrap. */
#ifndef CUPOOL_COPY_H
#define CUPOOL_COPY_H

#include "objects.h"

bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags);
bool fill_range(Call *call, uint64_t dst, uint32_t value, uint32_t width, uint64_t bytes,
                uint32_t flags);

/* Marks as used the block at the start of a range, if there is one, and every loan within it. */
bool range_mark_used(Call *call, uint64_t start, uint64_t bytes);

#endif
