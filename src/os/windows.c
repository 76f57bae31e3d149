/* Libraries, threads and time, on Windows. */
#include "os/windows_text.h"

#include <inttypes.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>

const char os_driver_name[] = "nvcuda.dll";

/* In ntdll. No header declares it. */
__declspec(dllimport) BOOLEAN NTAPI RtlDllShutdownInProgress(void);

bool os_is_ending(void) {
    return RtlDllShutdownInProgress();
}

/* Worker threads and the driver's callbacks run this library's code, so it must never be
 * unloaded. */
static void pin(void) {
    HMODULE self;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                       os_driver_name, &self);
}

/* The C runtime calls what this section points at when the library is loaded. */
#ifdef _MSC_VER
#pragma section(".CRT$XCU", read)
#pragma comment(linker, "/include:os_at_load")
__declspec(allocate(".CRT$XCU"))
#else
__attribute__((section(".CRT$XCU"), used))
#endif
    void (*const os_at_load)(void) = pin;

void *os_library_open(const char *name, const char **why) {
    /* Do not look for the driver in the current folder, where anyone could have planted a DLL. */
    DWORD where = name == os_driver_name ? LOAD_LIBRARY_SEARCH_DEFAULT_DIRS : 0;
    DWORD dialogs;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX, &dialogs);
    wchar_t *wide = windows_widen(name);
    HMODULE library = wide ? LoadLibraryExW(wide, NULL, where) : NULL;
    if (!library)
        *why = windows_last_error();
    free(wide);
    SetThreadErrorMode(dialogs, NULL);
    return library;
}

void os_name_code(const void *address, char *name, size_t capacity) {
    (void)snprintf(name, capacity, "%#" PRIxPTR, (uintptr_t)address - 1);
}

OsFunction os_library_function(void *library, const char *name) {
    return (OsFunction)GetProcAddress(library, name);
}

typedef struct Start {
    void *(*function)(void *);
    void *argument;
} Start;

static unsigned __stdcall run(void *record) {
    Start start = *(Start *)record;
    free(record);
    start.function(start.argument);
    return 0;
}

/* A thread that was started while the process ends would never run. */
bool os_thread_start(void *(*function)(void *), void *argument) {
    Start *start = os_is_ending() ? NULL : malloc(sizeof *start);
    if (!start)
        return false;
    *start = (Start){function, argument};
    HANDLE thread = (HANDLE)_beginthreadex(NULL, 0, run, start, 0, NULL);
    if (thread)
        CloseHandle(thread);
    else
        free(start);
    return thread != NULL;
}

bool os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint32_t milliseconds) {
    return WaitOnAddress((void *)word, &value, sizeof value, milliseconds);
}

void os_wake(_Atomic uint32_t *word, bool all) {
    (all ? WakeByAddressAll : WakeByAddressSingle)((void *)word);
}

/* While the process ends, the mutex's holder may have been killed, and no other thread runs. */
void os_mutex_take(OsMutex *mutex) {
    if (!os_is_ending())
        AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void os_mutex_drop(OsMutex *mutex) {
    if (!os_is_ending())
        ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

int32_t os_processor_count(void) {
    return (int32_t)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

/* The mask is empty for a process whose threads are in several groups of processors. */
uint32_t os_processors_available(void) {
    DWORD_PTR mask = 0;
    DWORD_PTR all;
    uint32_t count = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &mask, &all);
    for (; mask; mask &= mask - 1)
        count++;
    return count ? count : (uint32_t)os_processor_count();
}

uint64_t os_process_id(void) {
    return GetCurrentProcessId();
}

void os_handle_keep_private(uint64_t handle) {
    SetHandleInformation((HANDLE)(uintptr_t)handle, HANDLE_FLAG_INHERIT, 0);
}

bool os_handle_is_open(uint64_t handle) {
    DWORD flags;
    return GetHandleInformation((HANDLE)(uintptr_t)handle, &flags);
}

uint64_t os_now_ns(void) {
    LARGE_INTEGER now;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = (uint64_t)now.QuadPart;
    uint64_t each_second = (uint64_t)frequency.QuadPart;
    return ticks / each_second * 1000000000U + ticks % each_second * 1000000000U / each_second;
}

uint64_t os_coarse_now_ms(void) {
    return GetTickCount64();
}

/* Sleep(1) can last 16 ms, so yield for much longer than on POSIX before sleeping. */
void os_back_off(unsigned tries) {
    if (tries < 64)
        processor_pause();
    else if (tries < 4096)
        SwitchToThread();
    else
        Sleep(1);
}

/* Windows has no fork. */
void os_watch_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before;
    (void)in_parent;
    (void)in_child;
}
