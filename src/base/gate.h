/* Lets a thread wait for the calls that are under way, without stopping new ones.
 *
 * Each GPU has a gate. A call enters it before it checks that a pool of that GPU is not paused, and
 * leaves once it has enqueued its work. A pause sets its flag and then waits here. So every call
 * either sees the flag, or has its work enqueued before the pause waits for the GPU. */
#pragma once

#include "base/call.h"

/* An ordinal is below this. */
#define GATES 64

/* Entering twice does nothing. */
void gate_enter(Call *call, int ordinal);

/* Leaves every gate that the call has entered. */
void gates_leave(Call *call);

/* Returns once every call that had entered has left. */
void gate_wait(int ordinal);
