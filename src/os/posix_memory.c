/* Memory, on a POSIX system. */
#include "os/os.h"

#include <limits.h>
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
    char text[PATH_MAX];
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

/* Where a version of cgroups is mounted, and what it calls the figures of memory. */
typedef struct CgroupNames {
    const char *mount, *limit, *used, *active_cache, *inactive_cache;
} CgroupNames;

static const CgroupNames cgroup_v1 = {"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                      "memory.usage_in_bytes", "total_active_file ",
                                      "total_inactive_file "};
static const CgroupNames cgroup_v2 = {"/sys/fs/cgroup", "memory.max", "memory.current",
                                      "active_file ", "inactive_file "};

/* The least that is left in a cgroup and in those above it. A container may see only the last
 * folders of that path, with its own cgroup at the mount. */
static uint64_t left_in_cgroup(const CgroupNames *names, const char *path) {
    char folder[PATH_MAX];
    uint64_t least = UINT64_MAX;
    (void)snprintf(folder, sizeof folder, "%s%s", names->mount, path);
    for (;; *strrchr(folder, '/') = 0) {
        uint64_t limit = read_figure(folder, names->limit, "");
        if (limit) {
            uint64_t cache = read_figure(folder, "memory.stat", names->active_cache) +
                             read_figure(folder, "memory.stat", names->inactive_cache);
            least = min_u64(least, sub_sat(limit + cache, read_figure(folder, names->used, "")));
        }
        if (strlen(folder) <= strlen(names->mount))
            return least;
    }
}

uint64_t os_memory_left_under_limits(void) {
    char line[PATH_MAX];
    uint64_t least = UINT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return least;
    /* Each line is "number:controllers:path", and version 2 names no controller. */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        char *path = strstr(line, ":/");
        if (!path)
            continue;
        *path++ = 0;
        if (strcmp(line, "0:") == 0)
            least = min_u64(least, left_in_cgroup(&cgroup_v2, path));
        else if (strstr(line, "memory"))
            least = min_u64(least, left_in_cgroup(&cgroup_v1, path));
    }
    (void)fclose(file);
    return least;
}

void *os_record_alloc(size_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    void *record = aligned_alloc(CACHE_LINE, bytes);
    return record ? memset(record, 0, bytes) : NULL;
}

void os_record_free(void *record) {
    free(record);
}
