#ifndef CUPOOL_CONTENDERS_H
#define CUPOOL_CONTENDERS_H

#include "contender.h"
#include "cupool.h"
#include "native.h"

/* All of them work on one created stream of this device. */
extern cupool_device device;
extern cupool_stream stream;
extern CUstream native_stream;

/* raw frees on stream 0, and named on its stream's handle. */
extern const Contender driver_pool, raw, named, buffers, direct, expandable, shareable;
extern const Contender driver_pinned, pinned;

void contenders_start(void);

/* Makes the device's context current, which another thread needs before it calls the driver. */
void contenders_enter_context(void);

/* Loads PyTorch's from the library at a path. */
const Torch *contender_load_torch(const char *path);

void contenders_synchronize(void);

/* These end the program unless the call succeeded. */
static inline void must_drive(CUresult result) {
    _Noreturn void contenders_fail_driver(CUresult result);
    if (__builtin_expect(result, 0))
        contenders_fail_driver(result);
}

static inline void must(cupool_status status) {
    _Noreturn void contenders_fail(void);
    if (__builtin_expect(status, 0))
        contenders_fail();
}

#endif
