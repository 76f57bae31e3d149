#ifndef CUPOOL_CONTENDERS_H
#define CUPOOL_CONTENDERS_H

#include "contender.h"
#include "cupool.h"

/* All of them work on one created stream of this device. */
extern cupool_device device;

/* raw frees on stream 0, and named on its stream's handle. */
extern const Contender driver_pool, raw, named, buffers, direct;

void contenders_start(void);

/* Loads PyTorch's from the library at a path, or returns null for a null path. */
const Contender *contender_load_torch(const char *path);

void contenders_synchronize(void);

/* Ends the program unless the status is CUPOOL_OK. */
static inline void must(cupool_status status) {
    _Noreturn void contenders_fail(void);
    if (__builtin_expect(status, 0))
        contenders_fail();
}

#endif
