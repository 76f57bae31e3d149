/* The library's environment variables. Unset and empty are the same. */
#pragma once

#include "base/call.h"

/* Reads a variable that is 1 or 0, or fails the call. If it is unset, `on` stays as it was. */
bool setting_read_switch(Call *call, const char *name, bool *on);

/* Copies a path, with the process's id for each %p and % for each %%. False if it does not fit. */
bool setting_expand_path(const char *pattern, char *path, size_t capacity);
