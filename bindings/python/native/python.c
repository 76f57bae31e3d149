/* Steps that a KeyboardInterrupt must not come between, and so cannot be two calls from Python. */
#include "python.h"

Python python;

EXPORT void cupool_python_start(const Python *calls) {
    python = *calls;
}

/* With the GIL: the address of a contiguous memoryview, which holds its memory itself. */
EXPORT void *cupool_python_address(Object *memory) {
    View view;
    if (python.get_buffer(memory, &view, 0) != 0)
        return NULL;
    void *address = view.address;
    python.release_buffer(&view);
    return address;
}

static void let_go(void *owner, cupool_ptr ptr, uint64_t bytes) {
    (void)ptr;
    (void)bytes;
    int state = python.take_lock();
    python.drop_reference(owner);
    python.drop_lock(state);
}

/* Without the GIL: wraps memory, or with ownership 0 registers it, and holds a reference to an
 * object until cupool and the GPU have finished with it. */
EXPORT cupool_status cupool_python_wrap(cupool_ptr ptr, uint64_t bytes, cupool_stream stream,
                                        uint32_t ownership, Object *owner, cupool_buffer *out) {
    cupool_buffer_wrap_options options = {sizeof options, 0, let_go, owner};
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
