// Sends text through a block of the host device, and prints it with the library's version.
#include <cupool.h>

#include <stdio.h>

// cupool has these names inside it too.
extern "C" {
int world = 1, driver = 2;
int pool_create() {
    return world + driver;
}
}

int main() {
    cupool_device device;
    cupool_pool pool;
    cupool_stream stream;
    cupool_ptr ptr;
    char text[] = "cupool";
    char back[sizeof text] = "";
    if (cupool_device_open(CUPOOL_HOST, &device) || cupool_device_default_pool(device, &pool) ||
        cupool_device_default_stream(device, &stream) ||
        cupool_alloc(pool, sizeof text, stream, &ptr) ||
        cupool_copy(ptr, reinterpret_cast<uintptr_t>(text), sizeof text, stream, 0) ||
        cupool_copy(reinterpret_cast<uintptr_t>(back), ptr, sizeof text, stream, 0) ||
        cupool_free(ptr, 0)) {
        puts(cupool_last_error());
        return 1;
    }
    unsigned version = cupool_version();
    printf("%s %u.%u.%u\n", back, version / 1000000, version / 1000 % 1000, version % 1000);
    return pool_create() != 3;
}
