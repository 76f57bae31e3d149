#include "base/process.h"

/* Every call reads process_state, so it must not share a line with a lock. */
_Alignas(CACHE_LINE) _Atomic ProcessState process_state;
_Alignas(CACHE_LINE) Lock registry_lock;
_Alignas(CACHE_LINE) Lock table_lock;
