/* PyTorch's allocator hooks. They run on any thread, without the GIL. */
#include "python.h"

#include "../cupool/_torch/hooks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Streams ---- */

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

EXPORT cupool_status cupool_python_torch_stream(cupool_pool pool, void *native, uint32_t flags,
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

EXPORT void *cupool_python_torch_native_stream(uint64_t stream_id) {
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        uint64_t id;
        for (const Known *each = known[i]; each; each = each->next)
            if (!cupool_stream_get_id(each->stream, &id) && id == stream_id)
                return each->native;
    }
    return NULL;
}

static cupool_status find_stream(cupool_pool pool, void *native, cupool_stream *out) {
    return cupool_python_torch_stream(pool, native, CUPOOL_STREAM_KEEP_PROMISE, out);
}

static cupool_status allocate(cupool_pool pool, size_t bytes, void *native, cupool_ptr *out) {
    cupool_stream stream;
    cupool_status status = find_stream(pool, native, &stream);
    return status ? status : cupool_python_alloc(pool, bytes, stream, 0, 0, out);
}

EXPORT void cupool_python_torch_free(void *ptr, size_t bytes, int device, void *native) {
    (void)bytes;
    (void)device;
    (void)native;
    gil_is_forbidden = true;
    cupool_free((uintptr_t)ptr, 0);
    gil_is_forbidden = false;
}

/* ---- Under torch.cuda.MemPool, where null means out of memory ---- */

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
    cupool_ptr ptr = 0;
    gil_is_forbidden = true;
    if (!cupool_pool_get_info(pool, &info) && info.ordinal == device)
        allocate(pool, bytes, native, &ptr);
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

/* ---- As the global allocator when the C++ one cannot be built, where a failure has to be thrown
 * ---- */

typedef struct Location {
    const char *function, *file;
    uint32_t line;
} Location;

/* A callback of torch.py, and then its _SYMBOLS in order. Any but the first two may be null. */
typedef struct Torch {
    cupool_pool (*pool_for)(int device); /* gives a handle that is never released, or 0 */
    void (*fail)(const char *function, const char *file, uint32_t line, const char *message);
    void *(*allocate_exception)(size_t bytes);
    void (*throw_exception)(void *exception, const void *type, void (*destroy)(void *));
    void (*make_string)(void *string, const char *text, const void *allocator);
    void (*destroy_string)(void *string);
    void (*make_error)(void *error, Location location, void *string);
    const void *out_of_memory_type;
} Torch;

static Torch torch;
static _Atomic cupool_pool pools[MAX_DEVICES];

EXPORT void cupool_python_torch_start(const Torch *calls) {
    torch = *calls;
}

EXPORT cupool_pool cupool_python_torch_pool(int device) {
    if ((unsigned)device >= MAX_DEVICES)
        return 0;
    /* Threads that race here agree on the first handle, so that it can stand for the pool. */
    cupool_pool none = 0;
    if (!pools[device])
        atomic_compare_exchange_strong(&pools[device], &none, torch.pool_for(device));
    return pools[device];
}

/* PyTorch exports no function that throws c10::OutOfMemoryError, so this does by hand what a C++
 * throw does. That class adds no member to c10::Error, whose constructor therefore builds it. The
 * sizes of the exception and of std::string are unknown in C, so both get ample room. */
static void throw_out_of_memory(const char *message) {
    void *string[16];
    char allocator = 0;
    void *error = torch.allocate_exception(1024);
    torch.make_string(string, message, &allocator);
    torch.make_error(error, (Location){__func__, "cupool", 0}, string);
    torch.destroy_string(string);
    /* The first virtual function is the destructor. */
    torch.throw_exception(error, torch.out_of_memory_type, **(void (***)(void *))error);
}

static void throw_failure(cupool_status status) {
    char message[2048];
    bool short_of_memory = status == CUPOOL_ERROR_OUT_OF_MEMORY;
    (void)snprintf(message, sizeof message, "%s%s", short_of_memory ? "CUDA out of memory. " : "",
                   cupool_last_error());
    if (short_of_memory && torch.allocate_exception && torch.throw_exception && torch.make_string &&
        torch.destroy_string && torch.make_error && torch.out_of_memory_type)
        throw_out_of_memory(message);
    torch.fail(__func__, "cupool", 0, message);
}

EXPORT void *cupool_python_torch_alloc(size_t bytes, int device, void *native) {
    cupool_ptr ptr = 0;
    cupool_pool pool = cupool_python_torch_pool(device);
    if (!pool)
        torch.fail(__func__, "cupool", 0,
                   "cupool could not open a pool on this GPU; pass one to install");
    cupool_status status = allocate(pool, bytes, native, &ptr);
    if (status)
        throw_failure(status);
    return (void *)(uintptr_t)ptr;
}

/* PyTorch does not say which GPU the stream is on, so this tries each, starting with the tensor's.
 * A tensor whose memory is not cupool's is ignored. */
EXPORT void cupool_python_torch_record_stream(void *ptr, void *native) {
    cupool_pointer_info info = {.struct_size = sizeof info};
    if (!ptr || cupool_pointer_get_info((uintptr_t)ptr, &info) || info.ordinal < 0)
        return;
    cupool_stream stream = 0;
    cupool_status status = CUPOOL_ERROR_WRONG_DEVICE;
    for (int i = 0; i < MAX_DEVICES && status == CUPOOL_ERROR_WRONG_DEVICE; i++) {
        cupool_pool pool = pools[(info.ordinal + i) % MAX_DEVICES];
        if (pool)
            status = find_stream(pool, native, &stream);
    }
    if (!status)
        status = cupool_pointer_mark_used_ex((uintptr_t)ptr, stream, CUPOOL_MARK_ORDERED);
    if (status)
        throw_failure(status);
}

EXPORT void cupool_python_torch_empty_cache(void) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (pools[device])
            cupool_pool_trim(pools[device], 0);
}
