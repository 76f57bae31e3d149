/* What a copy can be given: an address, a Buffer, or an array in host memory that has the buffer
 * protocol or DLPack. */
#ifndef CUPOOL_OPERAND_H
#define CUPOOL_OPERAND_H

#include "types.h"

/* The size of a bare address. */
#define UNSIZED UINT64_MAX

enum { MUST_BE_WRITABLE = 1, MAY_BE_ADDRESS = 2 };

typedef struct Operand {
    cupool_ptr address;
    uint64_t bytes;
    /* A memoryview or a second Buffer, which keeps the memory alive and in place while the GIL is
     * not held. Null for a bare address. */
    Object *holder;
} Operand;

/* Fills in a zeroed operand. name is the parameter's, for errors. Close it even if this fails. */
bool operand_open(Operand *operand, Object *memory, const char *name, unsigned flags);

static inline void operand_close(const Operand *operand) {
    python.drop_reference(operand->holder);
}

/* Finds the size of a copy, given the sizes of its two sides, and checks that it fits both. It is
 * nbytes, or if that is None the source's size, or else the destination's. */
bool read_size(uint64_t to, uint64_t from, Object *nbytes, uint64_t *out);

#endif
