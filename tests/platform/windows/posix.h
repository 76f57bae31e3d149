/* The POSIX calls that the tests and the simulated driver make, on Windows. The compiler includes
 * this before each of their files. A test that makes a call with no equivalent is skipped. */
#ifndef CUPOOL_POSIX_H
#define CUPOOL_POSIX_H

#include "cupool.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Says what the test needs, and ends it. */
_Noreturn int posix_lacks(const char *what, ...);

/* ---- Libraries and the process ---- */

#define RTLD_NOW 0
void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *name);

int setenv(const char *name, const char *value, int overwrite);
#define unsetenv(name) setenv(name, "", 1)

unsigned alarm(unsigned seconds);

/* ---- Memory ---- */

enum { PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2 };
enum { MAP_PRIVATE = 1, MAP_ANONYMOUS = 2, MAP_NORESERVE = 4, MAP_SHARED = 8, MAP_FIXED = 16 };
enum { MADV_DONTNEED, MS_ASYNC };
#define MAP_FAILED    NULL
#define getpagesize() 4096

void *mmap(void *address, size_t bytes, int protection, int flags, int file, int64_t offset);
int munmap(void *address, size_t bytes);
int mprotect(void *address, size_t bytes, int protection);
int madvise(void *address, size_t bytes, int advice);
int msync(void *address, size_t bytes, int flags);

/* Here aligned memory has a free of its own, which takes no other. */
#define malloc(bytes)                       _aligned_malloc(bytes, 16)
#define calloc(count, bytes)                posix_calloc(count, bytes)
#define realloc(memory, bytes)              _aligned_realloc(memory, bytes, 16)
#define aligned_alloc(alignment, bytes)     _aligned_malloc(bytes, alignment)
#define posix_memalign(out, aligned, bytes) (!(*(out) = _aligned_malloc(bytes, aligned)))
#define free                                _aligned_free
void *posix_calloc(size_t count, size_t bytes);

FILE *fmemopen(void *buffer, size_t bytes, const char *mode);

/* ---- What has no equivalent ---- */

#undef pthread_atfork
#define pthread_atfork(before, in_parent, in_child) (void)(in_child)

#define fork()         posix_lacks("fork")
#define waitpid(...)   posix_lacks("fork", __VA_ARGS__)
#define readlink(...)  posix_lacks("/proc", __VA_ARGS__)
#define opendir(path)  (posix_lacks("/proc", path), (DIR *)NULL)
#define geteuid()      posix_lacks("user ids")
#define seteuid(id)    posix_lacks("user ids")
#define setrlimit(...) posix_lacks("resource limits")

#define sched_getcpu()         posix_lacks("affinity")
#define sched_setaffinity(...) posix_lacks("affinity", __VA_ARGS__)
#define CPU_ZERO(set)          posix_lacks("affinity", set)
#define CPU_SET(cpu, set)      posix_lacks("affinity", set)
typedef int cpu_set_t;

enum { SA_SIGINFO };
typedef struct {
    void *si_addr;
} siginfo_t;
struct sigaction {
    void (*sa_sigaction)(int, siginfo_t *, void *);
    int sa_flags;
};
#define sigaction(...) posix_lacks("signals", __VA_ARGS__)

enum { FD_CLOEXEC = 1 };
#define fcntl(...)        posix_lacks("shared pools")
#define memfd_create(...) posix_lacks("shared pools")
#define pipe(ends)        posix_lacks("shared pools", ends)
#define pwrite(...)       ((size_t)posix_lacks("shared pools", __VA_ARGS__))
#define pread(...)        ((size_t)posix_lacks("shared pools", __VA_ARGS__))

static inline cupool_status
posix_pool_create(cupool_device device, const cupool_pool_options *options, cupool_pool *out) {
    cupool_status status = cupool_pool_create(device, options, out);
    if (status && strstr(cupool_last_error(), "shared only on Linux"))
        posix_lacks("shared pools");
    return status;
}
#define cupool_pool_create(...) posix_pool_create(__VA_ARGS__)

#endif
