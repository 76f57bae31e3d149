/* Memory as text. */
#pragma once

#include "base/call.h"

#define FORMAT_MIN_CAPACITY 4

/* The bytes in an element of a CUPOOL_TYPE_ value, or 0 if it is none. */
uint64_t format_width(uint32_t type);

/* cupool_format on the ready stream that the call names, with its arguments checked. */
bool format_range(Call *call, uint64_t src, uint64_t count, uint32_t type, char *text,
                  uint64_t capacity, uint64_t *shown);
