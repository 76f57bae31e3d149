/* Times cupool beside the driver's pool and PyTorch's allocator, and prints Markdown tables. */
#include "beside_copy.h"
#include "contenders.h"
#include "contention.h"
#include "expandable.h"
#include "random.h"
#include "replay.h"
#include "room.h"
#include "servers.h"
#include "timing.h"
#include "transfers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAIRS        100000
#define PAIR_BYTES   4096
#define THREADS      8
#define THREAD_PAIRS 2000000

/* ---- Traces ---- */

enum { DRIVER, TORCH, RAW, NAMED, BUFFERS, DIRECT, CONTENDERS };

static double faster(double driver, double torch) {
    return torch > 0 && torch < driver ? torch : driver;
}

static void report(const char *work, const Trace *trace, const Contender *const *contenders,
                   bool whole) {
    Result results[CONTENDERS] = {0};
    measure(trace, contenders, CONTENDERS, results);
    /* A trace is held against the faster rival, and a single pair against the driver. */
    double warm = faster(results[DRIVER].warm_ns, whole ? results[TORCH].warm_ns : 0);
    double cold = faster(results[DRIVER].cold_ms, results[TORCH].cold_ms);
    for (int i = 0; i < CONTENDERS; i++) {
        const Result *result = &results[i];
        if (!contenders[i])
            continue;
        printf("| %s | %s | %.0f | ", work, contenders[i]->name, result->warm_ns);
        if (i == DIRECT)
            printf("%.2f of the driver's time", result->warm_ns / results[DRIVER].warm_ns);
        else if (i >= RAW)
            printf("%.1f", warm / result->warm_ns);
        if (whole && i >= RAW && i != DIRECT)
            printf(" | %.1f | %.1f | %.2f", result->cold_ms, cold / result->cold_ms,
                   result->memory);
        else if (whole)
            printf(" | %.1f | | %.2f", result->cold_ms, result->memory);
        printf(" |\n");
    }
}

static void report_traces(char **paths, int count, const Contender *const *contenders) {
    printf("\n| trace | allocator | warm, ns a pair | times faster | new pool, ms | times faster | "
           "reserved / requested |\n|---|---|--:|--:|--:|--:|--:|\n");
    for (int i = 0; i < count; i++) {
        Trace trace;
        if (!trace_read(paths[i], &trace))
            exit(1);
        char name[TRACE_NAME_BYTES];
        trace_name(paths[i], name);
        report(name, &trace, contenders, true);
        trace_free(&trace);
    }
}

static void report_pairs(const Contender *const *contenders) {
    Trace trace = {table(PAIRS, 2 * sizeof(Step)), (size_t)2 * PAIRS, PAIRS, 1, PAIR_BYTES};
    for (size_t i = 0; i < trace.count; i++)
        trace.steps[i] = (Step){PAIR_BYTES, 0, i % 2};
    printf(
        "\n| work | allocator | ns a pair | times faster than the driver |\n|---|---|--:|--:|\n");
    report("one 4 KiB block", &trace, contenders, false);
    trace_free(&trace);
}

/* ---- Many live blocks ---- */

/* With `live` blocks of 256 B to 16 KiB, frees one of the last `window` and allocates another. */
static double time_crowded(uint32_t live, uint32_t window) {
    uint64_t state = 1;
    size_t churn = (size_t)2 * PAIRS;
    Step *steps = table(live + 3 * churn, sizeof *steps);
    uint64_t *slots = table(live, sizeof *slots);
    for (uint32_t i = 0; i < live; i++)
        steps[i] = (Step){256 + random_below(&state, 16 * 1024 - 255), i, false};
    for (Step *step = steps + live; step < steps + live + 3 * churn; step += 2) {
        step[0] = (Step){0, live - 1 - random_below(&state, window), true};
        step[1] = (Step){256 + random_below(&state, 16 * 1024 - 255), step[0].slot, false};
    }
    raw.open();
    raw.replay(steps, live + 2 * churn, slots);
    double ns = time_replay(&raw, steps + live + 2 * churn, churn, slots) / PAIRS;
    for (uint32_t i = 0; i < live; i++)
        must(cupool_free(slots[i], 0));
    raw.close();
    free(steps);
    free(slots);
    return ns;
}

