/* Builds a line of text in the caller's buffer. It is always terminated, and is truncated if it
 * does not fit. */
#pragma once

#include "os/os.h"

#include <string.h>

/* The length of the longest escape for one byte. */
#define ESCAPED_BYTES 4

typedef struct Text {
    char *bytes;
    size_t length, capacity;
    bool cut;
} Text;

/* capacity is at least 1. */
Text text_begin(char *bytes, size_t capacity);

void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds a user's string. Control characters are escaped, as \x0a and so on, so that the string
 * cannot break the line or send commands to a terminal. */
void text_add_words(Text *text, const char *words);

/* Adds a user's string as a quoted CSV field, or nothing for null. The field begins with an
 * apostrophe, so that a spreadsheet does not take it for a formula, a number or a date. */
void text_add_field(Text *text, const char *words);

/* Copies as much of a string as fits, and terminates it. Null gives an empty string. */
static inline void text_copy(char *to, size_t capacity, const char *from) {
    from = from ? from : "";
    size_t length = strnlen(from, capacity - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}

/* A size as people read it, such as "512 bytes", "64 MiB" or "1.50 GiB". */
typedef struct SizeText {
    char text[24];
} SizeText;

SizeText size_text(uint64_t bytes);
