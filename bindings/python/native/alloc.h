/* Allocating a Buffer, for the built-ins of other files. */
#ifndef CUPOOL_PYTHON_ALLOC_H
#define CUPOOL_PYTHON_ALLOC_H

#include "types.h"

/* Allocates from a Pool on a Stream. The tag is a str or None. */
Object *buffer_new(Object *pool, uint64_t bytes, Object *stream, uint64_t alignment, Object *tag);

#endif
