/* The command line. */
#include "model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MAX_THREADS 64

Settings settings = {.seed = 1, .threads = 4};

static int usage(void) {
    (void)fputs("usage: cupool_model [OPTION]...\n"
                "Runs random programs on the driver that CUPOOL_DRIVER names, or on the real one.\n"
                "  --seed N          of the first program; the next has N + 1 (default 1)\n"
                "  --calls N         start no program after N calls (default 1000000)\n"
                "  --seconds N       or after N seconds\n"
                "  --threads N       half of the programs have up to N, 1 to 64 (default 4)\n"
                "  --without ACTION  leave an action out\n"
                "  --verbose         print each step and call\n"
                "The actions are:",
                stderr);
    for (int i = 0; i < ACTION_COUNT; i++)
        (void)fprintf(stderr, "%s%s", i % 6 ? " " : "\n  ", actions[i].name);
    (void)fputs("\n", stderr);
    return 2;
}

static bool read_option(const char *name, const char *value) {
    const struct {
        const char *name;
        uint64_t *value;
    } numbers[] = {{"--seed", &settings.seed},
                   {"--calls", &settings.calls},
                   {"--seconds", &settings.seconds},
                   {"--threads", &settings.threads}};
    for (uint32_t i = 0; i < COUNT_OF(numbers); i++) {
        if (strcmp(name, numbers[i].name) != 0)
            continue;
        char *end;
        errno = 0;
        *numbers[i].value = strtoull(value, &end, 10);
        return *value >= '0' && *value <= '9' && !*end && !errno;
    }
    for (int i = 0; i < ACTION_COUNT; i++)
        if (strcmp(name, "--without") == 0 && strcmp(value, actions[i].name) == 0)
            return settings.without[i] = true;
    return false;
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--verbose") == 0) {
            settings.verbose = true;
        } else if (i + 1 < count && read_option(arguments[i], arguments[i + 1])) {
            i++;
        } else {
            (void)fprintf(stderr, "cupool_model: %s is unknown, or has no valid value\n",
                          arguments[i]);
            return usage();
        }
    }
    if (!settings.threads || settings.threads > MAX_THREADS)
        return usage();
    if (!settings.calls)
        settings.calls = settings.seconds ? UINT64_MAX : 1000000;

    report_start(arguments[0]);
    model_lock();
    if (!gpu_start())
        (void)puts("There is no GPU, so its part is skipped: only the host device is tested.");
    time_t start = time(NULL);
    uint64_t programs = 0;
    do {
        program_run(settings.seed + programs++);
    } while (calls_made() < settings.calls &&
             (!settings.seconds || (uint64_t)(time(NULL) - start) < settings.seconds));
    count_call(EXPORT_cupool_callbacks_disable);
    STATUS(cupool_callbacks_disable(), CUPOOL_OK);
    report_end(programs, (uint64_t)(time(NULL) - start));
    model_unlock();
    return 0;
}
