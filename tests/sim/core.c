/* Entering the simulator, finding its calls, and the controls that tests have over it. */
#include "sim.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int sim_device_count;
uint64_t sim_capacity, sim_max_reservation;
bool sim_has_pools, sim_has_peers, sim_has_vmm, sim_has_concurrent_managed, sim_has_host_pointers;

static atomic_bool locked;
static bool started, forked, exiting;
static uint64_t seed, random_state, last_id;

static struct Entry {
    const char *name;
    int version;
    void (*function)(void);
    uint64_t calls;
    void (*before)(void);
} entries[] = {
#define X(name, version, parameters) {#name, version, (void (*)(void))(name), 0, NULL},
    ALL_CALLS(X)
#undef X
};

#define ENTRIES (sizeof entries / sizeof *entries)

static struct {
    const char *name;
    unsigned skip;
    CUresult result;
} failure;

_Noreturn void misuse(const char *what) {
    (void)fprintf(stderr, "simulated driver: %s (CUPOOL_SIM_SEED=%llu)\n", what,
                  (unsigned long long)seed);
    abort();
}

void *sim_new(size_t bytes) {
    void *record = calloc(1, bytes);
    if (!record)
        misuse("out of host memory");
    return record;
}

uint32_t sim_random(uint32_t below) {
    return random_below(&random_state, below);
}

uint64_t sim_new_id(void) {
    return ++last_id;
}

void sim_reseed(void) {
    random_state = seed;
}

void sim_lock(void) {
    while (atomic_exchange(&locked, true))
        sched_yield();
}

static void unlock(void) {
    atomic_store_explicit(&locked, false, memory_order_release);
}

void sim_leave(const CUresult *entered) {
    (void)entered;
    unlock();
}

void sim_pause(void) {
    unlock();
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    sim_lock();
}

static long setting(const char *name, long by_default) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : by_default;
}

static struct Entry *find(const char *name) {
    for (size_t i = 0; i < ENTRIES; i++)
        if (strcmp(entries[i].name, name) == 0)
            return &entries[i];
    return NULL;
}

/* A program could do nothing about the failure of a call that cleans up or restores. */
static bool may_run_out(const char *name) {
    return !strstr(name, "Destroy") && !strstr(name, "Release") && !strstr(name, "Pop") &&
           !strstr(name, "Exchange") && !strstr(name, "Push") && strcmp(name, "cuCtxGetId") != 0 &&
           strcmp(name, "cuMemAddressFree") != 0;
}

CUresult sim_enter(const char *name, struct Entry **known) {
    if (forked)
        misuse("a driver call in a forked child");
    if (exiting)
        misuse("a driver call after the driver shut down");
    sim_lock();
    if (!started || (!sim_device_count && strcmp(name, "cuInit") != 0))
        return CUDA_ERROR_NOT_INITIALIZED;
    struct Entry *entry = *known = *known ? *known : find(name);
    void (*interlude)(void) = entry->before;
    if (interlude) {
        entry->before = NULL;
        unlock();
        interlude();
        sim_lock();
    }
    entry->calls++;
    queues_drift();
    if (!failure.result || !(failure.name ? strcmp(failure.name, name) == 0 : may_run_out(name)) ||
        failure.skip--)
        return CUDA_SUCCESS;
    CUresult result = failure.result;
    failure.result = CUDA_SUCCESS;
    return result;
}

static void note_fork(void) {
    forked = true;
}

static void note_exit(void) {
    exiting = true;
}

CUresult cuInit(unsigned flags) {
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    sim_lock();
    if (!started) {
        started = true;
        random_state = seed = (uint64_t)setting("CUPOOL_SIM_SEED", 1);
        sim_device_count = (int)setting("CUPOOL_SIM_DEVICES", SIM_DEVICES);
        sim_capacity = (uint64_t)setting("CUPOOL_SIM_GIB", 12) << 30;
        sim_has_pools = setting("CUPOOL_SIM_POOLS", 1);
        sim_has_peers = setting("CUPOOL_SIM_PEERS", 1);
        sim_has_vmm = setting("CUPOOL_SIM_VMM", 1);
        sim_has_concurrent_managed = setting("CUPOOL_SIM_CONCURRENT_MANAGED", 1);
        sim_has_host_pointers = setting("CUPOOL_SIM_HOST_POINTERS", 1);
        sim_max_reservation = (uint64_t)setting("CUPOOL_SIM_MAX_RESERVATION_MIB", INT32_MAX) << 20;
        pthread_atfork(NULL, NULL, note_fork);
        (void)atexit(note_exit);
    }
    unlock();
    ENTER();
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    return sim_device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = (int)setting("CUPOOL_SIM_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
    (void)found;
    int ours;
    cuDriverGetVersion(&ours);
    const struct Entry *entry = find(name);
    *function = NULL;
    if (version > ours)
        return CUDA_ERROR_INVALID_VALUE;
    if (entry && (version != entry->version || flags != CU_GET_PROC_ADDRESS_LEGACY_STREAM))
        misuse("a call was asked for with a signature other than its pinned one");
    if (entry)
        memcpy((void *)function, &entry->function, sizeof *function);
    return CUDA_SUCCESS;
}

__typeof__(cuGetProcAddress) cuGetProcAddress_v2 __attribute__((alias("cuGetProcAddress")));

CUresult cuGetErrorName(CUresult result, const char **name) {
    static const struct {
        CUresult result;
        const char *name;
    } names[] = {
#define X(name, value) {value, #name},
        DRIVER_CONSTANTS(X) NATIVE_CONSTANTS(X)
#undef X
    };
    *name = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].result == result && strncmp(names[i].name, "CUDA_", 5) == 0)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Controls ---- */

static void fail(const char *name, unsigned skip, CUresult result) {
    if (name && !find(name))
        misuse("no such call to fail");
    sim_lock();
    failure.name = name;
    failure.skip = skip;
    failure.result = result;
    unlock();
}

static int cancel_failure(void) {
    bool pending = failure.result;
    fail(NULL, 0, CUDA_SUCCESS);
    return pending;
}

static uint64_t calls(const char *name) {
    if (name && !find(name))
        misuse("no such call to count");
    uint64_t count = 0;
    sim_lock();
    for (size_t i = 0; i < ENTRIES; i++)
        if (!name || strcmp(entries[i].name, name) == 0)
            count += entries[i].calls;
    unlock();
    return count;
}

static const char *leaks(void) {
    static char text[512];
    memset(text, 0, sizeof text);
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    sim_lock();
    contexts_list(out);
    streams_list(out);
    graphs_list(out);
    memory_list(out);
    virtual_list(out);
    unlock();
    (void)fclose(out);
    return text;
}

static uint64_t pinned_bytes(void) {
    sim_lock();
    uint64_t bytes = memory_pinned_bytes();
    unlock();
    return bytes;
}

static void before(const char *name, void (*function)(void)) {
    struct Entry *entry = find(name);
    if (!entry)
        misuse("no such call to come before");
    sim_lock();
    entry->before = function;
    unlock();
}

static uint64_t serial_at(uint64_t address) {
    sim_lock();
    const Allocation *allocation = allocation_around(address);
    uint64_t serial = allocation && allocation->live ? allocation->serial : 0;
    unlock();
    return serial;
}

const SimControls cupool_sim = {
    fail,      cancel_failure,     calls, leaks, pinned_bytes, before, graphs_delay_deaths,
    serial_at, streams_refuse_null};
