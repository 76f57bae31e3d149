/* Memory, on a POSIX system. */
#include "os/os.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

/* Small sizes come from malloc, where sanitizers see them. Large ones are mapped, since malloc
 * would keep them after a trim. */
void *os_memory_map(uint64_t bytes) {
    if (bytes < HUGE_PAGE) {
        void *memory;
        return posix_memalign(&memory, 512, bytes) == 0 ? memory : NULL;
    }
    bytes = round_up(bytes, HUGE_PAGE);
    char *wide =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    uint64_t lead = round_up((uintptr_t)wide, HUGE_PAGE) - (uintptr_t)wide;
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + bytes, HUGE_PAGE - lead);
    return wide + lead;
}

void os_memory_unmap(void *memory, uint64_t bytes) {
    if (bytes < HUGE_PAGE)
        free(memory);
    else
        munmap(memory, round_up(bytes, HUGE_PAGE));
}

/* mlock works on whole pages and keeps no count, so freeing a block from malloc could unlock its
 * neighbours. Rounding the size up gives each block a mapping of its own. */
void *os_memory_map_locked(uint64_t bytes) {
    void *memory = os_memory_map(round_up(bytes, HUGE_PAGE));
    if (!memory || mlock(memory, bytes) == 0)
        return memory;
    os_memory_unmap_locked(memory, bytes);
    return NULL;
}

void os_memory_unmap_locked(void *memory, uint64_t bytes) {
    os_memory_unmap(memory, round_up(bytes, HUGE_PAGE));
}

void os_memory_describe_lock_limit(char *text, size_t capacity) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        (void)snprintf(text, capacity, "RLIMIT_MEMLOCK (ulimit -l) is unlimited");
    else
        (void)snprintf(text, capacity, "RLIMIT_MEMLOCK (ulimit -l) is %llu bytes",
                       (unsigned long long)limit.rlim_cur);
}

/* After a fork, copy-on-write could move the parent to a new page while the GPU still uses the old
 * one. MADV_DONTFORK prevents that. */
void *os_memory_map_huge(uint64_t bytes) {
    void *memory = os_memory_map(round_up(bytes, HUGE_PAGE));
    if (memory) {
        madvise(memory, bytes, MADV_DONTFORK);
        madvise(memory, bytes, MADV_HUGEPAGE);
    }
    return memory;
}

void os_memory_discard(void *memory, uint64_t bytes) {
    madvise(memory, bytes, MADV_DONTNEED);
}

/* The number that follows a key at the start of a line in one of the kernel's files, or 0. */
static uint64_t read_figure(const char *folder, const char *name, const char *key) {
    char text[256];
    uint64_t figure = 0;
    (void)snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    while (fgets(text, sizeof text, file))
        if (strncmp(text, key, strlen(key)) == 0)
            figure = strtoull(text + strlen(key), NULL, 10);
    (void)fclose(file);
    return figure;
}

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    *total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * page;
    /* sysconf counts the file cache as used, though Linux gives it up on demand. */
    uint64_t available = read_figure("/proc", "meminfo", "MemAvailable:") * KIB;
    *free_bytes = available ? available : (uint64_t)sysconf(_SC_AVPHYS_PAGES) * page;
}

uint64_t os_memory_left_in(const char *cgroup) {
    uint64_t limit = read_figure(cgroup, "memory.max", "");
    uint64_t file_cache = read_figure(cgroup, "memory.stat", "active_file ") +
                          read_figure(cgroup, "memory.stat", "inactive_file ");
    return limit ? sub_sat(limit + file_cache, read_figure(cgroup, "memory.current", ""))
                 : UINT64_MAX;
}

void *os_record_alloc(size_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    void *record = aligned_alloc(CACHE_LINE, bytes);
    return record ? memset(record, 0, bytes) : NULL;
}

void os_record_free(void *record) {
    free(record);
}
