/* Builds a line in the caller's bytes. It is always terminated, and cut where it does not fit. */
#pragma once

#include "os/os.h"

/* The most that one byte becomes when it is escaped. */
#define ESCAPED_BYTES 4

typedef struct Text {
    char *bytes;
    size_t length, capacity;
    bool cut;
} Text;

/* capacity is at least 1. */
Text text_begin(char *bytes, size_t capacity);

void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds a user's words, with each control character as \x0a and so on, so that they stay on their
 * line and send a terminal no commands. */
void text_add_words(Text *text, const char *words);

/* The same as a CSV field, which is empty for null. It begins with an apostrophe, without which a
 * spreadsheet would take some words for a formula, a number or a date. */
void text_add_field(Text *text, const char *words);
