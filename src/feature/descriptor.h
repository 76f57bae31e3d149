/* The bytes that describe a shared pool, block or buffer to another process on this machine. The
 * layout stays as it is, since the two processes may have different versions of cupool. */
#pragma once

#include "base/call.h"
#include "driver/types.h"

typedef enum { DESCRIBES_POOL = 1, DESCRIBES_BLOCK = 2, DESCRIBES_BUFFER = 3 } Subject;

typedef struct Descriptor {
    char magic[6];
    uint8_t version, subject;
    uint64_t token;                 /* the pool's */
    uint64_t serial, offset, bytes; /* the allocation's serial, and the block's range in it */
    CUuuid gpu;
    CUmemPoolPtrExportData data;
    uint64_t checksum; /* of all before it */
} Descriptor;

/* Checks that the caller's buffer can hold a descriptor. */
bool descriptor_check_room(Call *call, const void *out, uint64_t capacity);

/* Adds the header and the checksum, and writes the descriptor to the caller's buffer. */
void descriptor_write(Descriptor descriptor, Subject subject, void *out);

/* Reads and checks a descriptor, or fails the call. The checks catch accidents, not a hostile
 * exporter. */
bool descriptor_read(Call *call, const void *theirs, uint64_t bytes, Subject subject,
                     Descriptor *descriptor);

/* Checks that this system shares memory, and that the device is the descriptor's GPU. */
bool descriptor_check_gpu(Call *call, const Descriptor *descriptor, const struct Device *device);
