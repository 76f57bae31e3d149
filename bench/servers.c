#include "servers.h"

#include "contenders.h"
#include "loads/streams.h"
#include "loads/turns.h"
#include "random.h"
#include "timing.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define MIB    (UINT64_C(1) << 20)
#define GIB    (UINT64_C(1) << 30)
#define ROUNDS 3

typedef struct Figures {
    double time; /* in microseconds, for each request or item */
    double reserved_mib;
} Figures;

static Figures finish(Subject *subject, double time) {
    Figures figures = {time, (double)subject_peak_reserved(subject) / MIB};
    subject_close(subject);
    return figures;
}

/* ---- A borrowed stream for each request, beside a job of 100 ms kernels ---- */

#define REQUESTS 1000

static Figures serve_borrowed(Subject *subject, bool names_stream) {
    Lane background = lane_open(subject, false);
    double start = now_ns();
    double busy_until = 0;
    for (uint32_t i = 0; i < REQUESTS; i++) {
        if (now_ns() > busy_until) {
            subject_dawdle(subject, 100000, background);
            busy_until = now_ns() + 1e8;
        }
        load_request(subject, i, names_stream);
    }
    double us = (now_ns() - start) / REQUESTS / 1e3;
    lane_close(background, false);
    return finish(subject, us);
}

static Figures serve_borrowed_named(Subject *subject) {
    return serve_borrowed(subject, true);
}

static Figures serve_borrowed_unnamed(Subject *subject) {
    return serve_borrowed(subject, false);
}

/* ---- A producer stream and a consumer stream ---- */

#define ITEMS      5000
#define ITEM_BYTES 65536
#define DEPTH      8 /* how many items the host may be ahead */

/* Only the allocation and the free are timed. */
static Figures pass_items(Subject *subject) {
    Lane producer = lane_open(subject, false);
    Lane consumer = lane_open(subject, false);
    CUevent events[DEPTH + 1];
    for (int i = 0; i <= DEPTH; i++)
        DRIVE(cuEventCreate(&events[i], CU_EVENT_DISABLE_TIMING));
    double ns = 0;
    for (uint32_t i = 0; i < ITEMS / 10 + ITEMS; i++) {
        ns = i == ITEMS / 10 ? 0 : ns;
        DRIVE(cuEventSynchronize(events[i % DEPTH]));
        ns -= now_ns();
        uint64_t ptr = subject_alloc(subject, ITEM_BYTES, producer);
        ns += now_ns();
        subject_paint(subject, ptr, ITEM_BYTES, i, producer);
        lane_follow(consumer, producer, events[DEPTH]);
        subject_check(subject, ptr, ITEM_BYTES, i, consumer);
        ns -= now_ns();
        subject_free(subject, ptr, consumer, true);
        ns += now_ns();
        DRIVE(cuEventRecord(events[i % DEPTH], consumer.native));
    }
    for (int i = 0; i <= DEPTH; i++)
        DRIVE(cuEventDestroy(events[i]));
    lane_close(producer, false);
    lane_close(consumer, false);
    return finish(subject, ns / ITEMS / 1e3);
}

/* ---- Threads that use half of the device between them ---- */

#define THREADS    8
#define MAX_BLOCKS 16

typedef struct Server {
    const Subject *subject;
    uint64_t room;
    _Atomic uint64_t admitted, served, seeds;
    atomic_bool stopping;
} Server;

static void serve_one(Server *server, Lane lane, uint64_t total, uint32_t count) {
    const Subject *subject = server->subject;
    uint64_t blocks[MAX_BLOCKS];
    uint32_t got = 0;
    for (; got < count && (blocks[got] = subject_try_alloc(subject, total / count, lane)); got++)
        subject_paint(subject, blocks[got], MIB, (uint32_t)total + got, lane);
    subject_dawdle(subject, 2000, lane);
    for (uint32_t i = 0; i < got; i++) {
        subject_check(subject, blocks[i], MIB, (uint32_t)total + i, lane);
        subject_free(subject, blocks[i], lane, true);
    }
    lane_wait(lane);
    server->served += got == count;
}

