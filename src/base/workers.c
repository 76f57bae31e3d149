#include "base/workers.h"

#include "os/os.h"

#define IDLE_MS 2000

/* A caller moves a worker from ABSENT or IDLE to CLAIMED, and owns its other fields until it sets
 * IDLE again. The worker itself goes from OFFERED through RUNNING to DONE, and from IDLE to ABSENT
 * when it exits. */
typedef enum { ABSENT, IDLE, CLAIMED, OFFERED, RUNNING, DONE } State;

typedef struct Worker {
    _Alignas(CACHE_LINE) _Atomic uint32_t state; /* a State, which the worker sleeps on */
    void (*function)(void *);
    void *argument;
} Worker;

static Worker workers[MAX_WORKERS];
static _Atomic uint32_t limit = MAX_WORKERS;

static bool change_state(Worker *worker, uint32_t from, State to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    for (bool woken = true;;) {
        uint32_t seen = worker->state;
        if (seen == OFFERED && change_state(worker, OFFERED, RUNNING)) {
            worker->function(worker->argument);
            worker->state = DONE;
        } else if ((!woken || worker >= workers + limit) && change_state(worker, IDLE, ABSENT)) {
            return NULL;
        }
        woken = seen == OFFERED || os_sleep_on(&worker->state, seen, IDLE_MS);
    }
}

void workers_set_limit(uint32_t count) {
    limit = (uint32_t)min_u64(count, MAX_WORKERS);
    for (Worker *worker = workers + limit; worker < workers + MAX_WORKERS; worker++)
        os_wake(&worker->state, false);
}

uint32_t workers_limit(void) {
    return (uint32_t)min_u64(limit, sub_sat(os_processors_available(), 1));
}

static bool claim(Worker *worker) {
    if (change_state(worker, IDLE, CLAIMED))
        return true;
    if (!change_state(worker, ABSENT, CLAIMED))
        return false;
    if (os_thread_start(worker_main, worker))
        return true;
    worker->state = ABSENT;
    return false;
}

void workers_run(uint32_t count, void (*lead)(void *), void (*help)(void *), void *argument) {
    Worker *claimed[MAX_WORKERS];
    uint32_t claimed_count = 0;
    const Worker *end = workers + workers_limit();
    for (Worker *worker = workers; worker < end && claimed_count < count; worker++) {
        if (!claim(worker))
            continue;
        worker->function = help;
        worker->argument = argument;
        worker->state = OFFERED;
        os_wake(&worker->state, false);
        claimed[claimed_count++] = worker;
    }
    lead(argument);
    /* Withdraw the offer from each worker that has not started, and wait for the others. */
    for (uint32_t i = 0; i < claimed_count; i++)
        for (unsigned tries = 0;
             !change_state(claimed[i], OFFERED, IDLE) && !change_state(claimed[i], DONE, IDLE);)
            os_back_off(tries++);
}
