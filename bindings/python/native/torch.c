/* What PyTorch's allocators call: cupool's C++ one, and PyTorch's own under a MemPool. These run on
 * any thread, whether or not it holds the GIL. */
#include "python.h"

#include "../../torch/hooks.h"

#include <stdatomic.h>

/* The GIL can be let go only by a thread that holds it, so this takes it first. */
cupool_status cupool_torch_receive(const void *descriptor, uint64_t bytes, cupool_stream stream,
                                   cupool_buffer *out) {
    int state = python.take_lock();
    cupool_status status = CUPOOL_OK;
    WITHOUT_GIL (thread)
        status = cupool_buffer_receive(descriptor, bytes, stream, out);
    python.drop_lock(state);
    return status;
}

/* ---- Under torch.cuda.MemPool, where null means out of memory ---- */

EXPORT void cupool_python_torch_free(void *ptr, size_t bytes, int device, void *native) {
    (void)bytes;
    (void)device;
    (void)native;
    gil_is_forbidden = true;
    /* PyTorch counts on this to wait for the GPU, as cudaFree does. */
    cupool_pointer_mark_exported((uintptr_t)ptr);
    cupool_free((uintptr_t)ptr, 0);
    gil_is_forbidden = false;
}

#define SLOTS(X)                                                                                   \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

/* PyTorch passes no user data to a hook, so each pool needs a function of its own. */
#define X(slot)                                                                                    \
    static cupool_pool pool_##slot;                                                                \
    static void *allocate_##slot(size_t bytes, int device, void *native) {                         \
        return allocate_or_null(pool_##slot, bytes, device, native);                               \
    }

static void *allocate_or_null(cupool_pool pool, size_t bytes, int device, void *native) {
    cupool_pool_info info = {.struct_size = sizeof info};
    cupool_stream stream;
    cupool_ptr ptr = 0;
    gil_is_forbidden = true;
    if (!cupool_pool_get_info(pool, &info) && info.ordinal == device &&
        !cupool_torch_stream(pool, native, CUPOOL_STREAM_KEEP_PROMISE, &stream))
        cupool_torch_alloc(pool, bytes, stream, 0, 0, &ptr);
    gil_is_forbidden = false;
    return (void *)(uintptr_t)ptr;
}

SLOTS(X)
#undef X

typedef void *Allocate(size_t bytes, int device, void *native);

/* Binds the hook at an index to a pool and returns it, or null if there is no such hook. The pool's
 * handle must never be released. */
EXPORT Allocate *cupool_python_torch_hook(int index, cupool_pool pool) {
#define X(slot)                                                                                    \
    if (index == (slot)) {                                                                         \
        pool_##slot = pool;                                                                        \
        return allocate_##slot;                                                                    \
    }
    SLOTS(X)
#undef X
    return NULL;
}

/* ---- Each GPU's pool, after install ---- */

static _Atomic cupool_pool pools[MAX_DEVICES];

/* Returns 0 if the GPU has no pool, and also if the package raised an exception. */
static cupool_pool ask_package(int device) {
    Object *handle = python.call_with(package.torch_pool_for, "i", device);
    cupool_pool pool = handle ? python.to_integer(handle) : 0;
    python.drop_reference(handle);
    return pool;
}

/* A Ctrl-C that comes while PyTorch starts CUDA is raised by the next Python code to run, which is
 * this call. It cannot unwind through PyTorch. So the package is asked again, and the exception is
 * raised once the program's own code runs. A ctypes callback could not do that: it drops an
 * exception that comes before its first statement, and returns garbage. */
static cupool_pool open_pool(int device) {
    int state = python.take_lock();
    cupool_pool pool = ask_package(device);
    if (python.error()) {
        Object *error[3];
        python.fetch_error(&error[0], &error[1], &error[2]);
        pool = ask_package(device);
        python.restore_error(error[0], error[1], error[2]);
        gil_raise_later();
    }
    python.drop_lock(state);
    return pool;
}

cupool_pool cupool_torch_pool(int device) {
    if ((unsigned)device >= MAX_DEVICES)
        return 0;
    /* The allocator compares pools by handle, so threads that race here all use the first. */
    cupool_pool none = 0;
    if (!pools[device])
        atomic_compare_exchange_strong(&pools[device], &none, open_pool(device));
    return pools[device];
}
