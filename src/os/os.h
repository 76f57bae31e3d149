/* All that the library needs from the compiler and the operating system. */
#pragma once

#include "os/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two 64-byte lines, since processors fetch neighbouring lines together. */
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

/* a - b, or 0 if that would be negative. */
static inline uint64_t sub_sat(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

extern const char os_driver_name[];

#ifdef _WIN32
/* Whether Windows is ending the process. By then it has killed the other threads, whatever locks
 * they held, and is unloading each library. It may unload the driver first, so an atexit handler
 * would run too late to tell us. */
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

/* On failure, returns null and sets why to a message that is valid until the thread's next call. */
void *os_library_open(const char *name, const char **why);
typedef void (*OsFunction)(void);
OsFunction os_library_function(void *library, const char *name);

/* Writes where a call returns to, as a file and an offset that addr2line takes where it can. */
void os_name_code(const void *address, char *name, size_t capacity);

/* Memory for users' blocks, which os_memory_unmap returns to the system. */
void *os_memory_map(uint64_t bytes);
void os_memory_unmap(void *memory, uint64_t bytes);
/* Like os_memory_map, but the memory is locked in RAM. Returns null if the system refuses. */
void *os_memory_map_locked(uint64_t bytes);
void os_memory_unmap_locked(void *memory, uint64_t bytes);
/* Writes the name and value of the system's limit on locked memory, for an error message. */
void os_memory_describe_lock_limit(char *text, size_t capacity);
/* Memory for large copies, in huge pages if the system has them. A forked child does not inherit
 * it. bytes is a multiple of 2 MiB. */
void *os_memory_map_huge(uint64_t bytes);
/* Gives part of that memory back, and keeps its addresses. The part must not be touched again. */
void os_memory_discard(void *memory, uint64_t bytes);
/* memcpy for bytes that the CPU will not read again soon. */
void os_memory_copy_past_cache(void *dst, const void *src, size_t bytes);

void os_memory_measure(uint64_t *free_bytes, uint64_t *total_bytes);

/* How much more memory this process can touch before it is killed for passing a limit, such as a
 * container's or a batch job's. Returns UINT64_MAX if there is no limit. */
uint64_t os_memory_left_under_limits(void);

/* A zeroed record that shares no cache line with another. */
void *os_record_alloc(size_t bytes);
void os_record_free(void *record);

/* Starts a detached thread, which blocks every signal but those of its own memory faults. */
bool os_thread_start(void *(*function)(void *), void *argument);

/* Sleeps for as long as a word has that value, until os_wake is called for the word or the time
 * runs out. It returns false only if the time ran out, and may return true for no reason. */
bool os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint32_t milliseconds);

static inline void os_sleep(uint32_t milliseconds) {
    _Atomic uint32_t never = 0;
    os_sleep_on(&never, 0, milliseconds);
}

/* Wakes the thread that has slept longest on a word, or all of them. The word is not read, so it
 * may already have been freed. */
void os_wake(_Atomic uint32_t *word, bool all);

/* The system's mutex, which is unlocked when it is zero. Use it through base/lock.h. */
void os_mutex_take(OsMutex *mutex);
void os_mutex_drop(OsMutex *mutex);

/* The number of processors online, and how many of them this thread's affinity and quota allow. */
int32_t os_processor_count(void);
uint32_t os_processors_available(void);

uint64_t os_process_id(void);

/* Stops the programs that this process starts from inheriting a file descriptor. */
void os_handle_keep_private(uint64_t handle);
bool os_handle_is_open(uint64_t handle);

uint64_t os_now_ns(void);
/* A clock in milliseconds, cheap enough for every allocation. It may lag by up to 16. */
uint64_t os_coarse_now_ms(void);

/* An unbuffered file that any thread may append to. It is never closed. */
typedef struct OsLog OsLog;
/* Opening empties the file. It fails if another process has the file open as a log, or if it is a
 * pipe, whose reader could block a writer. On failure, both functions set why to the reason. */
OsLog *os_log_open(const char *path, const char **why);
bool os_log_append(OsLog *log, const char *text, size_t bytes, const char **why);

/* One pause in a polling loop: it spins, then yields, then sleeps, as tries grows. */
void os_back_off(unsigned tries);

/* Installs the handlers the first time it is called. */
void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
