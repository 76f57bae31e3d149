#include "driver/callback.h"

/* callback_begin raises `running` before it reads `disabled`, and callbacks_disable sets `disabled`
 * before it reads `running`. So at least one of them sees the other. */
static atomic_bool disabled;
static atomic_uint running;
static _Thread_local unsigned running_here;

bool callback_begin(DriverScope *scope) {
    ASSERT_NO_LOCKS();
    *scope = (DriverScope){0};
    running++;
    running_here++;
    if (disabled) {
        callback_end(scope);
        return false;
    }
    if (driver_is_usable())
        driver_enter(scope, NULL);
    return true;
}

void callback_end(DriverScope *scope) {
    driver_leave(scope);
    running_here--;
    running--;
}

void callbacks_disable(void) {
    disabled = true;
    /* Do not wait from inside a callback: two threads that both did so would deadlock. */
    for (unsigned tries = 0; !running_here && running && !os_is_ending(); tries++)
        os_back_off(tries);
}

void callbacks_after_fork(void) {
    running = running_here;
}
