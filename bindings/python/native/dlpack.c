/* DLPack capsules. Their deleters are in C, because a consumer may call one without the GIL, or
 * after the interpreter has shut down. */
#include "python.h"

#include <stdlib.h>

typedef struct Tensor {
    void *data;
    int32_t device_type, device_id, dimensions;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct Legacy {
    Tensor tensor;
    void *context;
    void (*deleter)(struct Legacy *);
} Legacy;

typedef struct Versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct Versioned *);
    uint64_t flags;
    Tensor tensor;
} Versioned;

typedef struct Export {
    union {
        Legacy legacy;
        Versioned versioned;
    };
    cupool_buffer buffer;
    int64_t sizes[]; /* the shape, then the strides */
} Export;

static const char legacy_name[] = "dltensor";
static const char versioned_name[] = "dltensor_versioned";
static const char used_legacy_name[] = "used_dltensor";
static const char used_versioned_name[] = "used_dltensor_versioned";

/* ---- Exporting ---- */

static void end(Export *export) {
    cupool_release(export->buffer);
    free(export);
}

static void end_legacy(Legacy *tensor) {
    end(tensor->context);
}

static void end_versioned(Versioned *tensor) {
    end(tensor->context);
}

/* Frees an export that nobody consumed. A consumer renames the capsule, so that neither name
 * matches here, and calls the deleter itself later. */
static void end_capsule(Object *capsule) {
    if (python.capsule_is_valid(capsule, legacy_name))
        end(python.capsule_get_pointer(capsule, legacy_name));
    else if (python.capsule_is_valid(capsule, versioned_name))
        end(python.capsule_get_pointer(capsule, versioned_name));
}

/* Makes a capsule of a tensor in row-major order. The capsule takes over the buffer's handle, and
 * *buffer becomes 0. The caller holds the GIL. */
EXPORT Object *cupool_python_export(cupool_buffer *buffer, const Tensor *tensor, int versioned,
                                    uint64_t flags) {
    size_t count = (size_t)tensor->dimensions;
    Export *export = malloc(sizeof *export + 2 * count * sizeof(int64_t));
    if (!export)
        return python.no_memory();
    Tensor copy = *tensor;
    copy.shape = export->sizes;
    copy.strides = export->sizes + count;
    for (size_t i = count, stride = 1; i-- > 0; stride *= (size_t)tensor->shape[i]) {
        copy.shape[i] = tensor->shape[i];
        copy.strides[i] = (int64_t)stride;
    }
    if (versioned)
        export->versioned = (Versioned){1, 0, export, end_versioned, flags, copy};
    else
        export->legacy = (Legacy){copy, export, end_legacy};
    export->buffer = *buffer;
    *buffer = 0;
    Object *capsule =
        python.capsule_new(export, versioned ? versioned_name : legacy_name, end_capsule);
    if (!capsule)
        end(export);
    return capsule;
}

/* ---- Importing ---- */

/* Returns the tensor in a capsule, or null if the capsule was consumed or has an unknown version.
 * The caller holds the GIL. */
EXPORT const Tensor *cupool_python_peek(Object *capsule, uint64_t *flags) {
    *flags = 0;
    if (python.capsule_is_valid(capsule, legacy_name))
        return &((const Legacy *)python.capsule_get_pointer(capsule, legacy_name))->tensor;
    const Versioned *found = python.capsule_is_valid(capsule, versioned_name)
                                 ? python.capsule_get_pointer(capsule, versioned_name)
                                 : NULL;
    if (!found || found->major != 1)
        return NULL;
    *flags = found->flags;
    return &found->tensor;
}

/* Runs the producer's deleter, which DLPack allows to be null. It may run Python code, so an
 * exception that is under way is set aside meanwhile. */
static void end_import(Object *owner) {
    Object *error[3];
    python.fetch_error(&error[0], &error[1], &error[2]);
    if (python.capsule_is_valid(owner, used_legacy_name)) {
        Legacy *tensor = python.capsule_get_pointer(owner, used_legacy_name);
        if (tensor->deleter)
            tensor->deleter(tensor);
    } else {
        Versioned *tensor = python.capsule_get_pointer(owner, used_versioned_name);
        if (tensor->deleter)
            tensor->deleter(tensor);
    }
    python.restore_error(error[0], error[1], error[2]);
}

/* Renames a capsule, and returns an object that runs the producer's deleter when it is freed. The
 * two are one C call, since in Python a KeyboardInterrupt could arrive between them. It returns
 * None if the capsule was consumed already. The caller holds the GIL. */
EXPORT Object *cupool_python_consume(Object *capsule) {
    bool legacy = python.capsule_is_valid(capsule, legacy_name);
    if (!legacy && !python.capsule_is_valid(capsule, versioned_name))
        return hold(package.none);
    void *tensor = python.capsule_get_pointer(capsule, legacy ? legacy_name : versioned_name);
    const char *used_name = legacy ? used_legacy_name : used_versioned_name;
    Object *owner = python.capsule_new(tensor, used_name, end_import);
    if (owner)
        python.capsule_set_name(capsule, used_name);
    return owner;
}
