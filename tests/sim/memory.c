/* Addresses, the bytes behind them, and plain allocations. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Device addresses lie in a range that faults. Their bytes are in the range after it. */
#define SPACE       (UINT64_C(48) << 30)
#define BIG         (UINT64_C(2) << 20)
#define POISON      0xDB
#define MOST_POISON (UINT64_C(256) << 10)

List allocations;
static uint64_t space;

bool is_device_address(uint64_t address) {
    return space && address - space < SPACE;
}

static uint64_t align(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

static void reserve_space(void) {
    char *both =
        mmap(NULL, 2 * SPACE + BIG, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    space = align((uintptr_t)both, BIG);
    if (both == MAP_FAILED ||
        mprotect((void *)(uintptr_t)(space + SPACE), SPACE, PROT_READ | PROT_WRITE) != 0)
        misuse("no address space for the simulated devices");
}

/* First fit, so that freed addresses come back soon. */
static uint64_t find_room(uint64_t bytes) {
    if (!space)
        reserve_space();
    uint64_t step = bytes >= BIG ? BIG : 512;
    uint64_t address = space;
    LIST_FOR_EACH (Allocation, other, &allocations) {
        if (!is_device_address(other->address))
            continue;
        if (address + bytes <= other->address)
            break;
        address = align(other->address + other->bytes, step);
    }
    if (address + bytes > space + SPACE)
        misuse("the simulated address space is full");
    return address;
}

static Allocation *allocation_at(MemoryKind kind, int ordinal, uint64_t address, uint64_t bytes) {
    Allocation *allocation = sim_new(sizeof *allocation);
    *allocation =
        (Allocation){.kind = kind,
                     .address = address,
                     .bytes = bytes,
                     .ordinal = ordinal,
                     .live = true,
                     .advice = {0, CU_DEVICE_INVALID, CU_DEVICE_INVALID, CU_DEVICE_INVALID}};
    Link *next = allocations.first;
    while (next && ((Allocation *)next)->address < allocation->address)
        next = next->next;
    list_insert(&allocations, &allocation->link, next ? next->prev : allocations.last, next);
    return allocation;
}

Allocation *allocation_new(MemoryKind kind, int ordinal, uint64_t bytes) {
    void *host = NULL;
    if (kind >= MEMORY_MANAGED && posix_memalign(&host, 512, bytes) != 0)
        misuse("out of host memory");
    return allocation_at(kind, ordinal, host ? (uintptr_t)host : find_room(bytes), bytes);
}

uint64_t memory_pinned_bytes(void) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (Allocation, allocation, &allocations)
        bytes += allocation->kind >= MEMORY_PINNED ? allocation->bytes : 0;
    return bytes;
}

void allocation_end(Allocation *allocation) {
    if (allocation->shared)
        share_end(allocation);
    if (allocation->kind == MEMORY_MANAGED || allocation->kind == MEMORY_PINNED)
        free((void *)(uintptr_t)allocation->address);
    list_remove(&allocations, &allocation->link);
    free(allocation);
}

Allocation *allocation_around(uint64_t address) {
    LIST_FOR_EACH (Allocation, allocation, &allocations)
        if (address - allocation->address < allocation->bytes)
            return allocation;
    return NULL;
}

/* Beyond the poison, a big allocation loses its pages and reads as zeros. */
static void poison(const Allocation *allocation) {
    void *bytes = (void *)(uintptr_t)(allocation->address + SPACE);
    if (allocation->bytes >= BIG)
        madvise(bytes, allocation->bytes / BIG * BIG, MADV_DONTNEED);
    memset(bytes, POISON, allocation->bytes < MOST_POISON ? allocation->bytes : MOST_POISON);
}

static unsigned char *bytes_at(uint64_t address, uint64_t bytes) {
    if (!is_device_address(address))
        return (unsigned char *)(uintptr_t)address;
    const Allocation *allocation = allocation_around(address);
    if (!allocation || !allocation->mapped ||
        address + bytes > allocation->address + allocation->bytes)
        misuse("the GPU touched memory before its allocation, or after its free");
    if (allocation->shared)
        return shared_bytes(allocation) + (address - allocation->address);
    return (unsigned char *)(uintptr_t)(address + SPACE);
}

void memory_run(const Op *op) {
    if (op->kind == OP_COPY) {
        memcpy(bytes_at(op->dst, op->bytes), bytes_at(op->src, op->bytes), op->bytes);
    } else if (op->kind == OP_SET) {
        unsigned char *bytes = bytes_at(op->dst, op->bytes);
        memcpy(bytes, &op->value, op->width);
        for (uint64_t done = op->width; done < op->bytes; done *= 2)
            memcpy(bytes + done, bytes, done < op->bytes - done ? done : op->bytes - done);
    } else if (op->kind == OP_CALL) {
        op->function(op->argument);
    } else if (op->kind == OP_COUNT) {
        const uint32_t *words = (const uint32_t *)bytes_at(op->src, op->bytes);
        uint32_t *wrong = (uint32_t *)bytes_at(op->dst, sizeof *wrong);
        for (uint64_t i = 0; i < op->bytes / sizeof *words; i++)
            *wrong += words[i] != (uint32_t)(op->value + i);
    } else if (op->kind == OP_PATTERN) {
        unsigned char *bytes = bytes_at(op->src, op->bytes);
        if (!op->dst)
            pattern_paint(bytes, op->bytes, op->pattern);
        else if (!pattern_holds(bytes, op->bytes, op->pattern))
            *(uint32_t *)bytes_at(op->dst, sizeof op->value) = op->value;
    } else if (op->kind == OP_ALLOC || op->kind == OP_FREE) {
        if (op->allocation->mapped == (op->kind == OP_ALLOC))
            misuse("a free overtook its allocation, or a graph allocated twice");
        op->allocation->mapped = op->kind == OP_ALLOC;
        poison(op->allocation);
    }
}

void memory_launch(const Op *op) {
    if (op->kind == OP_ALLOC || op->kind == OP_FREE)
        op->allocation->live = op->kind == OP_ALLOC;
}

void memory_end_with(const Context *context) {
    LIST_FOR_EACH (Allocation, allocation, &allocations)
        if (allocation->context == context && allocation->live)
            allocation_end(allocation);
    memory_seen();
}

/* ---- Plain allocations ---- */

static CUresult allocate(MemoryKind kind, size_t bytes, CUdeviceptr *out) {
    Context *context;
    TRY(context_current(&context));
    TRY(captures_guard());
    if (kind == MEMORY_PLAIN && bytes > device_free_bytes(context->ordinal))
        return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation *allocation = allocation_new(kind, context->ordinal, bytes);
    allocation->context = context;
    allocation->mapped = true;
    *out = allocation->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t bytes) {
    ENTER();
    return allocate(MEMORY_PLAIN, bytes, out);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags) {
    ENTER();
    (void)flags;
    return allocate(MEMORY_MANAGED, bytes, out);
}

CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags) {
    ENTER();
    (void)flags;
    CUdeviceptr address = 0;
    TRY(allocate(MEMORY_PINNED, bytes, &address));
    *out = (void *)(uintptr_t)address;
    return CUDA_SUCCESS;
}

