#include "base/gate.h"

/* With a single count, a steady flow of calls could keep a waiter waiting for ever. So a gate has
 * two. While the waiter watches one count fall to zero, new calls are sent to the other. */
typedef struct Gate {
    _Alignas(CACHE_LINE) _Atomic uint32_t counts[2];
    _Atomic uint32_t side;
} Gate;

static Gate gates[GATES];

void gate_enter(Call *call, int ordinal) {
    if (call->gates >> ordinal & 1)
        return;
    uint64_t side = gates[ordinal].side;
    gates[ordinal].counts[side]++;
    call->gates |= UINT64_C(1) << ordinal;
    call->gate_sides |= side << ordinal;
}

void gates_leave(Call *call) {
    for (Gate *gate = gates; call->gates; gate++, call->gates >>= 1, call->gate_sides >>= 1)
        if (call->gates & 1)
            gate->counts[call->gate_sides & 1]--;
}

void gate_wait(int ordinal) {
    Gate *gate = &gates[ordinal];
    for (uint32_t watched = 0; watched < 2; watched++) {
        for (unsigned tries = 0; gate->counts[watched]; tries++) {
            gate->side = !watched;
            os_back_off(tries);
        }
    }
}
