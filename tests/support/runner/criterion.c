/* Runs the tests of a program, and prints a line for each and then a count.
 *
 * usage: PROGRAM [--share] [--label TEXT] [FILTER...]
 *
 * A test's name is the label, then suite/name. The filter TEXT chooses the tests with that text in
 * their name, and -TEXT leaves them out. Each test gets a process of its own, unless --share lets
 * those that are not ALONE run in one. The exit code is 1 if a test failed, and otherwise
 * NONE_PASSED if none passed. */
#include "criterion/criterion.h"

#include "alone.h"

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define NONE_PASSED      3
#define WATCHDOG_SECONDS 240

CriterionSuite *criterion_suites, *criterion_current_suite;
CriterionTest *criterion_tests, *criterion_current_test;

typedef struct Progress {
    int passed, failed, skipped;
    CriterionTest *running; /* in the shared process; null once all of its tests have ended */
    double started;
} Progress;

static Progress progress;
static const char *label = "";
static char **filters;

/* Where a skip returns to. It is set only on the thread that runs the tests of a shared process. */
static _Thread_local jmp_buf *after_test;

/* ---- Names and results ---- */

static const char *name_of(const CriterionTest *test) {
    static char name[512];
    (void)snprintf(name, sizeof name, "%s%s/%s", label, test->suite, test->name);
    return name;
}

static bool is_chosen(const CriterionTest *test) {
    bool choosing = false;
    bool chosen = false;
    for (char **filter = filters; *filter; filter++) {
        if (**filter != '-') {
            choosing = true;
            chosen = chosen || strstr(name_of(test), *filter);
        } else if (strstr(name_of(test), *filter + 1)) {
            return false;
        }
    }
    return chosen || !choosing;
}

static double now(void) {
    struct timeval time;
    gettimeofday(&time, NULL);
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

/* The code is an exit code, or minus the number of a signal. */
static void print_failure(const char *name, int code) {
    if (code == 1)
        printf("FAIL %s: a check failed\n", name);
#ifdef _WIN32
    else if (code == -1)
        printf("FAIL %s: its process could not be started\n", name);
#else
    else if (code == -SIGALRM)
        printf("FAIL %s: it hung\n", name);
#endif
    else if (code < 0)
        printf("FAIL %s: it crashed, with signal %d\n", name, -code);
    else
        printf("FAIL %s: its process exited with %d\n", name, code);
    (void)fflush(NULL);
}

/* A test that was skipped has said so itself, since only it knows why. */
static void record(Progress *into, const CriterionTest *test, int code) {
    if (code == CRITERION_SKIPPED) {
        into->skipped++;
    } else if (code) {
        into->failed++;
        print_failure(name_of(test), code);
    } else {
        into->passed++;
        printf("PASS %s in %.2f s\n", name_of(test), now() - into->started);
    }
    (void)fflush(NULL);
}

/* ---- One test ---- */

static void tear_down(void) {
    if (criterion_current_suite->fini)
        criterion_current_suite->fini();
    (void)fflush(NULL);
}

/* The driver's exit handlers could wait for a stream that the test has left held. */
void criterion_fail(void) {
    (void)fputc('\n', stderr);
    tear_down();
    _exit(1);
}

void criterion_skip(const char *why) {
    printf("SKIP %s: %s\n", name_of(criterion_current_test), why);
    tear_down();
    if (after_test)
        longjmp(*after_test, 1);
    exit(CRITERION_SKIPPED);
}

static void run_here(CriterionTest *test) {
    static CriterionSuite plain;
    plain.name = test->suite;
    criterion_current_test = test;
    criterion_current_suite = &plain;
    for (CriterionSuite *suite = criterion_suites; suite; suite = suite->next)
        if (strcmp(suite->name, test->suite) == 0)
            criterion_current_suite = suite;
    alarm(WATCHDOG_SECONDS);
    if (criterion_current_suite->init)
        criterion_current_suite->init();
    test->body();
    tear_down();
}

/* ---- Processes ---- */

#ifdef _WIN32
#include <process.h>

static int run_alone(CriterionTest *test, const char *program) {
    const char *name = name_of(test) + strlen(label);
    return (int)_spawnl(_P_WAIT, program, "test", "--here", name, NULL);
}

static bool run_shared(void) {
    return false;
}
#else
#include <sys/mman.h>
#include <sys/wait.h>

extern char **environ;

static int wait_for(pid_t child) {
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        abort();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/* An emulator follows a fork, but not an exec. */
static int run_alone(CriterionTest *test, const char *program) {
    (void)program;
    pid_t child = fork();
    if (child == 0) {
        run_here(test);
        exit(0);
    }
    return wait_for(child);
}

static CriterionTest *first_that_shares(CriterionTest *test) {
    while (test && (IS_ALONE(test) || !is_chosen(test)))
        test = test->next;
    return test;
}

static unsigned long hash_of_settings(void) {
    unsigned long hash = 0;
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "CUPOOL_", strlen("CUPOOL_")) == 0)
            for (const char *letter = *setting; *letter; letter++)
                hash = hash * 31 + (unsigned char)*letter;
    return hash;
}