/* All but pool memory is freed after a wait for the whole context. */
static CUresult free_now(uint64_t address, MemoryKind least, MemoryKind most) {
    Allocation *allocation = allocation_around(address);
    TRY(context_thread_state());
    TRY(captures_guard());
    if (!allocation || !allocation->live || allocation->address != address ||
        allocation->kind < least || allocation->kind > most)
        misuse("a free of memory that is not allocated");
    if (allocation->context)
        TRY(point_wait(queue_join_all(allocation->context)));
    else if (!allocation->mapped)
        point_wait(allocation->made);
    if (allocation->kind < MEMORY_MANAGED)
        poison(allocation);
    allocation_end(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER();
    return free_now(address, MEMORY_POOLED, MEMORY_MANAGED);
}

CUresult cuMemFreeHost(void *address) {
    ENTER();
    return free_now((uintptr_t)address, MEMORY_PINNED, MEMORY_PINNED);
}

CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags) {
    ENTER();
    (void)flags;
    uint64_t address = (uintptr_t)memory;
    Context *context;
    TRY(context_current(&context));
    TRY(captures_guard());
    LIST_FOR_EACH (Allocation, other, &allocations)
        if (other->address < address + bytes && address < other->address + other->bytes)
            return other->kind == MEMORY_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                    : CUDA_ERROR_INVALID_VALUE;
    uint64_t page = address / 4096 * 4096;
    if (!bytes || is_device_address(address) ||
        msync((void *)(uintptr_t)page, address + bytes - page, MS_ASYNC) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    Allocation *allocation = allocation_at(MEMORY_REGISTERED, context->ordinal, address, bytes);
    allocation->context = context;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
    ENTER();
    return free_now((uintptr_t)address, MEMORY_REGISTERED, MEMORY_REGISTERED);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *wanted, void **values,
                                CUdeviceptr address) {
    ENTER();
    const Allocation *found = allocation_around(address);
    Allocation known = found && found->live ? *found : (Allocation){.ordinal = -2};
    unsigned type = known.kind >= MEMORY_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    for (unsigned i = 0; i < count; i++) {
        if (wanted[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = known.live ? type : 0;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)values[i] = known.kind == MEMORY_MANAGED;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = known.ordinal;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(CUdeviceptr *)values[i] = known.address;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)values[i] = known.bytes;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
            *(CUcontext *)values[i] = known.context;
        else if (wanted[i] == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
            *(CUmemoryPool *)values[i] = known.pool;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
