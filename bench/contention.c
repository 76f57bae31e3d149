/* Times each call while many threads share one stream. The slow calls are what is measured, so the
 * figures cover every round, and not only the best. */
#include "contention.h"

#include "contenders.h"
#include "latency.h"
#include "random.h"
#include "timing.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define ROUNDS         3
#define WARM_UP_US     20000
#define ROUND_US       100000
#define HELD_BLOCKS    16
#define MIN_BYTES      256
#define SIZE_DOUBLINGS 12

typedef struct Load {
    const char *name;
    /* A thread stays busy until this long after the start of each pair. */
    double period_ns;
    /* Or else the threads sleep, and wake together so often that they make this many pairs a
     * second. */
    double shared_rate;
    unsigned pairs_per_fill;
} Load;

typedef enum { WARMING_UP, MEASURING, STOPPING } Phase;

typedef struct Run {
    const Contender *contender;
    const Load *load;
    double start_ns, tick_ns;
    pthread_barrier_t line;
    _Atomic Phase phase;
} Run;

typedef struct Worker {
    Run *run;
    pthread_t thread;
    uint64_t random;
    Latency latency;
} Worker;

typedef struct Result {
    Latency latency;
    double ns;
} Result;

static void time_step(Worker *worker, Step step, uint64_t *held) {
    bool counts = worker->run->phase == MEASURING;
    double start = now_ns();
    worker->run->contender->replay(&step, 1, held);
    if (counts)
        latency_add(&worker->latency, now_ns() - start);
}

static Step draw_allocation(Worker *worker, uint32_t slot) {
    uint32_t base = (uint32_t)MIN_BYTES << random_below(&worker->random, SIZE_DOUBLINGS);
    return (Step){base + random_below(&worker->random, base), slot, false};
}

static void sleep_until(double time_ns) {
    double left_us = (time_ns - now_ns()) / 1e3;
    if (left_us > 0)
        usleep((useconds_t)left_us);
}

static void *replace_blocks(void *argument) {
    Worker *worker = argument;
    Run *run = worker->run;
    uint64_t held[HELD_BLOCKS];
    contenders_enter_context();
    for (uint32_t slot = 0; slot < HELD_BLOCKS; slot++)
        time_step(worker, draw_allocation(worker, slot), held);
    /* The start is set between these, once every thread has its blocks. */
    pthread_barrier_wait(&run->line);
    pthread_barrier_wait(&run->line);
    for (unsigned pair = 1; run->phase != STOPPING; pair++) {
        double next = now_ns() + run->load->period_ns;
        uint32_t slot = random_below(&worker->random, HELD_BLOCKS);
        time_step(worker, (Step){0, slot, true}, held);
        time_step(worker, draw_allocation(worker, slot), held);
        if (pair % run->load->pairs_per_fill == 0)
            must_drive(cu.cuMemsetD8Async(held[slot], 0, MIN_BYTES, native_stream));
        while (now_ns() < next)
            continue;
        if (run->tick_ns > 0)
            sleep_until(run->start_ns + pair * run->tick_ns);
    }
    for (uint32_t slot = 0; slot < HELD_BLOCKS; slot++)
        time_step(worker, (Step){0, slot, true}, held);
    return NULL;
}

static void run_round(const Contender *contender, const Load *load, unsigned threads,
                      Result *result) {
    Run run = {.contender = contender, .load = load, .phase = WARMING_UP};
    Worker *workers = table(threads, sizeof *workers);
    contender->open();
    pthread_barrier_init(&run.line, NULL, threads + 1);
    for (unsigned i = 0; i < threads; i++) {
        workers[i].run = &run;
        workers[i].random = i;
        workers[i].thread = start_thread(replace_blocks, &workers[i]);
    }
    pthread_barrier_wait(&run.line);
    run.start_ns = now_ns();
    run.tick_ns = load->shared_rate > 0 ? threads * 1e9 / load->shared_rate : 0;
    pthread_barrier_wait(&run.line);
    usleep(WARM_UP_US);
    double start = now_ns();
    run.phase = MEASURING;
    usleep(ROUND_US);
    run.phase = STOPPING;
    result->ns += now_ns() - start;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        latency_merge(&result->latency, &workers[i].latency);
    }
    pthread_barrier_destroy(&run.line);
    contender->close();
    free(workers);
}

static void report_load(const Load *load, unsigned threads) {
    const Contender *contenders[] = {&driver_pool, &named};
    Result results[2] = {0};
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 2; i++)
            run_round(contenders[i], load, threads, &results[i]);
    printf("| %u, %s", threads, load->name);
    for (int i = 0; i < 2; i++) {
        const Latency *latency = &results[i].latency;
        printf(" | %.0f | %.1f | %.0f", (double)latency->calls / 2 / results[i].ns * 1e6,
               latency_quantile_us(latency, 0.999), latency_quantile_us(latency, 1));
    }
    printf(" |\n");
}

void report_contention(void) {
    static const Load loads[] = {
        {"flat out", 0, 0, 256}, {"paced", 200e3, 0, 16}, {"same rate", 0, 25e3, 16}};
    printf(
        "\n| threads on one stream | driver: thousand pairs a second | p99.9, µs | longest, µs | "
        "cupool: thousand pairs a second | p99.9, µs | longest, µs |\n"
        "|---|--:|--:|--:|--:|--:|--:|\n");
    for (size_t i = 0; i < sizeof loads / sizeof *loads; i++)
        for (unsigned threads = 4; threads <= 64; threads *= 4)
            report_load(&loads[i], threads);
}
