/* The tag and the source line that an allocation gives its block. */
#ifndef CUPOOL_LABEL_H
#define CUPOOL_LABEL_H

#include "python.h"

/* The room that cupool has for each, with its terminator. */
#define LABEL_BYTES sizeof((cupool_live_block){0}.tag)

/* The tag of the thread's innermost `with cupool.tag` block, or empty. */
extern _Thread_local char thread_tag[LABEL_BYTES];

/* The package provides skipped_packages only if lines are wanted. */
static inline bool label_is_wanted(void) {
    return thread_tag[0] || package.skipped_packages;
}

static inline const char *label_tag(void) {
    return thread_tag[0] ? thread_tag : NULL;
}

/* Writes the user's line into source and returns that, or returns null if lines are not wanted. The
 * caller holds the GIL. */
const char *label_source(char source[LABEL_BYTES]);

void label_note_call_slowly(void);

/* Call this just before a free, a release or a scope's allocation, with the GIL. It gives cupool
 * the user's line, for a checked pool's reports. */
static inline void label_note_call(void) {
    if (package.is_checking)
        label_note_call_slowly();
}

#endif
