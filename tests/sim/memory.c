/* Addresses, the bytes behind them, and plain allocations. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Device addresses lie in a range that faults. Their bytes are in the range after it. */
#define SPACE      (4 * sim_capacity)
#define BIG        (UINT64_C(2) << 20)
#define POISON     0xDB
#define MAX_POISON (UINT64_C(256) << 10)

static uint64_t space, pinned_bytes, plain_bytes[SIM_DEVICES];

bool is_device_address(uint64_t address) {
    return space && address - space < SPACE;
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
static uint64_t first_fit(uint64_t bytes) {
    if (!space)
        reserve_space();
    return addresses_find_room(space, bytes, bytes >= BIG ? BIG : 512);
}

bool memory_is_short_of_addresses(uint64_t bytes) {
    uint64_t address = first_fit(bytes);
    return address + bytes > space + SPACE / 4 * 3;
}

static uint64_t find_room(uint64_t bytes) {
    uint64_t address = first_fit(bytes);
    if (address + bytes > space + SPACE)
        misuse("the simulated address space is full");
    return address;
}

/* A decrease is given as its negative. */
static void count(const Allocation *allocation, uint64_t bytes) {
    if (allocation->kind >= MEMORY_PINNED)
        pinned_bytes += bytes;
    else if (allocation->kind == MEMORY_PLAIN)
        plain_bytes[allocation->ordinal] += bytes;
}

Allocation *allocation_at(MemoryKind kind, int ordinal, uint64_t address, uint64_t bytes) {
    static uint64_t last_serial;
    Allocation *allocation = sim_new(sizeof *allocation);
    *allocation =
        (Allocation){.kind = kind,
                     .serial = ++last_serial,
                     .address = address,
                     .bytes = bytes,
                     .ordinal = ordinal,
                     .live = true,
                     .advice = {0, CU_DEVICE_INVALID, CU_DEVICE_INVALID, CU_DEVICE_INVALID}};
    addresses_add(allocation);
    count(allocation, bytes);
    return allocation;
}

Allocation *allocation_new(MemoryKind kind, int ordinal, uint64_t bytes) {
    void *host = NULL;
    if (kind == MEMORY_MANAGED && !sim_has_concurrent_managed)
        host = managed_map(bytes);
    else if (kind >= MEMORY_MANAGED && posix_memalign(&host, 512, bytes) != 0)
        misuse("out of host memory");
    return allocation_at(kind, ordinal, host ? (uintptr_t)host : find_room(bytes), bytes);
}

uint64_t memory_pinned_bytes(void) {
    return pinned_bytes;
}

uint64_t memory_plain_bytes(int ordinal) {
    return plain_bytes[ordinal];
}

void allocation_end(Allocation *allocation) {
    if (allocation->shared)
        share_end(allocation);
    if (allocation->kind == MEMORY_MANAGED && !sim_has_concurrent_managed)
        managed_unmap(allocation);
    else if (allocation->kind == MEMORY_MANAGED || allocation->kind == MEMORY_PINNED)
        free((void *)(uintptr_t)allocation->address);
    if (allocation->pool)
        allocation->pool->held -= allocation->bytes;
    if (allocation->pool && allocation->live && !allocation->pool->imported)
        placement_remove(&allocation->pool->placement, allocation->place, allocation->bytes);
    count(allocation, -allocation->bytes);
    addresses_remove(allocation);
    free(allocation);
}

/* One that no node frees keeps its address, so that a late free of it finds nobody else's. */
void allocation_end_if_unused(Allocation *allocation) {
    if (allocation->freed_by_node && !allocation->nodes && !allocation->live &&
        !allocation->freed.queue)
        allocation_end(allocation);
}

/* Beyond the poison, a big allocation loses its pages and reads as zeros. */
void memory_poison(const Allocation *allocation, uint64_t bytes) {
    char *memory = (char *)(uintptr_t)(allocation->address + SPACE);
    if (allocation->bytes >= BIG)
        madvise(memory + bytes, allocation->bytes / BIG * BIG - bytes, MADV_DONTNEED);
    memset(memory, POISON, allocation->bytes < bytes ? allocation->bytes : bytes);
}

const void *memory_bytes(const Allocation *allocation) {
    return (void *)(uintptr_t)(allocation->address + SPACE);
}

void memory_back_with(const Allocation *allocation, int file) {
    int kind = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    if (mmap((void *)(uintptr_t)(allocation->address + SPACE), allocation->bytes,
             PROT_READ | PROT_WRITE, MAP_FIXED | kind, file, 0) == MAP_FAILED)
        misuse("a shared page could not be mapped");
}

static const Allocation *mapping_around(uint64_t address) {
    const Allocation *mapping = allocation_around(address);
    if (!mapping)
        misuse("the GPU touched an address that is not mapped");
    return mapping;
}

static unsigned char *bytes_at(uint64_t address, uint64_t bytes) {
    if (is_virtual_address(address))
        address = virtual_translate(mapping_around(address), address);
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

static bool is_registered(uint64_t address) {
    const Allocation *allocation = allocation_around(address);
    return allocation && allocation->kind == MEMORY_REGISTERED;
}

static void run_whole(const Op *op) {
    if (!sim_has_host_pointers && op->kind != OP_COPY && op->bytes &&
        (is_registered(op->src) || is_registered(op->dst)))
        misuse("a kernel or a fill used the host address of registered memory");
    if (op->kind == OP_COPY) {
        memcpy(bytes_at(op->dst, op->bytes), bytes_at(op->src, op->bytes), op->bytes);
    } else if (op->kind == OP_SET) {
        unsigned char *bytes = bytes_at(op->dst, op->bytes);
        memcpy(bytes, &op->value, op->width);
        for (uint64_t done = op->width; done < op->bytes; done *= 2)
            memcpy(bytes + done, bytes, done < op->bytes - done ? done : op->bytes - done);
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
        if (op->kind == OP_FREE && op->allocation->pool)
            pool_finish_free(op->allocation);
        memory_poison(op->allocation, MAX_POISON);
    }
}

/* How many of that many bytes from an address lie together in the simulator's own memory. */
static uint64_t contiguous(uint64_t address, uint64_t bytes) {
    if (!is_virtual_address(address))
        return bytes;
    const Allocation *mapping = mapping_around(address);
    uint64_t left = mapping->address + mapping->bytes - address;
    return left < bytes ? left : bytes;
}

/* Work that spans mappings runs in parts. */
void memory_run(const Op *op) {
    bool writes = op->kind == OP_COPY || op->kind == OP_SET;
    Op part = *op;
    uint64_t left = op->bytes;
    do {
        part.bytes = contiguous(part.src, writes ? contiguous(part.dst, left) : left);
        run_whole(&part);
        left -= part.bytes;
        part.src += op->kind == OP_SET ? 0 : part.bytes;
        part.dst += writes ? part.bytes : 0;
        part.value += op->kind == OP_COUNT ? (uint32_t)(part.bytes / sizeof part.value) : 0;
        part.pattern.phase += (uint32_t)part.bytes;
    } while (left);
}

void memory_launch(const Op *op) {
    if (op->kind == OP_ALLOC || op->kind == OP_FREE)
        op->allocation->live = op->kind == OP_ALLOC;
}

void memory_end_with(const Context *context) {
    EACH_ALLOCATION(allocation) {
        if (allocation->context == context && allocation->live)
            allocation_end(allocation);
    }
    memory_seen();
}

/* ---- Plain allocations ---- */

static CUresult allocate(MemoryKind kind, size_t bytes, CUdeviceptr *out) {
    Context *context;
    TRY(context_current(&context));
    TRY(captures_guard());
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (kind == MEMORY_PLAIN && bytes > device_free_bytes(context->ordinal))
        pools_give_way(context->ordinal);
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
        allocation->kind < least || allocation->kind > most || allocation->physical)
        misuse("a free of memory that is not allocated");
    if (allocation->context)
        TRY(context_wait(allocation->context));
    else if (!allocation->mapped)
        point_wait(allocation->made);
    if (allocation->kind < MEMORY_MANAGED)
        memory_poison(allocation, MAX_POISON);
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
    const Allocation *other = allocation_past(address);
    if (other && other->address < address + bytes)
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
    if (known.physical)
        virtual_reservation(address, &known.address, &known.bytes);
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
