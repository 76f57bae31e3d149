/* Copies, on the stream that the call names, which is ready. The ranges are not empty
 * and do not wrap. */
#pragma once

#include "copy/transfer.h"

/* Finds the places at a copy's addresses, and checks that the stream can copy between them. */
bool copy_check(Call *call, Copy *copy);

/* Makes checked copies in order. With none, it still waits if it is told to. */
bool copies_run(Call *call, const Copy *copies, uint64_t count, uint32_t flags);

/* Both steps, for one range. */
bool copy_range(Call *call, uint64_t dst, uint64_t src, uint64_t bytes, uint32_t flags);
