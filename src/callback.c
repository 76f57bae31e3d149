#include "callback.h"

#include "os.h"

#include <stdatomic.h>

/* A callback is counted before the switch is read, and the switch is set before the count is. */
static atomic_bool disabled;
static atomic_uint running;
static _Thread_local unsigned running_here;

bool callback_begin(void) {
    running++;
    running_here++;
    if (!disabled)
        return true;
    callback_end();
    return false;
}

void callback_end(void) {
    running_here--;
    running--;
}

void callbacks_disable(void) {
    disabled = true;
    /* From inside a callback, waiting could be for a thread that is waiting likewise. */
    for (unsigned tries = 0; !running_here && running; tries++)
        os_back_off(tries);
}

void callbacks_after_fork(void) {
    running = running_here;
}
