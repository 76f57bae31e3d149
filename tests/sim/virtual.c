/* Virtual memory: reserved addresses, physical memory, and the mappings between them. */
#include "sim.h"

#include <stdlib.h>

/* Reservations are made up, at addresses that no process can have, and are never used twice. */
#define FIRST_ADDRESS (UINT64_C(1) << 48)
#define GRANULARITY   (UINT64_C(2) << 20)
#define POISON_BYTES  4096

typedef struct Reservation {
    uint64_t base, bytes;
    bool freed;
} Reservation;

typedef struct Physical {
    Allocation *memory;
    unsigned refs; /* its handle and its mappings */
    bool exportable;
    int file; /* that holds its bytes once it is shared, or -1 */
    bool is_imported;
} Physical;

/* In order of address. */
static Reservation *reservations;
static size_t reservation_count, live_count;

bool is_virtual_address(uint64_t address) {
    return address >= FIRST_ADDRESS;
}

static int compare(const void *key, const void *item) {
    uint64_t address = *(const uint64_t *)key;
    const Reservation *reservation = item;
    return address < reservation->base ? -1 : address - reservation->base >= reservation->bytes;
}

/* The reservation that holds all of a range, or null. */
static Reservation *reservation_of(uint64_t address, uint64_t bytes) {
    Reservation *found =
        reservations ? bsearch(&address, reservations, reservation_count, sizeof *found, compare)
                     : NULL;
    return found && !found->freed && address + bytes <= found->base + found->bytes ? found : NULL;
}

void virtual_reservation(uint64_t address, uint64_t *base, uint64_t *bytes) {
    const Reservation *reservation = reservation_of(address, 1);
    *base = reservation->base;
    *bytes = reservation->bytes;
}

static bool has_mappings(uint64_t address, uint64_t bytes) {
    const Allocation *next = allocation_past(address);
    return next && next->address < address + bytes;
}

uint64_t virtual_translate(const Allocation *mapping, uint64_t address) {
    return mapping->physical->memory->address + (address - mapping->address);
}

bool virtual_is_usable(uint64_t address, uint64_t bytes, int ordinal) {
    const Allocation *mapping = NULL;
    for (uint64_t at = address; at < address + bytes; at = mapping->address + mapping->bytes)
        if (!(mapping = allocation_around(at)) || (ordinal >= 0 && !mapping->granted[ordinal]))
            return false;
    return reservation_of(address, bytes) != NULL;
}

void virtual_list(FILE *out) {
    if (live_count)
        (void)fprintf(out, "reservation(%zu of them) ", live_count);
}

/* ---- Addresses ---- */

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    ENTER();
    TRY(context_thread_state());
    if (!bytes || bytes % GRANULARITY || alignment > GRANULARITY || hint || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > sim_max_reservation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    const Reservation *last = reservations ? &reservations[reservation_count - 1] : NULL;
    *out = last ? last->base + last->bytes : FIRST_ADDRESS;
    /* The array doubles whenever its length is a power of two. */
    if (!reservations || !(reservation_count & (reservation_count - 1))) {
        Reservation *larger = realloc(reservations, (2 * reservation_count + 1) * sizeof *larger);
        if (!larger)
            misuse("out of host memory");
        reservations = larger;
    }
    reservations[reservation_count++] = (Reservation){*out, bytes, false};
    live_count++;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    ENTER();
    TRY(context_thread_state());
    Reservation *reservation = reservation_of(address, bytes);
    if (!reservation || reservation->bytes != bytes || has_mappings(address, bytes))
        misuse("addresses were freed that are not a whole reservation, or are still mapped");
    reservation->freed = true;
    live_count--;
    return CUDA_SUCCESS;
}

/* ---- Physical memory ---- */

static CUresult check_kind(const CUmemAllocationProp *kind) {
    if (!sim_has_vmm)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (kind->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        kind->handle_types > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || kind->unused[0] ||
        kind->unused[1] || kind->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    return device_check(kind->location.id);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags which) {
    ENTER();
    (void)which;
    *bytes = GRANULARITY;
    return check_kind(kind);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
                     const CUmemAllocationProp *kind, unsigned long long flags) {
    ENTER();
    TRY(context_thread_state());
    TRY(check_kind(kind));
    if (!bytes || bytes % GRANULARITY || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > device_free_bytes(kind->location.id))
        return CUDA_ERROR_OUT_OF_MEMORY;
    Physical *physical = sim_new(sizeof *physical);
    *physical = (Physical){allocation_new(MEMORY_PLAIN, kind->location.id, bytes), 1,
                           kind->handle_types != 0, -1, false};
    physical->memory->mapped = true;
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

static void physical_drop(Physical *physical) {
    if (--physical->refs)
        return;
    share_page_end(physical->memory, physical->file);
    memory_poison(physical->memory, POISON_BYTES);
    allocation_end(physical->memory);
    free(physical);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER();
    physical_drop((Physical *)(uintptr_t)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    ENTER();
    const Allocation *mapping = allocation_around((uintptr_t)address);
    if (!mapping || !mapping->physical)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->physical->refs++;
    *out = (uintptr_t)mapping->physical;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER();
    Physical *physical = (Physical *)(uintptr_t)handle;
    if (!physical->exportable || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)out = share_page_export(physical->memory, &physical->file);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *file,
                                        CUmemAllocationHandleType type) {
    ENTER();
    int own_file;
    Allocation *memory = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                             ? share_page_import((int)(intptr_t)file, &own_file)
                             : NULL;
    if (!memory)
        return CUDA_ERROR_INVALID_VALUE;
    Physical *physical = sim_new(sizeof *physical);
    *physical = (Physical){memory, 1, false, own_file, true};
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

/* ---- Mappings ---- */

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    ENTER();
    Physical *physical = (Physical *)(uintptr_t)handle;
    /* Only the driver knows the size of an imported handle. */
    if (physical->is_imported && bytes != physical->memory->bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (offset || flags || bytes != physical->memory->bytes || address % GRANULARITY ||
        !reservation_of(address, bytes) || has_mappings(address, bytes))
        misuse("a mapping is not of a whole handle, at unmapped addresses of a reservation");
    Allocation *mapping = allocation_at(MEMORY_MAPPED, physical->memory->ordinal, address, bytes);
    mapping->physical = physical;
    mapping->mapped = true;
    physical->refs++;
    return CUDA_SUCCESS;
}

static Allocation *whole_mapping(uint64_t address, uint64_t bytes) {
    Allocation *mapping = allocation_around(address);
    if (!mapping || !mapping->physical || mapping->address != address || mapping->bytes != bytes)
        misuse("a range is not one whole mapping");
    return mapping;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    ENTER();
    Allocation *mapping = whole_mapping(address, bytes);
    if (queues_will_touch(address, bytes))
        misuse("memory was unmapped under pending work");
    physical_drop(mapping->physical);
    allocation_end(mapping);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *grants,
                        size_t count) {
    ENTER();
    Allocation *mapping = whole_mapping(address, bytes);
    for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++) {
        TRY(device_check(grant->location.id));
        if (!sim_has_peers && grant->location.id != mapping->ordinal)
            return CUDA_ERROR_INVALID_DEVICE;
        mapping->granted[grant->location.id] = grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    return CUDA_SUCCESS;
}
