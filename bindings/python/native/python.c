/* Operations of two steps, such as wrapping memory and taking a reference to its owner. In Python a
 * KeyboardInterrupt could arrive between the steps, so each pair is one C call. */
#include "python.h"

Python python;

EXPORT void cupool_python_start(const Python *calls) {
    python = *calls;
}

/* Returns the address of a contiguous memoryview's bytes, which is valid while the memoryview
 * lives. The caller holds the GIL. */
EXPORT void *cupool_python_address(Object *memory) {
    View view;
    if (python.get_buffer(memory, &view, 0) != 0)
        return NULL;
    void *address = view.address;
    python.release_buffer(&view);
    return address;
}

EXPORT cupool_status cupool_python_alloc(cupool_pool pool, uint64_t bytes, cupool_stream stream,
                                         cupool_ptr *out) {
    return cupool_alloc(pool, bytes, stream, out);
}

/* Wraps memory in a buffer, or registers it if ownership is 0. It holds a reference to owner until
 * cupool and the GPU have finished with the memory. The caller does not hold the GIL. */
EXPORT cupool_status cupool_python_wrap(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                        uint32_t ownership, Object *owner, cupool_buffer *out) {
    cupool_buffer_wrap_options options = {sizeof options, 0, gil_drop_reference, owner};
    cupool_status status = ownership
                               ? cupool_buffer_wrap_ex(ptr, bytes, stream, ownership, &options, out)
                               : cupool_buffer_register(ptr, bytes, stream, &options, out);
    if (status == CUPOOL_OK) {
        int state = python.take_lock();
        python.add_reference(owner);
        python.drop_lock(state);
    }
    return status;
}
