/* Libraries, threads and time, on a POSIX system. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#include "os/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

const char os_driver_name[] = "libcuda.so.1";

const char *os_setting(const char *name) {
    return getenv(name);
}

void *os_library_open(const char *name, const char **why) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        *why = dlerror();
    return library;
}

void os_name_code(const void *address, char *name, size_t capacity) {
    Dl_info info = {0};
    struct link_map *module = NULL;
    /* The byte before a return address is in the call itself. */
    uintptr_t call = (uintptr_t)address - 1;
    if (dladdr1(address, &info, (void **)&module, RTLD_DL_LINKMAP) && module && info.dli_fname)
        (void)snprintf(name, capacity, "%s+%#" PRIxPTR, info.dli_fname, call - module->l_addr);
    else
        (void)snprintf(name, capacity, "%#" PRIxPTR, call);
}

OsFunction os_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    OsFunction function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

bool os_thread_start(void *(*function)(void *), void *argument) {
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    /* A garbage collector may protect pages that the thread touches, and handle the faults. */
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

bool os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint32_t milliseconds) {
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &limit) == 0 || errno != ETIMEDOUT;
}

void os_wake(_Atomic uint32_t *word, bool all) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, all ? INT_MAX : 1);
}

void os_mutex_take(OsMutex *mutex) {
    pthread_mutex_lock(mutex);
}

void os_mutex_drop(OsMutex *mutex) {
    pthread_mutex_unlock(mutex);
}

/* The cgroup's CPU quota as a number of processors, rounded up, or UINT32_MAX if it has none. */
static uint32_t read_processor_quota(void) {
    char line[64] = "";
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return UINT32_MAX;
    char *rest = fgets(line, sizeof line, file);
    (void)fclose(file);
    uint64_t quota = strtoull(line, &rest, 10);
    uint64_t period = strtoull(rest, NULL, 10);
    return quota && period ? (uint32_t)((quota + period - 1) / period) : UINT32_MAX;
}

uint32_t os_processors_available(void) {
    static _Atomic uint32_t quota;
    if (!quota)
        quota = read_processor_quota();
    cpu_set_t set;
    uint32_t count = (uint32_t)(sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                                            : os_processor_count());
    return count < quota ? count : quota;
}

uint64_t os_process_id(void) {
    return (uint64_t)getpid();
}

void os_handle_keep_private(uint64_t handle) {
    fcntl((int)handle, F_SETFD, FD_CLOEXEC);
}

bool os_handle_is_open(uint64_t handle) {
    return handle <= INT_MAX && fcntl((int)handle, F_GETFD) >= 0;
}

int32_t os_processor_count(void) {
    return (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

uint64_t os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

uint64_t os_coarse_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000U + (uint32_t)now.tv_nsec / 1000000U;
}

void os_back_off(unsigned tries) {
    if (tries < 64)
        processor_pause();
    else if (tries < 128)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    static atomic_bool installed;
    if (!atomic_exchange(&installed, true))
        pthread_atfork(before, in_parent, in_child);
}
