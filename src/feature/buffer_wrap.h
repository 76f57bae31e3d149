/* Buffers of memory that exists already: adopted, borrowed or registered. */
#pragma once

#include "base/call.h"

/* These work on the stream that the call names. The range does not wrap around. */
bool buffer_wrap(Call *call, uint64_t ptr, uint64_t bytes, bool owned,
                 const cupool_buffer_wrap_options *options, cupool_buffer *out);
bool buffer_register(Call *call, uint64_t ptr, uint64_t bytes,
                     const cupool_buffer_wrap_options *options, cupool_buffer *out);
