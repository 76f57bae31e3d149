/* The handles for PyTorch's streams. */
#include "hooks.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Wrapping a stream takes several driver calls, so each CUstream is wrapped once for each pool and
 * kept in a hash table. The key is the CUstream's value, as in PyTorch's own allocator. Entries are
 * never removed, so a reader needs no lock. */
typedef struct Known {
    struct Known *next;
    cupool_pool pool;
    void *native;
    cupool_stream stream;
} Known;

static Known *_Atomic known[64];

cupool_status cupool_torch_stream(cupool_pool pool, void *native, uint32_t flags,
                                  cupool_stream *out) {
    Known *_Atomic *list = &known[(uintptr_t)native * UINT64_C(0x9e3779b97f4a7c15) >> 58];
    for (const Known *each = *list; each; each = each->next) {
        if (each->pool == pool && each->native == native) {
            *out = each->stream;
            return CUPOOL_OK;
        }
    }
    cupool_device device;
    cupool_status status = cupool_get_device(pool, &device);
    if (!status)
        status = cupool_stream_wrap(device, native, CUPOOL_BORROWED, flags, out);
    cupool_release(device);
    Known *fresh = status ? NULL : malloc(sizeof *fresh);
    if (fresh) {
        *fresh = (Known){*list, pool, native, *out};
        while (!atomic_compare_exchange_weak(list, &fresh->next, fresh))
            continue;
    }
    return status;
}

void *cupool_torch_native_stream(uint64_t stream_id) {
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        uint64_t id;
        for (const Known *each = known[i]; each; each = each->next)
            if (!cupool_stream_get_id(each->stream, &id) && id == stream_id)
                return each->native;
    }
    return NULL;
}