static void report_crowded(void) {
    printf("\n| block replaced | 10,000 live, ns a pair | 100,000 live | ratio "
           "|\n|---|--:|--:|--:|\n");
    for (int any = 0; any < 2; any++) {
        double few[ROUNDS];
        double many[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            few[round] = time_crowded(10000, any ? 10000 : 1000);
            many[round] = time_crowded(100000, any ? 100000 : 1000);
        }
        printf("| %s | %.0f | %.0f | %.2f |\n", any ? "any, at random" : "one of 1,000, at random",
               best(few), best(many), best(many) / best(few));
    }
}

/* ---- Threads ---- */

static cupool_pool shared_pool;
static pthread_barrier_t line;

static void churn(cupool_stream own, int pairs) {
    for (int i = 0; i < pairs; i++) {
        cupool_ptr ptr;
        must(cupool_alloc(shared_pool, PAIR_BYTES, own, &ptr));
        must(cupool_free(ptr, 0));
    }
}

static void *work(void *unused) {
    cupool_stream own;
    must(cupool_stream_create(device, CUPOOL_STREAM_NON_BLOCKING, &own));
    churn(own, 1000);
    pthread_barrier_wait(&line);
    churn(own, THREAD_PAIRS);
    pthread_barrier_wait(&line);
    must(cupool_release(own));
    return unused;
}

/* Nanoseconds a pair, from the common start to the last thread's end. */
static double time_threads(unsigned count) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&line, NULL, count + 1);
    for (unsigned i = 0; i < count; i++)
        threads[i] = start_thread(work, NULL);
    pthread_barrier_wait(&line);
    double start = now_ns();
    pthread_barrier_wait(&line);
    double ns = now_ns() - start;
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&line);
    return ns / ((double)count * THREAD_PAIRS);
}

static void report_threads(void) {
    double one[ROUNDS];
    double all[ROUNDS];
    must(cupool_pool_create(device, NULL, &shared_pool));
    for (int round = 0; round < ROUNDS; round++) {
        one[round] = time_threads(1);
        all[round] = time_threads(THREADS);
    }
    must(cupool_release(shared_pool));
    printf("\n| 1 thread, million pairs a second | %d threads, a stream each | ratio "
           "|\n|--:|--:|--:|\n| %.1f | %.1f | %.2f |\n",
           THREADS, 1e3 / best(one), 1e3 / best(all), best(one) / best(all));
}

/* Takes an option off the front of the arguments, if it is there. */
static bool take_option(char ***arguments, const char *option) {
    bool found = **arguments && strcmp(**arguments, option) == 0;
    *arguments += found;
    return found;
}

int main(int argc, char **argv) {
    char **paths = argv + 1;
    bool has_torch = argc > 2 && take_option(&paths, "--torch");
    paths += has_torch;
    bool transfers = take_option(&paths, "--transfers");
    bool contention = take_option(&paths, "--contention");
    bool allocation = take_option(&paths, "--allocation");
    bool pages = take_option(&paths, "--expandable");
    bool loads = take_option(&paths, "--loads");
    int count = (int)(argv + argc - paths);
    if (!count && !transfers && !contention && !pages && !loads) {
        (void)fprintf(stderr,
                      "usage: %s [--torch LIBRARY] [--transfers] [--contention] [--allocation] "
                      "[--expandable] [--loads] [TRACE...]\n",
                      argv[0]);
        return 2;
    }
    contenders_start();
    const Torch *torch = has_torch ? contender_load_torch(argv[2]) : &(Torch){0};
    const Contender *contenders[CONTENDERS] = {&driver_pool, torch->device, &raw,
                                               &named,       &buffers,      &direct};
    cupool_device_info info = {.struct_size = sizeof info};
    must(cupool_device_get_info(device, &info));
    printf("%s, CUDA %d.%d driver%s\n", info.name, info.driver_version / 1000,
           info.driver_version % 1000 / 10, has_torch ? "" : "; PyTorch was not measured");
    if (count && (allocation || !(pages || loads))) {
        report_traces(paths, count, contenders);
        report_pairs(contenders);
        report_crowded();
        report_threads();
    }
    if (pages)
        report_expandable(torch, paths, count);
    if (loads) {
        Subject subject = subject_start(device);
        report_servers(&subject);
        report_room(&subject, paths, count);
        subject_stop(&subject);
    }
    if (contention) {
        report_contention();
        report_beside_copy();
    }
    if (transfers)
        report_transfers(torch);
    return 0;
}
