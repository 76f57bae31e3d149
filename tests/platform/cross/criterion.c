/* Runs each test in a process of its own. An argument picks the tests with that text in their name.
 */
#include "criterion/criterion.h"

#include <stdlib.h>
#include <unistd.h>

CriterionSuite *criterion_suites, *criterion_current_suite;
CriterionTest *criterion_tests, *criterion_current_test;

void criterion_end(int code) {
    if (criterion_current_suite->fini)
        criterion_current_suite->fini();
    if (code == 1)
        (void)fputc('\n', stderr);
    (void)fflush(NULL);
    exit(code);
}

static _Noreturn void run_here(CriterionTest *test) {
    static CriterionSuite plain;
    plain.name = test->suite;
    criterion_current_test = test;
    criterion_current_suite = &plain;
    for (CriterionSuite *suite = criterion_suites; suite; suite = suite->next)
        if (strcmp(suite->name, test->suite) == 0)
            criterion_current_suite = suite;
    if (criterion_current_suite->init)
        criterion_current_suite->init();
    test->body();
    criterion_end(0);
}

#ifdef _WIN32
#include <process.h>

static int run_apart(CriterionTest *test, const char *program) {
    return (int)_spawnl(_P_WAIT, program, "test", test->suite, test->name, NULL);
}
#else
#include <sys/wait.h>

/* An emulator follows a fork, but not an exec. */
static int run_apart(CriterionTest *test, const char *program) {
    (void)program;
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        run_here(test);
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
#endif

int main(int argc, char **argv) {
    int passed = 0;
    int failed = 0;
    int skipped = 0;
    for (CriterionTest *test = criterion_tests; test; test = test->next) {
        if (argc == 3 && strcmp(test->suite, argv[1]) == 0 && strcmp(test->name, argv[2]) == 0)
            run_here(test);
        if (argc > 2 || (argc == 2 && !strstr(test->name, argv[1])))
            continue;
        int code = run_apart(test, argv[0]);
        *(code == 0 ? &passed : code == CRITERION_SKIPPED ? &skipped : &failed) += 1;
        if (code && code != CRITERION_SKIPPED)
            (void)fprintf(stderr, "FAILED %s::%s, with %d\n", test->suite, test->name, code);
        (void)fflush(NULL);
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed || !passed;
}
