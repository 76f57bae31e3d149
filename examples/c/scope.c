/* An operation takes its temporaries from a scope, and moves its result out. */
#include "example.h"

#include <string.h>

/* A kernel would go where the copies are. */
static cupool_ptr concatenate(cupool_pool pool, cupool_stream stream, const float *left,
                              const float *right, uint64_t bytes) {
    cupool_scope_options options = {.struct_size = sizeof options, .name = "concatenate"};
    cupool_scope scope;
    check(cupool_scope_create(pool, stream, &options, &scope));

    const cupool_ptr sources[] = {(uintptr_t)left, (uintptr_t)right};
    const uint64_t sizes[] = {bytes, bytes};
    cupool_ptr inputs[2];
    cupool_ptr result;
    check(cupool_scope_upload_batch(scope, sources, sizes, 2, inputs));
    check(cupool_scope_alloc(scope, 2 * bytes, &result));
    check(cupool_copy(result, inputs[0], bytes, stream, 0));
    check(cupool_copy(result + bytes, inputs[1], bytes, stream, 0));

    check(cupool_scope_detach(scope, result));
    check(cupool_release(scope)); /* frees the inputs, after the copies */
    return result;
}

int main(void) {
    cupool_device device = open_device();
    cupool_stream stream;
    cupool_pool pool;
    check(cupool_stream_create(device, 0, &stream));
    check(cupool_device_default_pool(device, &pool));

    const float left[] = {1, 2.5F};
    const float right[] = {-3, 0.1F};
    cupool_ptr result = concatenate(pool, stream, left, right, sizeof left);
    char text[128];
    uint64_t shown;
    check(cupool_format(result, 4, CUPOOL_TYPE_FLOAT32, stream, text, sizeof text, &shown));
    expect(strcmp(text, "1, 2.5, -3, 0.1") == 0, "both halves");
    printf("[%s]\n", text);

    check(cupool_free(result, 0));
    check(cupool_release(pool));
    check(cupool_release(stream));
    check(cupool_release(device));
    return 0;
}
