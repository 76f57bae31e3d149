/* What the Windows files share. */
#pragma once

#include "os/os.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* UTF-8 as UTF-16, from malloc. On failure it returns null and sets the system's last error. */
wchar_t *windows_widen(const char *text);

/* The message for GetLastError. It is valid until the thread's next call. */
const char *windows_last_error(void);
