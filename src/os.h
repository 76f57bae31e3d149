/* The seam to the compiler and the operating system. */
#ifndef CUPOOL_OS_H
#define CUPOOL_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIKELY(x)                 __builtin_expect(!!(x), 1)
#define UNLIKELY(x)               __builtin_expect(!!(x), 0)
#define NOINLINE                  __attribute__((noinline))
#define FLATTEN                   __attribute__((flatten))
#define PRINTF_LIKE(format_at, n) __attribute__((format(printf, format_at, n)))

/* Two lines, since neighbouring lines are fetched together. */
#define CACHE_LINE 128

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)

/* bits must not be 0. */
static inline unsigned lowest_bit(uint32_t bits) {
    return (unsigned)__builtin_ctz(bits);
}

static inline unsigned highest_bit(uint32_t bits) {
    return 31U - (unsigned)__builtin_clz(bits);
}

/* multiple is a power of two, and the result fits. */
static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) & ~(multiple - 1);
}

extern const char os_driver_name[];

/* On failure, returns null and points why at a reason that lasts until the thread's next call. */
void *os_library_open(const char *name, const char **why);
typedef void (*OsFunction)(void);
OsFunction os_library_function(void *library, const char *name);

/* Memory for users' blocks, which os_memory_unmap returns to the system. */
void *os_memory_map(uint64_t bytes);
void os_memory_unmap(void *memory, uint64_t bytes);
/* False only if the CPU is known to fault there. It costs a system call. */
bool os_memory_is_readable(uint64_t address);

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes);

/* A zeroed record that shares no cache line with another. */
void *os_record_alloc(size_t bytes);
void os_record_free(void *record);

/* Runs a function on a new thread, if one can be had, and waits for it. */
void os_run_on_new_thread(void *(*function)(void *), void *argument);

int32_t os_processor_count(void);
uint64_t os_now_ns(void);

/* Pauses a waiting thread for longer the more often it has tried. */
void os_back_off(unsigned tries);

/* Installs the handlers the first time it is called. */
void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif
