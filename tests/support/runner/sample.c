/* Tests that end in every way, for ./check to see how the runner reports them. */
#include "alone.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static int earlier_tests;

Test(sample, passes) {
    cr_assert_eq(earlier_tests++, 0);
}

Test(sample, skips) {
    earlier_tests++;
    cr_skip_test("%s", "it was told to");
}

Test(sample, is_alone, ALONE("looks for what the others leave")) {
    cr_assert_eq(earlier_tests, 0);
}

Test(sample, shares_with_the_first_two) {
    cr_assert_eq(earlier_tests, 2);
}

/* It would pass if it were tried again in a new process. */
Test(sample, fails_after_others) {
    cr_assert_eq(earlier_tests, 0);
}

Test(sample, crashes) {
    (void)raise(SIGKILL);
}

Test(sample, hangs) {
    alarm(1);
    pause();
}

Test(sample, exits) {
    exit(0);
}

Test(sample, sets_the_environment) {
    setenv("CUPOOL_SAMPLE", "1", 1);
}

static void exit_badly(void) {
    _exit(5);
}

Test(sample, passes_after_failures) {
    cr_assert_eq(atexit(exit_badly), 0);
}