static int run_and_return(CriterionTest *test) {
    static jmp_buf skipped;
    after_test = &skipped;
    if (setjmp(skipped))
        return CRITERION_SKIPPED;
    run_here(test);
    return 0;
}

static _Noreturn void work_through_tests(Progress *shared) {
    unsigned long settings = hash_of_settings();
    for (; shared->running; shared->running = first_that_shares(shared->running->next)) {
        shared->started = now();
        int code = run_and_return(shared->running);
        cr_assert(hash_of_settings() == settings, "a test that sets the environment must be ALONE");
        record(shared, shared->running, code);
    }
    exit(0);
}

/* Runs the tests that share, in a child that keeps its progress where this process can read it. Any
 * failure ends the child, whose state is then unknown. The test that was running has failed, and a
 * new child goes on from the next. */
static bool run_shared(void) {
    Progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        abort();
    shared->running = first_that_shares(criterion_tests);
    while (shared->running) {
        pid_t child = fork();
        if (child == 0)
            work_through_tests(shared);
        int code = wait_for(child);
        shared->failed += shared->running || code;
        if (shared->running) {
            print_failure(name_of(shared->running), code);
            shared->running = first_that_shares(shared->running->next);
        } else if (code) {
            print_failure("the shared process, after its last test", code);
        }
    }
    progress = *shared;
    return true;
}
#endif

/* The constructors have listed the tests backwards. */
static void reverse_tests(void) {
    CriterionTest *rest = criterion_tests;
    criterion_tests = NULL;
    while (rest) {
        CriterionTest *test = rest;
        rest = test->next;
        test->next = criterion_tests;
        criterion_tests = test;
    }
}

/* Windows has no fork, so there the program starts itself for each test, with --here and a name. */
static int run_named(const char *name) {
    for (CriterionTest *test = criterion_tests; test; test = test->next) {
        if (strcmp(name_of(test), name) == 0) {
            run_here(test);
            return 0;
        }
    }
    return NONE_PASSED;
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "--here") == 0)
        return run_named(argv[2]);

    bool share = false;
    for (filters = argv + 1; *filters; filters++) {
        if (strcmp(*filters, "--share") == 0)
            share = true;
        else if (strcmp(*filters, "--label") == 0 && filters[1])
            label = *++filters;
        else
            break;
    }
    reverse_tests();

    share = share && run_shared();
    for (CriterionTest *test = criterion_tests; test; test = test->next) {
        if (!is_chosen(test) || (share && !IS_ALONE(test)))
            continue;
        progress.started = now();
        record(&progress, test, run_alone(test, argv[0]));
    }
    printf("%d passed, %d failed, %d skipped\n", progress.passed, progress.failed,
           progress.skipped);
    return progress.failed ? 1 : progress.passed ? 0 : NONE_PASSED;
}
