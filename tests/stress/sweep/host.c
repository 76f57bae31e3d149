/* Stands between the library and libc, by the linker's --wrap. */
#include "sweep.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define MAX_LIVE 4096

static atomic_long countdown = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Complemented, so that a leak checker does not take these for references. */
static uintptr_t live[MAX_LIVE];
static size_t live_count;

void host_fail(unsigned skip) {
    countdown = skip;
}

bool host_failure_is_to_come(void) {
    return countdown >= 0;
}

size_t host_allocations(void) {
    pthread_mutex_lock(&lock);
    size_t count = live_count;
    pthread_mutex_unlock(&lock);
    return count;
}

static bool fails(void) {
    bool now = countdown >= 0 && countdown-- == 0;
    errno = now ? ENOMEM : errno;
    return now;
}

static void *remember(void *memory) {
    pthread_mutex_lock(&lock);
    CHECK(live_count < MAX_LIVE);
    live[live_count] = ~(uintptr_t)memory;
    live_count += memory != NULL;
    pthread_mutex_unlock(&lock);
    return memory;
}

static void forget(const void *memory) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < live_count; i++)
        if (live[i] == ~(uintptr_t)memory)
            live[i] = live[--live_count];
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void __real_free(void *memory);
void *__real_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *options,
                          void *(*function)(void *), void *argument);

void *__wrap_malloc(size_t bytes) {
    return fails() ? NULL : remember(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return fails() ? NULL : remember(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *memory, size_t bytes) {
    if (fails())
        return NULL;
    forget(memory);
    return remember(__real_realloc(memory, bytes));
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return fails() ? NULL : __real_aligned_alloc(alignment, bytes);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    int error = fails() ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
    if (!error)
        remember(*memory);
    return error;
}

void __wrap_free(void *memory) {
    forget(memory);
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset) {
    return fails() ? MAP_FAILED : __real_mmap(address, bytes, access, flags, file, offset);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options,
                          void *(*function)(void *), void *argument) {
    return fails() ? EAGAIN : __real_pthread_create(thread, options, function, argument);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
