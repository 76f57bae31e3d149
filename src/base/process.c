#include "base/process.h"

/* Every call reads this, so it must not share a cache line with anything that is often written. */
_Alignas(CACHE_LINE) _Atomic ProcessState process_state;
