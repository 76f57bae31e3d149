#include "room.h"

#include "loads/packing.h"
#include "loads/streams.h"
#include "loads/turns.h"
#include "timing.h"

#include <stdio.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* ---- One stream ---- */

static void report_fills(Subject *subject) {
    const double sizes[] = {1, 1.3, 2.1, 5, 11, 22, 33, 51.2, 65, 100, 161, 257, 513, 1024};
    CUdeviceptr ballast = ballast_take(24 * GIB);
    printf("\n| equal blocks, MiB | share filled: driver | cupool |\n|--:|--:|--:|\n");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint64_t bytes = (uint64_t)(sizes[i] * MIB);
        double bare = load_fill(subject, BARE_DRIVER, bytes);
        printf("| %g | %.1f%% | %.1f%% |\n", sizes[i], 100 * bare,
               100 * load_fill(subject, CUPOOL, bytes));
    }
    ballast_drop(ballast);
}

#define TIMED_REPLAYS 4

/* Nanoseconds a pair in the replays after the first, or 0 if memory runs out. This is their mean,
 * since the driver remaps much memory in some replays and little in others. */
static double time_in_room(Subject *subject, SubjectKind kind, const Trace *trace, uint64_t room) {
    subject_open(subject, kind);
    Lane lane = lane_open(subject, false);
    CUdeviceptr ballast = ballast_take(room);
    bool fits = load_replay(subject, trace, lane, false);
    double start = now_ns();
    for (int round = 0; round < TIMED_REPLAYS && fits; round++)
        fits = load_replay(subject, trace, lane, false);
    double ns = (now_ns() - start) / TIMED_REPLAYS / (double)trace->allocations;
    lane_close(lane, false);
    subject_close(subject);
    ballast_drop(ballast);
    return fits ? ns : 0;
}

static void report_least_room(Subject *subject, const char *name, Trace trace) {
    uint64_t bare = load_least_room(subject, BARE_DRIVER, &trace);
    uint64_t ours = load_least_room(subject, CUPOOL, &trace);
    uint64_t expandable = load_least_room(subject, EXPANDABLE, &trace);
    uint64_t tight = bare + bare / 10;
    if (bare && ours && expandable) {
        printf("| %s | %.0f | %.0f | %.0f | %.2f | %.3f |", name, (double)trace.peak_bytes / MIB,
               (double)bare / MIB, (double)ours / MIB, (double)ours / (double)bare,
               (double)expandable / (double)trace.peak_bytes);
        for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++) {
            double ns = time_in_room(subject, kind, &trace, tight);
            if (ns > 0)
                printf(" %.0f |", ns);
            else
                printf(" runs out |");
        }
        printf("\n");
    } else {
        printf("| %s | %.0f | does not fit this device | | | | | | |\n", name,
               (double)trace.peak_bytes / MIB);
    }
    trace_free(&trace);
}

static void report_least_rooms(Subject *subject, char *const *paths, int count) {
    printf("\n| load | peak live, MiB | least room: driver | cupool | ratio | expandable, over "
           "peak live | nearly full, ns a "
           "pair: driver | cupool | expandable |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n");
    for (int i = 0; i < count; i++) {
        Trace trace;
        char name[TRACE_NAME_BYTES];
        if (!trace_read(paths[i], &trace))
            exit(1);
        trace_name(paths[i], name);
        report_least_room(subject, name, trace);
    }
    uint64_t half = free_on_device() / 2;
    uint64_t cap = half < 16000 * MIB ? half : 16000 * MIB;
    report_least_room(subject, "random blocks to 64 MiB",
                      trace_of_random_blocks(1, 64 * MIB, cap, 3000));
    report_least_room(subject, "random blocks to 1 GiB", trace_of_random_blocks(2, GIB, cap, 400));
    report_least_room(subject, "random blocks to 4 GiB",
                      trace_of_random_blocks(3, 4 * GIB, cap, 150));
    report_least_room(subject, "a growing cache, 4 KiB kept",
                      trace_of_growing_cache(128 * MIB, 4096, 24));
    report_least_room(subject, "a growing cache, 1 MiB kept",
                      trace_of_growing_cache(128 * MIB, MIB, 24));
    report_least_room(subject, "a growing cache, 20 MiB kept",
                      trace_of_growing_cache(128 * MIB, 20 * MIB, 24));
}

/* ---- Many streams ---- */

static void report_turns(Subject *subject) {
    const Turns all[] = {{8, GIB, true, false},
                         {64, 512 * MIB, true, false},
                         {8, GIB, false, false},
                         {64, 512 * MIB, false, false}};
    printf(
        "\n| streams in turn, with no sync | live, MiB | frees | reserved / live: driver | cupool "
        "| expandable |\n|--:|--:|---|--:|--:|--:|\n");
    for (const Turns *turns = all; turns < all + sizeof all / sizeof *all; turns++) {
        double live = (double)turns->bytes;
        printf("| %u | %.0f | %s |", turns->streams, live / MIB,
               turns->named ? "named" : "stream 0");
        for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++)
            printf(" %.2f |", (double)load_turns(subject, kind, *turns) / live);
        printf("\n");
    }
}

static void report_finished_turns(Subject *subject) {
    const Turns all[] = {{8, GIB, true, true},
                         {64, 512 * MIB, true, true},
                         {8, GIB, false, true},
                         {64, 512 * MIB, false, true},
                         {64, 40 * MIB, false, true}};
    printf(
        "\n| streams that finish in turn | live, MiB | frees | reserved, over one stream's: driver "
        "| cupool | expandable |\n|--:|--:|---|--:|--:|--:|\n");
    for (const Turns *turns = all; turns < all + sizeof all / sizeof *all; turns++) {
        Turns alone = *turns;
        alone.streams = 1;
        printf("| %u | %.0f | %s |", turns->streams, (double)turns->bytes / MIB,
               turns->named ? "named" : "stream 0");
        for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++)
            printf(" %.2f |", (double)load_turns(subject, kind, *turns) /
                                  (double)load_turns(subject, kind, alone));
        printf("\n");
    }
}

static void report_jobs(Subject *subject) {
    CUdeviceptr ballast = ballast_take(16 * GIB);
    printf("\n| jobs that each leave 1 MiB | usable room: driver | cupool | expandable "
           "|\n|---|--:|--:|--:|\n| 256 on 64 streams |");
    for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++) {
        subject_open(subject, kind);
        printf(" %.1f%% |", 100 * load_jobs(subject, 64, 256));
        subject_close(subject);
    }
    printf("\n");
    ballast_drop(ballast);
}

void report_room(Subject *subject, char *const *paths, int count) {
    report_turns(subject);
    report_finished_turns(subject);
    report_jobs(subject);
    (void)fflush(stdout);
    /* Taking and dropping ballast is slow in proportion to its size, so most of it stays. */
    CUdeviceptr ballast = ballast_take(32 * GIB);
    report_fills(subject);
    report_least_rooms(subject, paths, count);
    ballast_drop(ballast);
}
