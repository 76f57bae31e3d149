/* Thread-local variables, for MinGW's GCC. Its code finds them by calling libgcc's
 * __emutls_get_address, and libgcc frees them when the DLL is told that a thread is ending. A
 * program's own thread-local destructors run after that, and may still call cupool. So this file
 * replaces that function with one whose storage Windows keeps until the thread is gone. */
#include "os/windows_text.h"

#if defined(__GNUC__) && !defined(__clang__)

/* The compiler makes one of these for each variable. */
typedef struct Local {
    uintptr_t bytes, alignment;
    _Atomic uintptr_t offset; /* in the section, or 0 before its first use */
    const void *initial;
} Local;

/* Windows gives each thread a copy of the .tls section. The thread's environment block has, at
 * offset COPIES_AT, an array of those copies, one for each module. */
__attribute__((section(".tls$"), used)) static char room[4096];
extern char *_tls_start;
extern ULONG _tls_index;
#define COPIES_AT 0x58

static NOINLINE void assign_offset(Local *local) {
    static SRWLOCK placing = SRWLOCK_INIT;
    static uintptr_t taken;
    AcquireSRWLockExclusive(&placing);
    if (!local->offset) {
        uintptr_t start = (uintptr_t)room - (uintptr_t)&_tls_start;
        uintptr_t offset = round_up(start + taken, local->alignment);
        taken = offset + local->bytes - start;
        /* No input can cause this. It means that a thread-local variable has been added to the
         * library that does not fit, or that has an initializer other than zero. */
        if (taken > sizeof room || local->initial)
            __builtin_trap();
        local->offset = offset;
    }
    ReleaseSRWLockExclusive(&placing);
}

__attribute__((used)) void *__emutls_get_address(void *variable) {
    Local *local = variable;
    char **copies;
    if (UNLIKELY(!local->offset))
        assign_offset(local);
    __asm__ volatile("movq %%gs:%c1, %0" : "=r"(copies) : "i"(COPIES_AT));
    return copies[_tls_index] + local->offset;
}

#endif
