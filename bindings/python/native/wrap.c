/* Wrapping memory and taking a reference to its owner are one C call, since in Python a
 * KeyboardInterrupt could arrive between the two. */
#include "python.h"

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
