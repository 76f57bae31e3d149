/* The seam to the compiler and the operating system. */
#pragma once

#include "os/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two lines, since neighbouring lines are fetched together. */
#define CACHE_LINE 128

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)

/* multiple is a power of two, and the result fits. */
static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) & ~(multiple - 1);
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* a less b, or 0. */
static inline uint64_t sub_sat(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

extern const char os_driver_name[];

#ifdef _WIN32
/* The system has killed the other threads, whatever locks they held, and is closing each library.
 * It may close the driver first, so an exit handler would hear of this too late. */
bool os_is_ending(void);
#define OS_SHARES_POOLS false
typedef struct OsMutex {
    void *srw_lock;
} OsMutex;
#else
#include <pthread.h>

static inline bool os_is_ending(void) {
    return false;
}
#define OS_SHARES_POOLS true
typedef pthread_mutex_t OsMutex;
#endif

/* An environment variable, or null. It is in UTF-8, as are all names and paths here. */
const char *os_setting(const char *name);

/* On failure, returns null and points why at a reason that lasts until the thread's next call. */
void *os_library_open(const char *name, const char **why);
typedef void (*OsFunction)(void);
OsFunction os_library_function(void *library, const char *name);

/* Memory for users' blocks, which os_memory_unmap returns to the system. */
void *os_memory_map(uint64_t bytes);
void os_memory_unmap(void *memory, uint64_t bytes);
/* The same, locked in RAM. Null if the system refuses. */
void *os_memory_map_locked(uint64_t bytes);
void os_memory_unmap_locked(void *memory, uint64_t bytes);
/* Names the limit on locked memory, with its value. */
void os_memory_describe_lock_limit(char *text, size_t capacity);
/* Memory for the GPU to copy through, which a forked child does not get. It is never unmapped. */
void *os_memory_map_for_staging(uint64_t bytes);
/* memcpy for bytes that the CPU will not read again soon. */
void os_memory_copy_past_cache(void *dst, const void *src, size_t bytes);

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes);

/* A zeroed record that shares no cache line with another. */
void *os_record_alloc(size_t bytes);
void os_record_free(void *record);

/* Starts a thread that takes no signals but its own faults, and that nobody joins. */
bool os_thread_start(void *(*function)(void *), void *argument);

/* Sleeps for as long as a word has that value, until os_wake is called for the word or the time
 * runs out. It returns false only if the time ran out, and may return true for no reason. */
bool os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint32_t milliseconds);

/* Wakes the thread that has slept longest on a word, or all of them. The word is not read, so it
 * may already have been freed. */
void os_wake(_Atomic uint32_t *word, bool all);

/* The system's mutex, which is unlocked when it is zero. Use it through base/lock.h. */
void os_mutex_take(OsMutex *mutex);
void os_mutex_drop(OsMutex *mutex);

/* The processors that are online, and those of them that this thread may keep busy. */
int32_t os_processor_count(void);
uint32_t os_processors_available(void);

uint64_t os_process_id(void);

/* Keeps a file descriptor from the programs that this process starts. */
void os_handle_keep_private(uint64_t handle);
bool os_handle_is_open(uint64_t handle);

uint64_t os_now_ns(void);
/* A clock in milliseconds, cheap enough for every allocation. It may lag by up to 16. */
uint64_t os_coarse_now_ms(void);

/* A file that any thread adds to, with no buffer. It is never closed. */
typedef struct OsLog OsLog;
/* Empties the file, unless another process has it open as a log. It refuses a pipe, whose reader
 * could make a writer wait. These two point why at the reason for a failure. */
OsLog *os_log_open(const char *path, const char **why);
bool os_log_append(OsLog *log, const char *text, size_t bytes, const char **why);

/* Pauses a waiting thread for longer the more often it has tried. */
void os_back_off(unsigned tries);

/* Installs the handlers the first time it is called. */
void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
