/* Settings without which a sanitizer's report would not fail a Criterion test. */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the runtimes' names. */
const char *__asan_default_options(void) {
    return "abort_on_error=1:allocator_may_return_null=1";
}

const char *__ubsan_default_options(void) {
    return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}

/* By default it watches other threads for a second at each exit, and one test has fifty exits. */
const char *__tsan_default_options(void) {
    return "halt_on_error=1:abort_on_error=1:die_after_fork=0:atexit_sleep_ms=50";
}

/* The simulated driver's lock is invisible, so its own calls to libc would look like races. */
const char *__tsan_default_suppressions(void) {
    return "called_from_lib:libcuda_sim.so\n";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#ifdef __SANITIZE_THREAD__
/* Criterion draws an address for its shared memory from this, and most lie in the sanitizer's. */
int rand_r(unsigned *seed) {
    static int count;
    (void)seed;
    return 0x350000 + count++ % 256;
}
#endif
