/* Copying with non-temporal stores, on processors that have them. */
#include "os/os.h"

#include <string.h>

#if ON_X86_64
#include <emmintrin.h>
#endif

/* An ordinary store first reads the cache line that it is about to overwrite. A non-temporal store
 * does not, but memcpy uses those only for copies as large as the cache. */
void os_memory_copy_past_cache(void *dst, const void *src, size_t bytes) {
    char *to = dst;
    const char *from = src;
    size_t done = 0;
#if ON_X86_64
    enum { LINE = 64, PAGE = 4096, PAGES = 4 };
    if (bytes >= LINE) {
        done = (0 - (uintptr_t)to) % LINE;
        memcpy(to, from, done);
    }
    /* The processor prefetches only within a page, so read from several pages in turn. */
    for (; bytes - done >= (size_t)PAGES * PAGE; done += (size_t)PAGES * PAGE)
        for (size_t line = done; line < done + PAGE; line += LINE)
            for (size_t at = line; at < line + (size_t)PAGES * PAGE; at += PAGE)
                for (size_t i = at; i < at + LINE; i += sizeof(__m128i))
                    _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}
