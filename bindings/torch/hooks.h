/* What the C++ allocator needs of the binding that installs it, which is Python's or .NET's. Any
 * thread may call these. */
#ifndef CUPOOL_TORCH_HOOKS_H
#define CUPOOL_TORCH_HOOKS_H

#include <cupool.h>

#if defined(__cplusplus)
#define HOOK extern "C"
#elif defined(_WIN32)
#define HOOK
#else
#define HOOK __attribute__((visibility("default")))
#endif

#define MAX_DEVICES 64

/* ---- Each binding has its own of these ---- */

/* The pool that serves a GPU, which is opened on first use. Its handle is never released. If there
 * is none, this returns 0, and cupool_last_error says why. */
HOOK cupool_pool cupool_torch_pool(int device);

/* Allocates a raw block. heap and address are as in cupool_alloc_options, and may be 0. */
HOOK cupool_status cupool_torch_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                      cupool_graph_heap heap, cupool_ptr address, cupool_ptr *out);

/* Comes just before a free, so that the binding can call cupool_note_source. */
HOOK void cupool_torch_note_free(void);

/* Does a cupool_buffer_receive. That may wait for the sender, so the binding lets other threads
 * run. */
HOOK cupool_status cupool_torch_receive(const void *descriptor, uint64_t bytes,
                                        cupool_stream stream, cupool_buffer *out);

/* ---- Each compiles streams.c for these ---- */

/* The handle for a CUstream of the pool's device, which is wrapped with those flags on first use.
 * The handle is never released. */
HOOK cupool_status cupool_torch_stream(cupool_pool pool, void *native, uint32_t flags,
                                       cupool_stream *out);

/* The CUstream of a stream that has been wrapped so, or else null. */
HOOK void *cupool_torch_native_stream(uint64_t stream_id);

#endif
