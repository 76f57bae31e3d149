/* Exits with live objects, after setting up a handler that frees some once the driver is gone. */
#include "cupool.h"

#include <stdlib.h>
#include <unistd.h>

static cupool_device device;
static cupool_pool pool, paused;
static cupool_stream stream, other;
static cupool_buffer buffer, forgotten;
static cupool_scope scope;
static cupool_ptr first, second, away;

static void free_late(void) {
    cupool_ptr ptr;
    if (cupool_alloc(pool, 1, stream, &ptr) != CUPOOL_ERROR_EXITING ||
        cupool_pool_resume(paused) != CUPOOL_ERROR_EXITING)
        _exit(2);
    if (cupool_free(first, 0) || cupool_free(second, other) ||
        cupool_buffer_release_on(buffer, other) || cupool_release(stream) || cupool_release(pool) ||
        cupool_free(away, 0) || cupool_release(paused) || cupool_release(scope) ||
        cupool_release(device))
        _exit(3);
}

/* Leaves a scope, a pinned block, staging memory and idle workers. */
static int use_host_memory(void) {
    static char bytes[8 << 20];
    cupool_pool_options options = {.struct_size = sizeof options, .memory = CUPOOL_MEMORY_PINNED};
    cupool_pool pinned;
    cupool_ptr ptr;
    return cupool_pool_create(device, &options, &pinned) || cupool_alloc(pinned, 1, stream, &ptr) ||
           cupool_scope_create(pool, stream, NULL, &scope) ||
           cupool_scope_upload(scope, (uintptr_t)bytes, sizeof bytes, &ptr) ||
           cupool_scope_upload(scope, (uintptr_t)bytes, 1, &ptr);
}

static int leave_a_paused_pool(void) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    return cupool_pool_create(device, &options, &paused) ||
           cupool_alloc(paused, 1 << 20, stream, &away) || cupool_pool_pause(paused, 0);
}

int main(int argc, char **argv) {
    (void)argv;
    /* Handlers run in reverse, so this one comes after the library's and the driver's. */
    if (argc > 1 && atexit(free_late) != 0)
        return 1;
    return cupool_device_open(0, &device) || cupool_pool_create(device, NULL, &pool) ||
           cupool_stream_create(device, 0, &stream) || cupool_stream_create(device, 0, &other) ||
           cupool_alloc(pool, 1000, stream, &first) || cupool_alloc(pool, 1000, stream, &second) ||
           cupool_buffer_alloc(pool, 1 << 20, stream, &buffer) ||
           cupool_buffer_alloc(pool, 1 << 20, other, &forgotten) ||
           cupool_fill(first, 1, 1, 1000, other, 0) || leave_a_paused_pool() || use_host_memory();
}
