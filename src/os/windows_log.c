/* Log files, on Windows. A log is its file's handle. */
#include "os/windows_text.h"

#include <stdlib.h>

OsLog *os_log_open(const char *path, const char **why) {
    wchar_t *wide = windows_widen(path);
    HANDLE file = wide ? CreateFileW(wide, FILE_APPEND_DATA, FILE_SHARE_READ | FILE_SHARE_DELETE,
                                     NULL, CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL)
                       : INVALID_HANDLE_VALUE;
    *why = NULL;
    if (file == INVALID_HANDLE_VALUE) {
        *why = GetLastError() == ERROR_SHARING_VIOLATION ? "another process is writing it"
                                                         : windows_last_error();
    } else if (GetFileType(file) == FILE_TYPE_PIPE) {
        *why = "it is a pipe";
        CloseHandle(file);
    }
    free(wide);
    return *why ? NULL : file;
}

/* Not every file system appends atomically, so only one thread writes at a time. */
bool os_log_append(OsLog *log, const char *text, size_t bytes, const char **why) {
    static SRWLOCK appending = SRWLOCK_INIT;
    DWORD written;
    AcquireSRWLockExclusive(&appending);
    for (; bytes && WriteFile(log, text, (DWORD)min_u64(bytes, MIB), &written, NULL);
         bytes -= written)
        text += written;
    if (bytes)
        *why = windows_last_error();
    ReleaseSRWLockExclusive(&appending);
    return !bytes;
}
