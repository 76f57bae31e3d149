/* Pools that two processes share. The bytes are in a file, which is what gets exported. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#include "sim.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE  UINT64_C(65536)
#define MAGIC UINT64_C(0x73696d2d706f6f6c)

/* The file's first page, and an exported pointer. */
typedef struct Label {
    uint64_t magic, token, offset, bytes;
} Label;

/* The page before each allocation's bytes. */
typedef struct Shared {
    atomic_int importers;
    atomic_bool freed;
} Shared;

void share_pool(Pool *pool) {
    pool->shareable = true;
    pool->token = (uint64_t)getpid() << 32 | sim_new_id();
    pool->file = memfd_create("simulated pool", MFD_CLOEXEC);
    pool->file_bytes = PAGE;
    Label label = {.magic = MAGIC, .token = pool->token};
    if (write(pool->file, &label, sizeof label) != sizeof label)
        misuse("no file for a shared pool");
}

static Shared *map(const Pool *pool, uint64_t offset, uint64_t bytes) {
    Shared *shared =
        mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, pool->file, (off_t)offset);
    if (shared == MAP_FAILED)
        misuse("no address space for a shared allocation");
    return shared;
}

void share_allocation(Allocation *allocation) {
    Pool *pool = allocation->pool;
    allocation->file_offset = pool->file_bytes;
    pool->file_bytes += (allocation->bytes / PAGE + 2) * PAGE;
    if (ftruncate(pool->file, (off_t)pool->file_bytes) != 0)
        misuse("no room for a shared allocation");
    allocation->shared = map(pool, allocation->file_offset, allocation->bytes);
}

void share_end(Allocation *allocation) {
    Shared *shared = allocation->shared;
    if (allocation->pool->imported)
        shared->importers--;
    else if (shared->importers)
        misuse("the exporter freed a block before its importer");
    else
        shared->freed = true;
    munmap(shared, PAGE + allocation->bytes);
}

unsigned char *shared_bytes(const Allocation *allocation) {
    return (unsigned char *)allocation->shared + PAGE;
}

CUresult cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
    ENTER();
    TRY(pool_check(pool));
    if (!pool->shareable || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return CUDA_ERROR_INVALID_VALUE;
    pool->exported = true;
    *(int *)out = dup(pool->file);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *out, void *handle,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
    ENTER();
    int file = (int)(uintptr_t)handle;
    Label label;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (pread(file, &label, sizeof label, 0) != sizeof label || label.magic != MAGIC)
        return CUDA_ERROR_UNKNOWN;
    *out = pool_with_token(label.token);
    if (*out)
        return CUDA_SUCCESS;
    *out = pool_new(0);
    (*out)->imported = true;
    (*out)->token = label.token;
    (*out)->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr address) {
    ENTER();
    const Allocation *allocation = allocation_around(address);
    if (!allocation || !allocation->shared || allocation->address != address ||
        !allocation->pool->exported)
        return CUDA_ERROR_INVALID_VALUE;
    Label label = {MAGIC, allocation->pool->token, allocation->file_offset, allocation->bytes};
    memset(out, 0, sizeof *out);
    memcpy(out, &label, sizeof label);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr *out, CUmemoryPool pool, CUmemPoolPtrExportData *data) {
    ENTER();
    TRY(pool_check(pool));
    Label label;
    memcpy(&label, data, sizeof label);
    if (label.magic != MAGIC)
        misuse("damaged export data reached the driver");
    if (!pool->imported || label.token != pool->token)
        return CUDA_ERROR_INVALID_VALUE;
    EACH_ALLOCATION(other) {
        if (other->pool == pool && other->file_offset == label.offset)
            misuse("a block was imported twice");
    }
    Shared *shared = map(pool, label.offset, label.bytes);
    if (shared->freed)
        misuse("a block was imported after the exporter freed it");
    shared->importers++;
    Allocation *allocation = allocation_new(MEMORY_POOLED, pool->ordinal, label.bytes);
    allocation->pool = pool;
    pool->held += label.bytes;
    allocation->mapped = true;
    allocation->shared = shared;
    allocation->file_offset = label.offset;
    *out = allocation->address;
    return CUDA_SUCCESS;
}
