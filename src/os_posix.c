#include "os.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

const char os_driver_name[] = "libcuda.so.1";

void *os_library_open(const char *name, const char **why) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        *why = dlerror();
    return library;
}

OsFunction os_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    OsFunction function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

/* Small sizes come from malloc, where sanitizers see them. Large ones are mapped, since malloc
 * would keep them after a trim. */
void *os_memory_map(uint64_t bytes) {
    if (bytes < HUGE_PAGE) {
        void *memory;
        return posix_memalign(&memory, 256, bytes) == 0 ? memory : NULL;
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

/* The kernel reads the byte for us, and reports a fault as an error. */
bool os_memory_is_readable(uint64_t address) {
    int pipe_ends[2];
    if (pipe(pipe_ends) != 0)
        return true;
    bool faults = write(pipe_ends[1], (const void *)(uintptr_t)address, 1) < 0 && errno == EFAULT;
    close(pipe_ends[0]);
    close(pipe_ends[1]);
    return !faults;
}

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    *total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * page;
    *free_bytes = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * page;

    /* Linux counts the file cache as taken, though it gives it up on demand. */
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return;
    static const char key[] = "MemAvailable:";
    char line[128];
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, sizeof key - 1) == 0)
            *free_bytes = strtoull(line + sizeof key - 1, NULL, 10) * KIB;
    (void)fclose(file);
}

void *os_record_alloc(size_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    void *record = aligned_alloc(CACHE_LINE, bytes);
    return record ? memset(record, 0, bytes) : NULL;
}

void os_record_free(void *record) {
    free(record);
}

void os_run_on_new_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument) == 0)
        pthread_join(thread, NULL);
}

int32_t os_processor_count(void) {
    return (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

uint64_t os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

void os_back_off(unsigned tries) {
    if (tries < 64) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    } else if (tries < 128) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
}

void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    static atomic_bool installed;
    if (!atomic_exchange(&installed, true))
        pthread_atfork(before, in_parent, in_child);
}
