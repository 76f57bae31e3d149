/* Text, which is UTF-16 to Windows and UTF-8 to the rest of the library. */
#include "os/windows_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SETTING_UNITS 32768
#define MAX_REASON_UNITS  120

wchar_t *windows_widen(const char *text) {
    int units = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = units ? malloc((size_t)units * sizeof *wide) : NULL;
    if (wide)
        MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, units);
    else if (units)
        SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return wide;
}

/* Converts to UTF-8, and returns the size with the terminator. With capacity 0 it only measures. */
static size_t narrow(const wchar_t *wide, char *text, size_t capacity) {
    return (size_t)WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, (int)capacity, NULL, NULL);
}

const char *windows_last_error(void) {
    static _Thread_local char reason[3 * MAX_REASON_UNITS];
    wchar_t wide[MAX_REASON_UNITS];
    DWORD error = GetLastError();
    DWORD units = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                     FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                 NULL, error, 0, wide, MAX_REASON_UNITS, NULL);
    while (units && wcschr(L". \r\n", wide[units - 1]))
        wide[--units] = 0;
    if (!units || !narrow(wide, reason, sizeof reason))
        (void)snprintf(reason, sizeof reason, "Windows error %lu", error);
    return reason;
}

/* Each value that a setting has had is kept for good, since callers do not free them. */
typedef struct Value {
    struct Value *next;
    char text[];
} Value;

static const char *keep(const wchar_t *wide) {
    static Value *_Atomic values;
    size_t bytes = narrow(wide, NULL, 0);
    Value *fresh = malloc(sizeof *fresh + bytes);
    if (!fresh)
        return NULL;
    narrow(wide, fresh->text, bytes);
    fresh->next = values;
    for (const Value *value = fresh->next; value; value = value->next) {
        if (strcmp(value->text, fresh->text) == 0) {
            free(fresh);
            return value->text;
        }
    }
    while (!atomic_compare_exchange_weak(&values, &fresh->next, fresh))
        continue;
    return fresh->text;
}

/* getenv would miss what .NET has set, since it reads the C runtime's own copy of the environment.
 * It also uses the ANSI code page. */
const char *os_setting(const char *name) {
    wchar_t *wide_name = windows_widen(name);
    bool set = wide_name && GetEnvironmentVariableW(wide_name, NULL, 0);
    wchar_t *wide = set ? calloc(MAX_SETTING_UNITS, sizeof *wide) : NULL;
    if (wide)
        GetEnvironmentVariableW(wide_name, wide, MAX_SETTING_UNITS);
    const char *value = wide ? keep(wide) : NULL;
    free(wide);
    free(wide_name);
    return value;
}
