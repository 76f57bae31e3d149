/* Says what failed and how to repeat it, and at the end what was covered. */
#include "model.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE_SECONDS 120

static const char *const export_names[] = {
#define X(name) #name,
#include "exports.inc"
#undef X
};

static const char *program_name;
static uint64_t calls[EXPORTS], refusals;

/* Relaxed, so as to show a race detector no order between the threads. */
static _Atomic uint64_t all_calls, present_seed;

/* Made beforehand, since a signal handler can only write it. */
static char command[2048];

#define APPEND(...)                                                                                \
    (void)snprintf(command + strlen(command), sizeof command - strlen(command), __VA_ARGS__)

static void put(const char *text) {
    if (write(STDERR_FILENO, text, (unsigned)strlen(text)) < 0)
        _Exit(1);
}

static void put_number(uint64_t number) {
    char digits[24] = {0};
    char *first = digits + sizeof digits - 1;
    do {
        *--first = (char)('0' + number % 10);
    } while (number /= 10);
    put(first);
}

static void put_how_to_repeat(void) {
    uint64_t seed = atomic_load_explicit(&present_seed, memory_order_relaxed);
    put("The program with seed ");
    put_number(seed);
    put(" failed. One with several threads may need many tries. To repeat it:\n ");
    put(command);
    put(" --calls 1 --seed ");
    put_number(seed);
    put("\nThis run began with --seed ");
    put_number(settings.seed);
    put(".\n");
}

static void on_signal(int number) {
    put(number == SIGABRT ? "cupool_model: aborted\n" : "cupool_model: crashed\n");
    put_how_to_repeat();
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static void *watch_for_a_hang(void *unused) {
    uint64_t before;
    do {
        before = calls_made();
        sleep(PATIENCE_SECONDS);
    } while (calls_made() != before);
    put("cupool_model: hung\n");
    abort();
    return unused;
}

void report_start(const char *program) {
    static const char *const variables[] = {
        "CUPOOL_DRIVER",      "CUPOOL_DIRECT",      "CUPOOL_CHECK",    "CUPOOL_SIM_SEED",
        "CUPOOL_SIM_VERSION", "CUPOOL_SIM_DEVICES", "CUPOOL_SIM_PEERS"};
    program_name = program;
    for (uint32_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value)
            APPEND(" %s=%s", variables[i], value);
    }
    APPEND(" %s --threads %" PRIu64, program_name, settings.threads);
    for (int i = 0; i < ACTION_COUNT; i++)
        if (settings.without[i])
            APPEND(" --without %s", actions[i].name);
    report_seed(settings.seed);

    /* A sanitizer says more about a crash, and then aborts. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    (void)signal(SIGSEGV, on_signal);
    (void)signal(SIGILL, on_signal);
    (void)signal(SIGFPE, on_signal);
#ifdef SIGBUS
    (void)signal(SIGBUS, on_signal);
#endif
#endif
    (void)signal(SIGABRT, on_signal);
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch_for_a_hang, NULL) == 0);
    CHECK(pthread_detach(watcher) == 0);
}

void report_seed(uint64_t seed) {
    atomic_store_explicit(&present_seed, seed, memory_order_relaxed);
}

void report_end(uint64_t programs, uint64_t seconds) {
    printf("Passed: %" PRIu64 " calls, %" PRIu64 " of them refused, in %" PRIu64
           " programs from seed %" PRIu64 ", in %" PRIu64 " s.\nExports never called:",
           calls_made(), refusals, programs, settings.seed, seconds);
    bool any = false;
    for (int i = 0; i < EXPORTS; i++) {
        if (!calls[i])
            printf(" %s", export_names[i]);
        any = any || !calls[i];
    }
    printf("%s, of %d.\n", any ? "" : " none", EXPORTS);
}

_Noreturn void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fflush(stdout);
    (void)fprintf(stderr, "%s:%d: ", file, line);
    (void)vfprintf(stderr, format, arguments);
    (void)fprintf(stderr, "\nThe thread's last error was: %s\n", cupool_last_error());
    (void)fflush(stderr);
    va_end(arguments);
    put_how_to_repeat();
    _Exit(1);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vprintf(format, arguments);
    (void)puts("");
    (void)fflush(stdout);
    va_end(arguments);
}

void count_call(Export which) {
    calls[which]++;
    atomic_store_explicit(&all_calls, calls_made() + 1, memory_order_relaxed);
}

uint64_t calls_made(void) {
    return atomic_load_explicit(&all_calls, memory_order_relaxed);
}

void expect(cupool_status found, cupool_status wanted, const char *what, const char *file,
            int line) {
    if (found != wanted)
        fail(file, line, "%s gave %s, not %s", what, cupool_status_name(found),
             cupool_status_name(wanted));
    refusals += found != CUPOOL_OK;
}

void expect_equal(uint64_t found, uint64_t wanted, const char *what, const char *file, int line) {
    if (found != wanted)
        fail(file, line, "%s is %" PRIu64 " (%#" PRIx64 "), not %" PRIu64 " (%#" PRIx64 ")", what,
             found, found, wanted, wanted);
}
