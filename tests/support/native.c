#include "native.h"

#include <dlfcn.h>
#include <stdlib.h>

Native cu;

bool native_load(void) {
    const char *path = getenv("CUPOOL_DRIVER");
    void *library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW);
    if (!library)
        return false;
    cu.sim = dlsym(library, "cupool_sim");
    if (cu.sim)
        cu.sim->refuse_null_streams();
    *(void **)&cu.cuGetProcAddress = dlsym(library, "cuGetProcAddress_v2");
    if (!cu.cuGetProcAddress)
        return false;
#define X(name, version, parameters)                                                               \
    cu.cuGetProcAddress(#name, (void **)&cu.name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    DRIVER_CALLS(X)
    NATIVE_CALLS(X)
#undef X
    return true;
}

bool native_start(void) {
    return native_load() && cu.cuInit(0) == CUDA_SUCCESS;
}
