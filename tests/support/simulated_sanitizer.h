/* What a test can ask of libsimulated_sanitizer.so, which it finds with dlsym. */
#ifndef CUPOOL_SIMULATED_SANITIZER_H
#define CUPOOL_SIMULATED_SANITIZER_H

#include <stdbool.h>
#include <stdint.h>

/* Whether the tool would let a kernel touch these bytes. */
bool sanitizer_allows(uint64_t address, uint64_t bytes);

#endif
