/* Pools and pages that two processes share. The bytes are in a file, which is what gets exported.
 */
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
    atomic_int importers, last_importer; /* a count, and a process id */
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

/* A process loses this link before its files are closed. */
static bool is_alive(int process) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/exe", process);
    return access(path, F_OK) == 0;
}

void share_end(Allocation *allocation) {
    Shared *shared = allocation->shared;
    if (allocation->pool->imported)
        shared->importers--;
    else if (shared->importers && is_alive(shared->last_importer))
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
    shared->last_importer = getpid();
    Allocation *allocation = allocation_new(MEMORY_POOLED, pool->ordinal, label.bytes);
    allocation->pool = pool;
    pool->held += label.bytes;
    allocation->mapped = true;
    allocation->shared = shared;
    allocation->file_offset = label.offset;
    *out = allocation->address;
    return CUDA_SUCCESS;
}

/* ---- Pages ---- */

/* A page's file ends with a label, whose token is the GPU's ordinal. */
int share_page_export(const Allocation *memory, int *file) {
    static const char zeros[PAGE];
    if (*file < 0) {
        const char *bytes = memory_bytes(memory);
        Label label = {MAGIC, (uint64_t)memory->ordinal, 0, memory->bytes};
        *file = memfd_create("simulated page", MFD_CLOEXEC);
        bool ok = pwrite(*file, &label, sizeof label, (off_t)memory->bytes) == sizeof label;
        for (uint64_t at = 0; ok && at < memory->bytes; at += PAGE)
            ok = memcmp(bytes + at, zeros, PAGE) == 0 ||
                 pwrite(*file, bytes + at, PAGE, (off_t)at) == (ssize_t)PAGE;
        if (!ok)
            misuse("no file for a shared page");
        memory_back_with(memory, *file);
    }
    return dup(*file);
}

Allocation *share_page_import(int theirs, int *file) {
    Label label;
    off_t end = lseek(theirs, 0, SEEK_END);
    if (pread(theirs, &label, sizeof label, end - (off_t)sizeof label) != sizeof label ||
        label.magic != MAGIC)
        return NULL;
    Allocation *memory = allocation_new(MEMORY_PLAIN, (int)label.token, label.bytes);
    memory->mapped = true;
    *file = fcntl(theirs, F_DUPFD_CLOEXEC, 0);
    memory_back_with(memory, *file);
    return memory;
}

void share_page_end(const Allocation *memory, int file) {
    if (file >= 0) {
        memory_back_with(memory, -1);
        close(file);
    }
}
