#include "base/settings.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

bool setting_read_switch(Call *call, const char *name, bool *on) {
    const char *value = os_setting(name);
    if (!value || !*value)
        return true;
    *on = strcmp(value, "1") == 0;
    if (*on || strcmp(value, "0") == 0)
        return true;
    return FAIL(call, INVALID_ARGUMENT, "%s is \"%.40s\"; set it to 1 or 0, or unset it", name,
                value);
}

bool setting_expand_path(const char *pattern, char *path, size_t capacity) {
    Text text = text_begin(path, capacity);
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '%' && at[1] == 'p')
            text_add(&text, "%" PRIu64, os_process_id());
        else
            text_add(&text, "%c", *at);
        at += at[0] == '%' && (at[1] == 'p' || at[1] == '%');
    }
    return !text.cut;
}
