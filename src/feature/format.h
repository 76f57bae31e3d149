/* Formats an array of numbers as text. */
#pragma once

#include "base/call.h"

#define FORMAT_MIN_CAPACITY 4

/* The size of an element of a CUPOOL_TYPE_ value, or 0 for an unknown type. */
uint64_t format_width(uint32_t type);

/* Does cupool_format on the stream that the call names, after stream_ready and the argument
 * checks. */
bool format_range(Call *call, uint64_t src, uint64_t count, uint32_t type, char *text,
                  uint64_t capacity, uint64_t *shown);