static void *serve(void *argument) {
    Server *server = argument;
    uint64_t seed = ++server->seeds;
    contenders_enter_context();
    Lane lane = lane_open(server->subject, false);
    while (!server->stopping) {
        uint64_t total = server->room / 64 + server->room / 4 / 65536 * random_below(&seed, 65536);
        while (atomic_fetch_add(&server->admitted, total) + total > server->room / 2) {
            server->admitted -= total;
            usleep(100);
        }
        serve_one(server, lane, total, 4 + random_below(&seed, MAX_BLOCKS - 3));
        server->admitted -= total;
    }
    lane_close(lane, false);
    return NULL;
}

/* A refused request is not counted as served. */
static Figures serve_on_threads(Subject *subject) {
    CUdeviceptr ballast = ballast_take(16 * GIB);
    Server server = {.subject = subject, .room = free_on_device()};
    pthread_t threads[THREADS];
    double start = now_ns();
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(serve, &server);
    usleep(700000);
    server.stopping = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    Figures figures = finish(subject, (now_ns() - start) / 1e3 / (double)server.served);
    ballast_drop(ballast);
    return figures;
}

/* ---- Many streams, holes and graphs ---- */

static Figures keep_results(Subject *subject) {
    return finish(subject, load_results(subject, 6000, 4096));
}

static Figures run_side_by_side(Subject *subject) {
    return finish(subject, load_side_by_side(subject, 6, 600 * MIB, 30));
}

static Figures collect_garbage(Subject *subject) {
    CUdeviceptr ballast = ballast_take(16 * GIB);
    Collected load = {64, 4500, free_on_device() / 5 * 4, 200000};
    Figures figures = finish(subject, load_collected(subject, load));
    ballast_drop(ballast);
    return figures;
}

static Figures pair_among_holes(Subject *subject) {
    return finish(subject, load_holes(subject, 5000, 20000));
}

static Figures sync_beside_graphs(Subject *subject) {
    return finish(subject, load_graphs(subject, 3000, 2000));
}

void report_servers(Subject *subject) {
    static const struct {
        const char *name;
        Figures (*run)(Subject *subject);
    } loads[] = {{"a borrowed stream for each request", serve_borrowed_named},
                 {"the same, with frees on stream 0", serve_borrowed_unnamed},
                 {"8 threads that use half of the device", serve_on_threads},
                 {"64 KiB allocated on one stream, and freed on another", pass_items},
                 {"a stream for each request, 4 KiB kept", keep_results},
                 {"six independent streams, 600 MiB each", run_side_by_side},
                 {"finalizers on 64 borrowed streams, at 80% of the room", collect_garbage},
                 {"a pair among 5,000 holes", pair_among_holes},
                 {"a pair and a sync beside 3,000 graphs", sync_beside_graphs}};
    printf("\n| load | µs each: driver | cupool | ratio | expandable | ratio | reserved, MiB: "
           "driver | cupool | expandable |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n");
    for (size_t i = 0; i < sizeof loads / sizeof *loads; i++) {
        Figures best[SUBJECT_KINDS] = {0};
        for (int round = 0; round < ROUNDS; round++) {
            for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++) {
                subject_open(subject, kind);
                Figures figures = loads[i].run(subject);
                if (!round || figures.time < best[kind].time)
                    best[kind] = figures;
            }
        }
        printf("| %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.0f | %.0f | %.0f |\n", loads[i].name,
               best[BARE_DRIVER].time, best[CUPOOL].time,
               best[CUPOOL].time / best[BARE_DRIVER].time, best[EXPANDABLE].time,
               best[EXPANDABLE].time / best[BARE_DRIVER].time, best[BARE_DRIVER].reserved_mib,
               best[CUPOOL].reserved_mib, best[EXPANDABLE].reserved_mib);
        (void)fflush(stdout);
    }
}
