/* Runs each scenario over and over, in a new process each time, and fails one more of its driver
 * calls or host allocations. */
#ifndef CUPOOL_SWEEP_H
#define CUPOOL_SWEEP_H

#include "cupool.h"
#include "native.h"

typedef struct Scenario {
    const char *name;
    void (*run)(void);
    int lasting_files; /* that it opens for the rest of the process */
} Scenario;

/* It ends with a null name. */
extern const Scenario scenarios[];

_Noreturn void fail(const char *what, int line);

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

/* Checks that a call's failure is the one that was arranged, and is clearly put. */
void check_failure(cupool_status status, const char *call, int line);

/* A call may fail once, and must then work. */
#define RETRY(call)                                                                                \
    do {                                                                                           \
        cupool_status status_ = (call);                                                            \
        if (status_) {                                                                             \
            check_failure(status_, #call, __LINE__);                                               \
            CHECK((call) == CUPOOL_OK);                                                            \
        }                                                                                          \
    } while (0)

/* Some calls may never fail. */
#define OK(call) CHECK((call) == CUPOOL_OK)

/* The failure may fall on one of the scenario's own driver calls. */
#define NATIVE(call) CHECK(cu.call == CUDA_SUCCESS || cu.call == CUDA_SUCCESS)

/* Fails one of the library's allocations, mappings and new threads, after letting skip succeed. */
void host_fail(unsigned skip);
bool host_failure_is_to_come(void);

/* The library's allocations that it has not freed. Aligned records are left out, since it keeps
 * some for reuse; the run under AddressSanitizer finds any that it loses. */
size_t host_allocations(void);

#endif
