/* What GCC and Clang spell in one way, and MSVC in another. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__) || defined(_M_X64)
#define ON_X86_64 1
#else
#define ON_X86_64 0
#endif

#ifdef _MSC_VER

#include <intrin.h>

#define LIKELY(x)     (x)
#define UNLIKELY(x)   (x)
#define NOINLINE      __declspec(noinline)
#define ALWAYS_INLINE __forceinline
#define FLATTEN
#define CALLER() _ReturnAddress()
#define PRINTF_LIKE(format_at, n)

static inline unsigned lowest_bit(uint32_t bits) {
    unsigned long at;
    _BitScanForward(&at, bits);
    return at;
}

static inline unsigned highest_bit(uint32_t bits) {
    unsigned long at;
    _BitScanReverse(&at, bits);
    return at;
}

static inline void processor_pause(void) {
#if ON_X86_64
    _mm_pause();
#else
    __yield();
#endif
}

#else

#define LIKELY(x)     __builtin_expect(!!(x), 1)
#define UNLIKELY(x)   __builtin_expect(!!(x), 0)
#define NOINLINE      __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define FLATTEN       __attribute__((flatten))
#define CALLER()      __builtin_return_address(0)

/* To MinGW's GCC, plain printf is Microsoft's old one. */
#ifdef __clang__
#define PRINTF_LIKE(format_at, n) __attribute__((format(printf, format_at, n)))
#else
#define PRINTF_LIKE(format_at, n) __attribute__((format(gnu_printf, format_at, n)))
#endif

/* bits must not be 0. */
static inline unsigned lowest_bit(uint32_t bits) {
    return (unsigned)__builtin_ctz(bits);
}

static inline unsigned highest_bit(uint32_t bits) {
    return 31U - (unsigned)__builtin_clz(bits);
}

static inline void processor_pause(void) {
#if ON_X86_64
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
