/* Copies on the stream that the call names, after stream_ready. The ranges are not empty and do not
 * wrap around. */
#pragma once

#include "copy/transfer.h"

/* Fills in the PointerInfo of both sides, and checks that the stream can copy between them. */
bool copy_check(Call *call, Copy *copy);

/* Runs checked copies in order. Even with none, CUPOOL_COPY_WAIT waits for the stream. */
bool copies_run(Call *call, Copy *copies, uint64_t count, uint32_t flags);

/* Both steps, for one range. */
bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags);
