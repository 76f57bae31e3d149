/* What a copy can be given: an address, a Buffer, or anything with the buffer protocol. */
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

/* Fills in an operand that is zero. name is its parameter's. Close it even if this fails. */
bool operand_open(Operand *operand, Object *memory, const char *name, unsigned flags);

static inline void operand_close(const Operand *operand) {
    python.drop_reference(operand->holder);
}

/* Checks the size of a copy between two sizes. It is nbytes, or if that is None the source's size,
 * or else the destination's. */
bool read_size(uint64_t to, uint64_t from, Object *nbytes, uint64_t *out);

#endif
