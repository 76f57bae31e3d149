/* Log files, on a POSIX system. */
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct OsLog {
    int file;
    uint64_t max_bytes; /* a write past this would raise SIGXFSZ, which ends the process */
    _Atomic uint64_t bytes;
};

/* Locks and empties a regular file. Returns why the file cannot be a log, or null if it can. */
static const char *claim_file(int file) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return strerror(errno);
    if (S_ISFIFO(status.st_mode))
        return "it is a pipe";
    if (!S_ISREG(status.st_mode))
        return NULL;
    /* A forked child does not inherit this kind of lock. */
    if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 &&
        (errno == EAGAIN || errno == EACCES))
        return "another process is writing it";
    return ftruncate(file, 0) == 0 ? NULL : strerror(errno);
}

OsLog *os_log_open(const char *path, const char **why) {
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (file < 0) {
        *why = errno == ENXIO ? "it is a pipe or a socket" : strerror(errno);
        return NULL;
    }
    *why = claim_file(file);
    OsLog *log = *why ? NULL : os_record_alloc(sizeof *log);
    if (!log) {
        *why = *why ? *why : strerror(ENOMEM);
        close(file);
        return NULL;
    }
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    log->file = file;
    log->max_bytes = limit.rlim_cur;
    return log;
}

bool os_log_append(OsLog *log, const char *text, size_t bytes, const char **why) {
    int error = atomic_fetch_add(&log->bytes, bytes) + bytes > log->max_bytes ? EFBIG : 0;
    while (bytes && !error) {
        ssize_t written = write(log->file, text, bytes);
        if (written >= 0) {
            text += written;
            bytes -= (size_t)written;
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    if (error)
        *why = strerror(error);
    return !error;
}
