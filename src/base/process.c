#include "base/process.h"

/* Every call reads this, so it must not share a cache line with anything that is often written. */
_Alignas(CACHE_LINE) _Atomic ProcessState process_state;

uint64_t thread_serial(void) {
    static _Atomic uint64_t last_serial;
    static _Thread_local uint64_t serial;
    if (UNLIKELY(!serial))
        serial = ++last_serial;
    return serial;
}
