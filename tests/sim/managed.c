/* Managed memory on a GPU with no concurrent managed access, as under Windows. All of it faults on
 * the CPU from the launch of any kernel until every kernel has run. */
#include "sim.h"

#include <sys/mman.h>

static int kernels;
static bool gpu_working;

static int protection(void) {
    return kernels && !gpu_working ? PROT_NONE : PROT_READ | PROT_WRITE;
}

static void protect_all(void) {
    if (sim_has_concurrent_managed)
        return;
    EACH_ALLOCATION(allocation) {
        if (allocation->kind == MEMORY_MANAGED &&
            mprotect((void *)(uintptr_t)allocation->address, allocation->bytes, protection()) != 0)
            misuse("managed memory could not be protected");
    }
}

void *managed_map(uint64_t bytes) {
    void *memory = mmap(NULL, bytes, protection(), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        misuse("out of host memory");
    return memory;
}

void managed_unmap(const Allocation *allocation) {
    munmap((void *)(uintptr_t)allocation->address, allocation->bytes);
}

void managed_count_kernel(int change) {
    kernels += change;
    protect_all();
}

void managed_set_gpu_working(bool working) {
    gpu_working = working;
    protect_all();
}
