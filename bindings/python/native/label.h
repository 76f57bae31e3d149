/* The tag and the source line that an allocation gives its block. */
#ifndef CUPOOL_LABEL_H
#define CUPOOL_LABEL_H

#include "python.h"

/* The room that cupool has for each, with its terminator. */
#define LABEL_BYTES sizeof((cupool_live_block){0}.tag)

/* The tag of the thread's innermost `with cupool.tag` block, or empty. */
extern _Thread_local char thread_tag[LABEL_BYTES];

/* The package provides skipped_packages only if CUPOOL_SOURCE_LINES asks for lines. */
static inline bool label_is_wanted(void) {
    return thread_tag[0] || package.skipped_packages;
}

/* Gives options the thread's tag if they have none, and the source line, which it writes into
 * source. The caller holds the GIL. */
void label_options(cupool_alloc_options *options, char *source);

#endif
