/* Memory, on Windows. */
#include "os/windows_text.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>

#define LARGE (2 * MIB)

/* Small sizes come from malloc. Large ones are mapped, and aligned so that two never share one of
 * the address map's hints. Windows cannot release the unaligned ends of a reservation, but they
 * cost only addresses. */
void *os_memory_map(uint64_t bytes) {
    if (bytes < LARGE)
        return _aligned_malloc(bytes, 512);
    void *wide = VirtualAlloc(NULL, round_up(bytes, LARGE) + LARGE, MEM_RESERVE, PAGE_NOACCESS);
    if (!wide)
        return NULL;
    void *start = (void *)(uintptr_t)round_up((uintptr_t)wide, LARGE);
    void *memory = VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE);
    if (!memory)
        VirtualFree(wide, 0, MEM_RELEASE);
    return memory;
}

void os_memory_unmap(void *memory, uint64_t bytes) {
    MEMORY_BASIC_INFORMATION region;
    if (bytes < LARGE)
        _aligned_free(memory);
    else if (VirtualQuery(memory, &region, sizeof region))
        VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

/* VirtualLock can lock no more than the process's minimum working set, which starts at about a
 * megabyte. So that minimum grows and shrinks with the locked memory. */
static bool resize_working_set(uint64_t more, uint64_t less) {
    static SRWLOCK resizing = SRWLOCK_INIT;
    SIZE_T least;
    SIZE_T most;
    if (os_is_ending())
        return false;
    AcquireSRWLockExclusive(&resizing);
    bool resized = GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most) &&
                   SetProcessWorkingSetSize(GetCurrentProcess(), sub_sat(least + more, less),
                                            sub_sat(most + more, less));
    ReleaseSRWLockExclusive(&resizing);
    return resized;
}

/* VirtualLock works on whole pages and keeps no count, so freeing a block from malloc could unlock
 * its neighbours. Rounding the size up gives each block a mapping of its own. */
void *os_memory_map_locked(uint64_t bytes) {
    uint64_t whole = round_up(bytes, LARGE);
    if (!resize_working_set(whole, 0))
        return NULL;
    void *memory = os_memory_map(whole);
    if (memory && VirtualLock(memory, bytes))
        return memory;
    if (memory)
        os_memory_unmap(memory, whole);
    resize_working_set(0, whole);
    return NULL;
}

void os_memory_unmap_locked(void *memory, uint64_t bytes) {
    os_memory_unmap(memory, round_up(bytes, LARGE));
    resize_working_set(0, round_up(bytes, LARGE));
}

void os_memory_describe_lock_limit(char *text, size_t capacity) {
    SIZE_T least = 0;
    SIZE_T most;
    GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most);
    (void)snprintf(text, capacity, "the minimum working set, which bounds locks, is %llu bytes",
                   (unsigned long long)least);
}

void *os_memory_map_huge(uint64_t bytes) {
    return os_memory_map(round_up(bytes, LARGE));
}

void os_memory_discard(void *memory, uint64_t bytes) {
    VirtualFree(memory, bytes, MEM_DECOMMIT);
}

/* Windows refuses to commit memory past a limit, so there is nothing to ask in advance. */
uint64_t os_memory_left_under_limits(void) {
    return UINT64_MAX;
}

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    *free_bytes = status.ullAvailPhys;
    *total_bytes = status.ullTotalPhys;
}

void *os_record_alloc(size_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    void *record = _aligned_malloc(bytes, CACHE_LINE);
    return record ? memset(record, 0, bytes) : NULL;
}

void os_record_free(void *record) {
    _aligned_free(record);
}
