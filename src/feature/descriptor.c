#include "feature/descriptor.h"

#include "base/heap.h"
#include "core/device.h"

#include <inttypes.h>
#include <string.h>

#define VERSION 1
/* Before a block lie the padding that aligns it and, in a checked pool, a red zone as long as its
 * alignment. */
#define OFFSET_LIMIT (2 * HEAP_MAX_ALIGN)

_Static_assert(sizeof(Descriptor) == CUPOOL_DESCRIPTOR_BYTES, "the layout has no padding");

static const char magic[6] = {'c', 'u', 'p', 'o', 'o', 'l'};

static const struct {
    const char *name, *writer;
} subjects[] = {[DESCRIBES_POOL] = {"pool", "cupool_pool_export"},
                [DESCRIBES_BLOCK] = {"block", "cupool_pointer_export"},
                [DESCRIBES_BUFFER] = {"sent buffer", "cupool_buffer_send"}};

/* FNV-1a. */
static uint64_t checksum(const Descriptor *descriptor) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < offsetof(Descriptor, checksum); i++)
        hash = (hash ^ ((const unsigned char *)descriptor)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static bool check_present(Call *call, const void *descriptor) {
    return descriptor ||
           FAIL(call, NULL_ARGUMENT,
                "descriptor is null; pass the address of CUPOOL_DESCRIPTOR_BYTES bytes");
}

bool descriptor_check_room(Call *call, const void *out, uint64_t capacity) {
    return check_present(call, out) &&
           (capacity >= sizeof(Descriptor) ||
            FAIL(call, INVALID_ARGUMENT,
                 "the capacity is %" PRIu64 " bytes; pass at least %zu, CUPOOL_DESCRIPTOR_BYTES",
                 capacity, sizeof(Descriptor)));
}

void descriptor_write(Descriptor descriptor, Subject subject, void *out) {
    memcpy(descriptor.magic, magic, sizeof magic);
    descriptor.version = VERSION;
    descriptor.subject = (uint8_t)subject;
    descriptor.checksum = checksum(&descriptor);
    memcpy(out, &descriptor, sizeof descriptor);
}

bool descriptor_read(Call *call, const void *theirs, uint64_t bytes, Subject subject,
                     Descriptor *descriptor) {
    if (!check_present(call, theirs))
        return false;
    if (bytes < sizeof *descriptor)
        return FAIL(call, BAD_DESCRIPTOR,
                    "the descriptor is cut short, at %" PRIu64 " of %zu bytes; send all of it",
                    bytes, sizeof *descriptor);
    memcpy(descriptor, theirs, sizeof *descriptor);
    if (memcmp(descriptor->magic, magic, sizeof magic) != 0 ||
        descriptor->checksum != checksum(descriptor) || descriptor->offset >= OFFSET_LIMIT ||
        descriptor->offset % HEAP_UNIT || descriptor->bytes > HEAP_MAX_BYTES ||
        (descriptor->subject == DESCRIBES_BLOCK && !descriptor->bytes))
        return FAIL(call, BAD_DESCRIPTOR,
                    "the descriptor is damaged, or is not cupool's; send it as bytes, not as text");
    if (descriptor->version != VERSION)
        return FAIL(call, BAD_DESCRIPTOR,
                    "the descriptor has version %d, and this cupool reads %d; use a newer cupool",
                    descriptor->version, VERSION);
    return descriptor->subject == subject ||
           FAIL(call, BAD_DESCRIPTOR, "the descriptor is not a %s's; pass one from %s",
                subjects[subject].name, subjects[subject].writer);
}

bool descriptor_check_gpu(Call *call, const Descriptor *descriptor, const Device *device) {
    if (!OS_SHARES_POOLS)
        return FAIL(call, NOT_SUPPORTED,
                    "pools can be shared only on Linux; send a copy of the bytes instead");
    return (device_is_gpu(device) &&
            memcmp(&descriptor->gpu, &device->uuid, sizeof(CUuuid)) == 0) ||
           FAIL(call, WRONG_DEVICE,
                "the pool is another GPU's; open the GPU that the exporter has, whose ordinal may "
                "differ here");
}
