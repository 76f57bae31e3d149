#include "base/workers.h"

#include "os/os.h"

#define IDLE_MS 2000

/* A caller takes a worker from ABSENT or IDLE to CLAIMED, and owns its other fields until it puts
 * it back. The worker itself goes from OFFERED to DONE, and from IDLE to ABSENT. */
typedef enum { ABSENT, IDLE, CLAIMED, OFFERED, RUNNING, DONE } State;

typedef struct Worker {
    _Alignas(CACHE_LINE) _Atomic uint32_t state; /* a State, which the worker sleeps on */
    void (*function)(void *);
    void *argument;
} Worker;

static Worker workers[MAX_WORKERS];
static _Atomic uint32_t cap = MAX_WORKERS;

static bool change(Worker *worker, uint32_t from, State to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    for (bool woken = true;;) {
        uint32_t seen = worker->state;
        if (seen == OFFERED && change(worker, OFFERED, RUNNING)) {
            worker->function(worker->argument);
            worker->state = DONE;
        } else if ((!woken || worker >= workers + cap) && change(worker, IDLE, ABSENT)) {
            return NULL;
        }
        woken = seen == OFFERED || os_sleep_on(&worker->state, seen, IDLE_MS);
    }
}

void workers_set_limit(uint32_t count) {
    cap = (uint32_t)min_u64(count, MAX_WORKERS);
    for (Worker *worker = workers + cap; worker < workers + MAX_WORKERS; worker++)
        os_wake(&worker->state, false);
}

uint32_t workers_limit(void) {
    return (uint32_t)min_u64(cap, sub_sat(os_processors_available(), 1));
}

static bool claim(Worker *worker) {
    if (change(worker, IDLE, CLAIMED))
        return true;
    if (!change(worker, ABSENT, CLAIMED))
        return false;
    if (os_thread_start(serve, worker))
        return true;
    worker->state = ABSENT;
    return false;
}

void workers_run(uint32_t count, void (*function)(void *), void *argument) {
    Worker *hired[MAX_WORKERS];
    uint32_t hired_count = 0;
    const Worker *end = workers + workers_limit();
    for (Worker *worker = workers; worker < end && hired_count < count; worker++) {
        if (!claim(worker))
            continue;
        worker->function = function;
        worker->argument = argument;
        worker->state = OFFERED;
        os_wake(&worker->state, false);
        hired[hired_count++] = worker;
    }
    function(argument);
    for (uint32_t i = 0; i < hired_count; i++)
        for (unsigned tries = 0; !change(hired[i], OFFERED, IDLE) && !change(hired[i], DONE, IDLE);)
            os_back_off(tries++);
}
