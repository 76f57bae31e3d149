/* The threads of a program, and their steps. */
#include "model.h"
#include "random.h"

#include <pthread.h>

#define MAX_HOLDS 512

#define X(name, odds, harmless) {#name, act_##name, odds, harmless},
const Action actions[] = {ACTIONS(X)};
#undef X

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t step_ended = PTHREAD_COND_INITIALIZER;
static unsigned stepping, wish_for_solitude;

static _Thread_local struct {
    uint64_t random;
    uint32_t number;
    bool alone;
    unsigned *held[MAX_HOLDS];
    unsigned held_count;
} me;

void model_lock(void) {
    pthread_mutex_lock(&lock);
}

void model_unlock(void) {
    pthread_mutex_unlock(&lock);
}

cupool_status call_returned(cupool_status status, const char *call) {
    model_lock();
    SAY("    [%" PRIu32 "] %s: %s", me.number, call, status ? cupool_last_error() : "OK");
    return status;
}

/* Neighbouring seeds are spread apart, so that their first draws differ. */
void random_start(uint64_t seed) {
    seed *= UINT64_C(0x9e3779b97f4a7c15);
    me.random = (seed ^ seed >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
}

uint32_t below(uint32_t limit) {
    return random_below(&me.random, limit);
}

bool one_in(uint32_t times) {
    return below(times) == 0;
}

uint64_t size_within(uint32_t bits) {
    return random_size(&me.random, bits);
}

void hold(unsigned *count) {
    CHECK(me.held_count < MAX_HOLDS);
    me.held[me.held_count++] = count;
    ++*count;
}

unsigned holds(void) {
    return me.held_count;
}

void let_go(unsigned kept) {
    while (me.held_count > kept)
        --*me.held[--me.held_count];
}

bool be_alone(void) {
    if (!me.alone && wish_for_solitude)
        return false;
    if (!me.alone)
        hold(&wish_for_solitude);
    me.alone = true;
    while (stepping > 1)
        pthread_cond_wait(&step_ended, &lock);
    return true;
}

static const Action *pick_action(void) {
    uint32_t draw = below(model.odds[ACTION_COUNT - 1]);
    int i = 0;
    while (draw >= model.odds[i])
        i++;
    return &actions[i];
}

static void step(void) {
    while (wish_for_solitude)
        pthread_cond_wait(&step_ended, &lock);
    hold(&stepping);
    bool last = !model.steps_left;
    model.steps_left -= !last;
    const Action *action = pick_action();
    if (capture_is_mine() && (last || one_in(model.capture_pace))) {
        SAY("[%" PRIu32 "] go on capturing", me.number);
        capture_go_on(last);
    } else if (action->harmless || !model.blind_captures) {
        SAY("[%" PRIu32 "] %s", me.number, action->name);
        action->run();
    }
    gpu_heed_checks();
    if (wish_for_solitude)
        pthread_cond_broadcast(&step_ended);
    me.alone = false;
    let_go(0);
}

static void check_thread_is_as_it_was(CUcontext context) {
    CUcontext current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CHECK(!cu.cuCtxGetCurrent(&current) && current == context);
    CHECK(!cu.cuThreadExchangeStreamCaptureMode(&mode) && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

typedef struct Role {
    pthread_t thread;
    uint32_t number, seed;
} Role;

static void *act(void *argument) {
    const Role *role = argument;
    model_lock();
    me.number = role->number;
    random_start(role->seed);
    CUcontext context = model.devices[below(model.device_count)].context;
    CHECK(!context || !cu.cuCtxSetCurrent(context));
    while (model.steps_left || capture_is_mine()) {
        step();
        if (model.device_count > 1 && one_in(16))
            check_thread_is_as_it_was(context);
    }
    CHECK(!context || !cu.cuCtxSetCurrent(NULL));
    model_unlock();
    return NULL;
}

void actors_run(void) {
    uint32_t count = model.threads;
    Role *roles = record_new(count * sizeof *roles);
    for (uint32_t i = 0; i < count; i++) {
        roles[i] = (Role){.number = i + 1, .seed = below(INT32_MAX)};
        CHECK(pthread_create(&roles[i].thread, NULL, act, &roles[i]) == 0);
    }
    model_unlock();
    for (uint32_t i = 0; i < count; i++)
        pthread_join(roles[i].thread, NULL);
    model_lock();
}
