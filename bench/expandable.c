/* An expandable pool beside the default one and PyTorch's expandable_segments, and its pauses. */
#include "expandable.h"

#include "contenders.h"
#include "replay.h"
#include "timing.h"

#include <stdio.h>

#define MIB (UINT64_C(1) << 20)

/* ---- Traces ---- */

enum { USUAL, THEIRS, OURS, SHARED, CONTENDERS };

static void report_trace(const Torch *torch, const char *path) {
    const Contender *contenders[CONTENDERS] = {&raw, torch->expandable, &expandable, &shareable};
    Result results[CONTENDERS] = {0};
    Trace trace;
    char name[TRACE_NAME_BYTES];
    if (!trace_read(path, &trace))
        exit(1);
    trace_name(path, name);
    measure(&trace, contenders, CONTENDERS, results);
    trace_free(&trace);
    const Result *theirs = &results[THEIRS];
    const Result *ours = &results[OURS];
    printf("| %s | %.3f | %.0f | %.2f | %.1f |", name, ours->memory, ours->warm_ns,
           ours->warm_ns / results[USUAL].warm_ns, ours->cold_ms);
    printf(" %.3f | %.0f |", results[SHARED].memory, results[SHARED].warm_ns);
    if (torch->expandable)
        printf(" %.3f | %.1f | %.1f |\n", theirs->memory, theirs->cold_ms,
               theirs->cold_ms / ours->cold_ms);
    else
        printf(" | | |\n");
}

/* ---- Pausing ---- */

#define BLOCKS       32
#define BLOCK_BYTES  (256 * MIB)
#define PAUSE_ROUNDS 3

typedef enum { PINNED_BACKUP, KEPT, DROPPED, WAYS } Way;

typedef struct Job {
    cupool_pool pool;
    cupool_ptr blocks[BLOCKS];
    char *backup;
} Job;

static void copy_blocks(const Job *job, bool down) {
    for (uint64_t i = 0; i < BLOCKS; i++) {
        CUdeviceptr host = (uintptr_t)job->backup + i * BLOCK_BYTES;
        must_drive(cu.cuMemcpyAsync(down ? host : job->blocks[i], down ? job->blocks[i] : host,
                                    BLOCK_BYTES, native_stream));
    }
    contenders_synchronize();
}

/* The rival unmaps and maps through cupool too, so only the backup differs. */
static void pause_job(Job *job, Way way) {
    if (way == PINNED_BACKUP) {
        must_drive(cu.cuMemHostAlloc((void **)&job->backup, BLOCKS * BLOCK_BYTES, 0));
        copy_blocks(job, true);
    }
    must(cupool_pool_pause(job->pool, way == KEPT ? 0 : CUPOOL_PAUSE_DISCARD));
}

static void resume_job(const Job *job, Way way) {
    must(cupool_pool_resume(job->pool));
    if (way == PINNED_BACKUP) {
        copy_blocks(job, false);
        must_drive(cu.cuMemFreeHost(job->backup));
    }
}

static void report_pauses(void) {
    static const char *const names[WAYS] = {"a backup pinned for the purpose",
                                            "cupool, contents kept", "cupool, contents dropped"};
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    Job job;
    double least[WAYS][2] = {0};
    must(cupool_pool_create(device, &options, &job.pool));
    for (int i = 0; i < BLOCKS; i++)
        must(cupool_alloc(job.pool, BLOCK_BYTES, stream, &job.blocks[i]));
    for (int round = 0; round < PAUSE_ROUNDS; round++) {
        for (Way way = 0; way < WAYS; way++) {
            double start = now_ns();
            pause_job(&job, way);
            double paused = now_ns();
            resume_job(&job, way);
            double end = now_ns();
            if (!round || end - start < least[way][0] + least[way][1]) {
                least[way][0] = paused - start;
                least[way][1] = end - paused;
            }
        }
    }
    for (int i = 0; i < BLOCKS; i++)
        must(cupool_free(job.blocks[i], stream));
    must(cupool_pool_trim(job.pool, 0));
    must(cupool_release(job.pool));
    printf("\n| 8 GiB | pause, ms | resume, ms | both | times faster |\n|---|--:|--:|--:|--:|\n");
    for (Way way = 0; way < WAYS; way++) {
        double both = least[way][0] + least[way][1];
        printf("| %s | %.0f | %.0f | %.0f | %.1f |\n", names[way], least[way][0] / 1e6,
               least[way][1] / 1e6, both / 1e6,
               (least[PINNED_BACKUP][0] + least[PINNED_BACKUP][1]) / both);
    }
}

/* The nanoseconds to pause and resume so many bytes, in blocks of one size. */
static double time_pause(uint64_t bytes, uint64_t block_bytes) {
    cupool_pool_options options = {.struct_size = sizeof options, .flags = CUPOOL_POOL_EXPANDABLE};
    cupool_pool pool;
    cupool_ptr *blocks = calloc(bytes / block_bytes, sizeof *blocks);
    double least = 0;
    must(cupool_pool_create(device, &options, &pool));
    for (uint64_t i = 0; i < bytes / block_bytes; i++)
        must(cupool_alloc(pool, block_bytes, stream, &blocks[i]));
    for (int round = 0; round < PAUSE_ROUNDS; round++) {
        double start = now_ns();
        must(cupool_pool_pause(pool, 0));
        must(cupool_pool_resume(pool));
        double ns = now_ns() - start;
        least = !round || ns < least ? ns : least;
    }
    for (uint64_t i = 0; i < bytes / block_bytes; i++)
        must(cupool_free(blocks[i], stream));
    free(blocks);
    must(cupool_pool_trim(pool, 0));
    must(cupool_release(pool));
    return least;
}

static void report_pauses_by_size(void) {
    static const unsigned kib[] = {256 << 10, 4 << 10, 1 << 10, 256, 64};
    double large = 0;
    printf(
        "\n| 4 GiB in blocks of, KiB | pause and resume, ms | over the first |\n|--:|--:|--:|\n");
    for (size_t i = 0; i < sizeof kib / sizeof *kib; i++) {
        double ns = time_pause(4096 * MIB, (uint64_t)kib[i] << 10);
        large = i ? large : ns;
        printf("| %u | %.0f | %.2f |\n", kib[i], ns / 1e6, ns / large);
    }
}

void report_expandable(const Torch *torch, char *const *paths, int count) {
    if (count)
        printf("\n| trace | reserved / requested | warm, ns a pair | over the default pool's | new "
               "pool, ms | shareable: reserved / requested | warm, ns a pair "
               "| PyTorch: reserved / requested | new pool, ms | over cupool's |\n"
               "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n");
    for (int i = 0; i < count; i++)
        report_trace(torch, paths[i]);
    report_pauses();
    report_pauses_by_size();
}
