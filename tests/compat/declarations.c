/* Holds our declarations of the driver against NVIDIA's headers. */
#include <cuda.h>
#include <cudaTypedefs.h>

#include "driver/api.h"
#include "native_api.h"

#include <criterion/criterion.h>
#include <stddef.h>
#include <stdint.h>

/* NVIDIA names the type after the call, and not after its exported symbol. */
typedef PFN_cuStreamGetCtx_v12050 PFN_cuStreamGetCtx_v2_v12050;

Test(declarations, signatures_are_those_of_their_pinned_versions) {
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators. */
#define X(name, version, parameters)                                                               \
    cr_expect(_Generic((PFN_##name##_v##version)0, CUresult(*) parameters : 1, default : 0), #name);
    /* NOLINTEND(bugprone-macro-parentheses) */
    DRIVER_ENTRIES(X)
    DRIVER_CALLS(X)
    NATIVE_CALLS(X)
#undef X
}

Test(declarations, constants_have_their_values) {
#define X(name, value) cr_expect_eq((int)(name), value, #name);
    DRIVER_CONSTANTS(X)
    NATIVE_CONSTANTS(X)
#undef X
}

Test(declarations, enums_are_32_bits_and_objects_are_pointers) {
#define X(name) cr_expect_eq(sizeof(name), 4, #name);
    DRIVER_ENUMS(X)
    NATIVE_ENUMS(X)
#undef X
#define X(name) cr_expect_eq((name)NULL, (void *)NULL, #name);
    DRIVER_OBJECTS(X)
    NATIVE_OBJECTS(X)
#undef X
}

/* What driver_types.h spells out by hand, as seen through either header. */
#define SHAPES                                                                                     \
    sizeof(CUdevice), sizeof(CUdeviceptr), sizeof(cuuint64_t), sizeof(CUmemLocation),              \
        offsetof(CUmemLocation, type), offsetof(CUmemLocation, id), sizeof(CUmemPoolProps),        \
        offsetof(CUmemPoolProps, location), (size_t)CU_STREAM_LEGACY,                              \
        (size_t)CU_STREAM_PER_THREAD, sizeof(CUmemAccessDesc), offsetof(CUmemAccessDesc, flags),   \
        sizeof(CUuuid), sizeof(CUmemPoolPtrExportData), sizeof(CUDA_MEMCPY2D),                     \
        sizeof(CUmemGenericAllocationHandle), sizeof(CUmemAllocationProp),                         \
        offsetof(CUmemAllocationProp, type), offsetof(CUmemAllocationProp, location)

/* Each field that we name differently: its struct, our name and theirs. */
#define FIELDS(X)                                                                                  \
    X(CUmemPoolProps, allocation_type, allocType)                                                  \
    X(CUmemPoolProps, handle_types, handleTypes)                                                   \
    X(CUDA_MEMCPY2D, from.type, srcMemoryType)                                                     \
    X(CUDA_MEMCPY2D, from.address, srcDevice)                                                      \
    X(CUDA_MEMCPY2D, from.pitch, srcPitch)                                                         \
    X(CUDA_MEMCPY2D, to.type, dstMemoryType)                                                       \
    X(CUDA_MEMCPY2D, to.address, dstDevice)                                                        \
    X(CUDA_MEMCPY2D, to.pitch, dstPitch)                                                           \
    X(CUDA_MEMCPY2D, width, WidthInBytes)                                                          \
    X(CUDA_MEMCPY2D, rows, Height)

#define OURS(type, ours, theirs)   offsetof(type, ours),
#define THEIRS(type, ours, theirs) offsetof(type, theirs),

static const size_t theirs[] = {FIELDS(THEIRS) SHAPES};

#undef CU_STREAM_LEGACY
#undef CU_STREAM_PER_THREAD
#undef CU_MEMHOSTALLOC_PORTABLE
#undef CU_MEMHOSTALLOC_DEVICEMAP
#undef CU_MEMHOSTREGISTER_PORTABLE
#undef CU_MEMHOSTREGISTER_DEVICEMAP
#undef CU_DEVICE_CPU

#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wunused-local-typedefs"

/* Inside a function, our names hide NVIDIA's. */
Test(declarations, structs_have_their_layouts) {
#include "driver/types.h"
    const size_t ours[] = {FIELDS(OURS) SHAPES};
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++)
        cr_expect_eq(ours[i], theirs[i], "shape %zu", i);
}
