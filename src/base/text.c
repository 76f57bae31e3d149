#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

Text text_begin(char *bytes, size_t capacity) {
    *bytes = '\0';
    return (Text){.bytes = bytes, .capacity = capacity};
}

void text_add(Text *text, const char *format, ...) {
    size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(text->bytes + text->length, room, format, arguments);
    va_end(arguments);
    text->cut |= length >= room;
    text->length += min_u64(length, room - 1);
}

static void add_byte(Text *text, char byte) {
    if (text->length + 1 == text->capacity) {
        text->cut = true;
        return;
    }
    text->bytes[text->length++] = byte;
    text->bytes[text->length] = '\0';
}

static void add_escaped(Text *text, const char *words, char doubled) {
    for (; *words; words++) {
        unsigned char byte = (unsigned char)*words;
        if (*words == doubled)
            add_byte(text, doubled);
        if (byte < ' ' || byte == 0x7F)
            text_add(text, "\\x%02x", byte);
        else
            add_byte(text, *words);
    }
}

void text_add_words(Text *text, const char *words) {
    add_escaped(text, words, '\0');
}

void text_add_field(Text *text, const char *words) {
    if (!words || !*words)
        return;
    text_add(text, "\"'");
    add_escaped(text, words, '"');
    add_byte(text, '"');
}

/* The arithmetic is in integers, since printf would write the locale's decimal point. */
SizeText size_text(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned power = 0;
    while (power < 6 && bytes >> 10 * (power + 1))
        power++;
    uint64_t unit = UINT64_C(1) << 10 * power;
    SizeText size;
    Text text = text_begin(size.text, sizeof size.text);
    text_add(&text, "%u", (unsigned)(bytes / unit));
    if (bytes % unit)
        text_add(&text, ".%02u", (unsigned)(bytes % unit / (unit / KIB) * 100 / KIB));
    text_add(&text, " %s", units[power]);
    return size;
}
