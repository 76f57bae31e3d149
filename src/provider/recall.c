#include "provider/recall.h"

#include "base/lock.h"
#include "os/socket.h"

/* A receiver needs a few milliseconds, unless it has been stopped. */
#define PATIENCE_MS 200

/* Under table_lock, so that a fork finds both sockets. */
static int ours = OS_NO_FILE, bell = OS_NO_FILE;
static uint64_t present_generation = 1;

int recall_open_bell(uint64_t *generation) {
    lock_take(&table_lock);
    if (bell == OS_NO_FILE)
        bell = os_socket_pair(&ours);
    int file = os_file_duplicate(bell);
    *generation = present_generation;
    lock_drop(&table_lock);
    return file;
}

void recall_pages(bool may_wait) {
    lock_take(&table_lock);
    int rung = ours;
    ours = OS_NO_FILE;
    present_generation++;
    os_socket_shut(rung);
    os_file_close(&bell);
    lock_drop(&table_lock);
    if (may_wait && rung != OS_NO_FILE)
        os_socket_wait(rung, PATIENCE_MS);
    os_file_close(&rung);
}

void recall_after_fork(void) {
    os_file_close(&ours);
    os_file_close(&bell);
}
