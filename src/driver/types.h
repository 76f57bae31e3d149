/* Declares the types and constants that driver/api.h lists, so that the build needs no cuda.h. */
#pragma once

#include "driver/api.h"

#include <stddef.h>
#include <stdint.h>

#define X(name) typedef int32_t name;
DRIVER_ENUMS(X)
#undef X

#define X(name) typedef struct name##Object *name; /* NOLINT(bugprone-macro-parentheses) */
DRIVER_OBJECTS(X)
#undef X

#define X(name, value) name = (value),
enum { DRIVER_CONSTANTS(X) };
#undef X

#define CU_STREAM_LEGACY     ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef uint64_t cuuint64_t;
typedef void (*CUhostFn)(void *);

typedef struct CUmemLocation {
    int32_t type, id;
} CUmemLocation;

typedef struct CUmemPoolProps {
    int32_t allocation_type, handle_types;
    CUmemLocation location;
    uint64_t unused[9];
} CUmemPoolProps;

typedef struct CUmemAllocationProp {
    int32_t type, handle_types;
    CUmemLocation location;
    uint64_t unused[2];
} CUmemAllocationProp;

typedef struct CUmemAccessDesc {
    CUmemLocation location;
    CUmemAccess_flags flags;
} CUmemAccessDesc;

typedef struct CUuuid {
    char bytes[16];
} CUuuid;

typedef struct CUmemPoolPtrExportData {
    unsigned char bytes[64];
} CUmemPoolPtrExportData;

typedef struct CopyEnd2D {
    size_t x, y;
    int32_t type;
    void *host;
    CUdeviceptr address;
    void *array;
    size_t pitch;
} CopyEnd2D;

typedef struct CUDA_MEMCPY2D {
    CopyEnd2D from, to;
    size_t width, rows;
} CUDA_MEMCPY2D;
