#include "posix.h"

#include "../../support/runner/criterion/criterion.h"

#include <windows.h>

static _Noreturn void end_now(unsigned code) {
    (void)fflush(stderr);
    TerminateProcess(GetCurrentProcess(), code);
    abort();
}

int posix_lacks(const char *what, ...) {
    (void)fprintf(stderr, "skipped %s: it needs %s\n", GetCommandLineA(), what);
    end_now(CRITERION_SKIPPED);
}

void *dlopen(const char *name, int flags) {
    (void)flags;
    return LoadLibraryA(strcmp(name, "libcuda.so.1") == 0 ? "nvcuda.dll" : name);
}

void *dlsym(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

/* The suites name this as a library that is no driver. */
int setenv(const char *name, const char *value, int overwrite) {
    if (!overwrite && getenv(name))
        return 0;
    return _putenv_s(name, strcmp(value, "libm.so.6") == 0 ? "msvcrt.dll" : value);
}

static void CALLBACK ring(void *unused, BOOLEAN fired) {
    (void)unused;
    (void)fired;
    (void)fputs("the alarm rang\n", stderr);
    end_now(1);
}

unsigned alarm(unsigned seconds) {
    static HANDLE timer;
    if (timer)
        DeleteTimerQueueTimer(NULL, timer, NULL);
    timer = NULL;
    if (seconds)
        CreateTimerQueueTimer(&timer, NULL, ring, NULL, seconds * 1000, 0, 0);
    return 0;
}

static DWORD pages_for(int protection) {
    return protection & PROT_WRITE ? PAGE_READWRITE : protection ? PAGE_READONLY : PAGE_NOACCESS;
}

void *mmap(void *address, size_t bytes, int protection, int flags, int file, int64_t offset) {
    if (!(flags & MAP_ANONYMOUS))
        posix_lacks("mapped files", file, offset);
    return VirtualAlloc(address, bytes, MEM_RESERVE | (protection ? MEM_COMMIT : 0),
                        pages_for(protection));
}

int munmap(void *address, size_t bytes) {
    return VirtualFree(address, bytes, MEM_DECOMMIT) ? 0 : -1;
}

/* The simulated devices have more memory than the machine, so it is committed when first touched.
 */
#define PIECE (UINT64_C(2) << 20)
static uintptr_t lazy_start, lazy_bytes;

static LONG CALLBACK commit_on_fault(EXCEPTION_POINTERS *fault) {
    uintptr_t address = fault->ExceptionRecord->ExceptionInformation[1];
    return fault->ExceptionRecord->ExceptionCode == EXCEPTION_ACCESS_VIOLATION &&
                   address - lazy_start < lazy_bytes &&
                   VirtualAlloc((void *)(address / PIECE * PIECE), PIECE, MEM_COMMIT,
                                PAGE_READWRITE)
               ? EXCEPTION_CONTINUE_EXECUTION
               : EXCEPTION_CONTINUE_SEARCH;
}

int mprotect(void *address, size_t bytes, int protection) {
    if (bytes < 1024 * PIECE)
        return VirtualAlloc(address, bytes, MEM_COMMIT, pages_for(protection)) ? 0 : -1;
    lazy_start = (uintptr_t)address;
    lazy_bytes = bytes;
    return AddVectoredExceptionHandler(1, commit_on_fault) ? 0 : -1;
}

int madvise(void *address, size_t bytes, int advice) {
    (void)advice;
    return munmap(address, bytes);
}

/* It fails where part of the range is not mapped. */
int msync(void *address, size_t bytes, int flags) {
    (void)flags;
    MEMORY_BASIC_INFORMATION region;
    for (char *at = address; at < (char *)address + bytes;
         at = (char *)region.BaseAddress + region.RegionSize)
        if (!VirtualQuery(at, &region, sizeof region) || region.State != MEM_COMMIT)
            return -1;
    return 0;
}

void *posix_calloc(size_t count, size_t bytes) {
    void *memory = malloc(count * bytes);
    return memory ? memset(memory, 0, count * bytes) : NULL;
}

/* What is written stays behind in the stream's buffer. */
FILE *fmemopen(void *buffer, size_t bytes, const char *mode) {
    FILE *file = fopen("NUL", mode);
    return file && setvbuf(file, buffer, _IOFBF, bytes) == 0 ? file : NULL;
}
