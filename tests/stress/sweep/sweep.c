#include "sweep.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* How a run ends, besides failing. */
enum { SURVIVED = 10, REPORTED, PAST_THE_END };

typedef struct Fault {
    const char *name;
    CUresult result; /* 0 for the host's */
} Fault;

static const Fault faults[] = {{"host allocation", CUDA_SUCCESS},
                               {"driver call, with an unknown error,", CUDA_ERROR_UNKNOWN},
                               {"driver call, with no memory,", CUDA_ERROR_OUT_OF_MEMORY}};

static const Fault *fault;
static bool reported;

_Noreturn void fail(const char *what, int line) {
    (void)fprintf(stderr, "line %d: %s; the last error is: %s\n", line, what, cupool_last_error());
    _exit(1);
}

void check_failure(cupool_status status, const char *call, int line) {
    const char *message = cupool_last_error();
    size_t name = strcspn(call, "(");
    bool clear = strncmp(message, call, name) == 0 && message[name] == ':' && strstr(message, "; ");
    /* A pause's backup is not bookkeeping. */
    cupool_status for_the_host = strstr(message, "for its contents")
                                     ? CUPOOL_ERROR_OUT_OF_MEMORY
                                     : CUPOOL_ERROR_OUT_OF_RESOURCES;
    bool names_cause =
        cupool_last_driver_error() == fault->result &&
        (fault->result || (status == for_the_host && strstr(message, "host memory")));
    if (!clear || !names_cause || reported)
        fail(call, line);
    reported = true;
}

static int open_files(void) {
    int count = 0;
    for (int file = 0; file < 256; file++)
        count += fcntl(file, F_GETFD) >= 0;
    return count;
}

/* Opening a device finishes what releases have left. */
static void check_nothing_is_left(void) {
    cupool_device host;
    uint64_t live;
    NATIVE(cuCtxSynchronize());
    for (int round = 0; round < 2; round++) {
        OK(cupool_device_open(CUPOOL_HOST, &host));
        OK(cupool_release(host));
    }
    OK(cupool_pool_list_blocks(0, NULL, 0, &live));
    CHECK(!live && !strstr(cu.sim->leaks(), "allocation"));
    NATIVE(cuCtxSetCurrent(NULL));
    NATIVE(cuDevicePrimaryCtxRelease(0));
    if (*cu.sim->leaks())
        fail(cu.sim->leaks(), __LINE__);
    CHECK(host_allocations() == 0);
}

static int run_once(const Scenario *scenario, unsigned skip) {
    CUcontext primary;
    alarm(120);
    CHECK(native_start() && cu.sim);
    NATIVE(cuDevicePrimaryCtxRetain(&primary, 0));
    NATIVE(cuCtxSetCurrent(primary));
    int files = open_files();
    if (fault->result)
        cu.sim->fail(NULL, skip, fault->result);
    else
        host_fail(skip);
    scenario->run();
    if (fault->result ? cu.sim->cancel_failure() : host_failure_is_to_come())
        return PAST_THE_END;
    check_nothing_is_left();
    CHECK(open_files() == files + scenario->lasting_files);
    return reported ? REPORTED : SURVIVED;
}

static bool sweep(const Scenario *scenario) {
    unsigned errors = 0;
    bool passed = true;
    for (unsigned skip = 0;; skip++) {
        int status = -1;
        pid_t child = fork();
        if (child == 0)
            exit(run_once(scenario, skip));
        CHECK(child > 0 && waitpid(child, &status, 0) == child);
        int outcome = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
        if (outcome == PAST_THE_END) {
            printf("%s: each %s failed, %u in all; %u gave an error\n", scenario->name, fault->name,
                   skip, errors);
            return passed && errors;
        }
        errors += outcome == REPORTED;
        if (outcome != REPORTED && outcome != SURVIVED) {
            printf("FAILED: %s, at %s number %u\n", scenario->name, fault->name, skip);
            passed = false;
        }
        /* A scenario that fails by itself would never get to its end. */
        CHECK(skip < 5000);
    }
}

static bool sweep_every_fault(const Scenario *scenario) {
    bool passed = true;
    for (fault = faults; fault < faults + sizeof faults / sizeof *faults; fault++)
        passed = sweep(scenario) && passed;
    return passed;
}

/* A run mostly sleeps until its released pool may go, so the scenarios run side by side. */
int main(int argc, char **argv) {
    unsigned started = 0;
    unsigned passed = 0;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (const Scenario *scenario = scenarios; scenario->name; scenario++) {
        if (argc > 1 && strcmp(argv[1], scenario->name) != 0)
            continue;
        started++;
        if (fork() == 0)
            exit(!sweep_every_fault(scenario));
    }
    for (int status; wait(&status) > 0;)
        passed += status == 0;
    return !started || passed != started;
}
