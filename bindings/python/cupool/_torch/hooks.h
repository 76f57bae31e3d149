/* What the C++ allocator uses of the package's native library. None of it needs the GIL. */
#ifndef CUPOOL_TORCH_HOOKS_H
#define CUPOOL_TORCH_HOOKS_H

#include <cupool.h>

#ifndef EXPORT
#define EXPORT extern "C"
#endif

#define MAX_DEVICES 64

/* The pool that serves a GPU, which is opened on first use. Its handle is never released. If there
 * is none, this returns 0, and cupool_last_error says why. */
EXPORT cupool_pool cupool_python_torch_pool(int device);

/* The handle for a CUstream of the pool's device, which is wrapped with those flags on first use.
 * The handle is never released. */
EXPORT cupool_status cupool_python_torch_stream(cupool_pool pool, void *native, uint32_t flags,
                                                cupool_stream *out);

/* The CUstream of a stream that has been wrapped so, or else null. */
EXPORT void *cupool_python_torch_native_stream(uint64_t stream_id);

/* Allocates a raw block, with this thread's tag and source line. heap and address are as in
 * cupool_alloc_options, and may be 0. */
EXPORT cupool_status cupool_python_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                         cupool_graph_heap heap, cupool_ptr address,
                                         cupool_ptr *out);

#endif
